package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/chaos/tally"
)

// clusterScenario is a chain of three racks. Its address is still to be filled in.
const clusterScenario = `
gears:
  - name: source
    type: bento
    deploy: first
    config: {bento: {input: {http_server: {address: %q, path: /in}}, pipeline: {processors: [{unarchive: {format: lines}}]}}}
  - {name: relay, type: worker, deploy: second, config: {name: "${CHAOS}", args: [gear, frames, relay]}}
  - {name: print, type: bento, deploy: third, config: {bento: {output: {stdout: {}}}}}
wires:
  - {from: source.out, to: relay.in}
  - {from: relay.out, to: print.in}
`

const (
	linesPerRequest = 100
	// stride is how many messages must get through between one kill or start and the next.
	stride = 2000
	// lead is how far the input may run ahead of the output.
	lead = 5 * stride
)

// traffic is the numbered messages that go in over HTTP, and the lines that come out.
type traffic struct {
	mu       sync.Mutex
	accepted int
	closing  bool
	printed  bytes.Buffer
	arrived  map[string]bool
}

// feed posts each request until it is answered 200, as a source that can redeliver does.
func (t *traffic) feed(ctx context.Context, url string) {
	for next, closing := 0, false; !closing && ctx.Err() == nil; {
		if accepted, arrived := t.counts(); accepted > arrived+lead {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		var body []byte
		for n := range linesPerRequest {
			body = fmt.Appendln(body, next+n)
		}
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(bytes.TrimSpace(body)))
		response, err := http.DefaultClient.Do(request)
		if err == nil {
			_ = response.Body.Close()
		}
		if err != nil || response.StatusCode != http.StatusOK {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		next += linesPerRequest
		t.mu.Lock()
		t.accepted, closing = next, t.closing
		t.mu.Unlock()
	}
}

// collect leaves out a last line that a kill has cut short: it was not acknowledged either.
func (t *traffic) collect(stdout io.Reader) {
	for lines := bufio.NewReader(stdout); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		t.mu.Lock()
		t.printed.WriteString(line)
		t.arrived[line] = true
		t.mu.Unlock()
	}
}

func (t *traffic) counts() (accepted, arrived int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.accepted, len(t.arrived)
}

// awaitFlow returns once new messages have gone in, and as many have come out.
func (t *traffic) awaitFlow(ctx context.Context, after string) error {
	accepted, arrived := t.counts()
	return until(ctx, "traffic to flow after "+after, func() bool {
		nowAccepted, nowArrived := t.counts()
		return nowAccepted >= accepted+stride && nowArrived >= arrived+stride
	})
}

func until(ctx context.Context, what string, holds func() bool) error {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if time.Now().After(deadline) {
			return errors.New("gave up waiting for " + what)
		}
	}
	return nil
}

func newRack(s settings, name, scenario, url string, t *traffic) *member {
	s.dir = filepath.Join(s.dir, name)
	return &member{name: "rack " + name, start: func(ctx context.Context) (func(), error) {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return nil, err
		}
		sub, err := startSubject(ctx, s, scenario, "--rack", name, "--nats", url)
		if err != nil {
			return nil, err
		}
		var ended sync.WaitGroup
		ended.Go(func() {
			t.collect(sub.stdout)
			_ = sub.cmd.Wait()
		})
		return ended.Wait, nil
	}}
}

// isReplicated reports whether three servers hold the stream and its consumers, and all are up to date.
func isReplicated(ctx context.Context, js jetstream.JetStream) bool {
	whole := func(c *jetstream.ClusterInfo) bool {
		return c != nil && len(c.Replicas) == 2 && !slices.ContainsFunc(c.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current || p.Offline })
	}
	stream, err := js.Stream(ctx, "flux-msg")
	if err != nil || !whole(stream.CachedInfo().Cluster) {
		return false
	}
	consumers := 0
	for info := range stream.ListConsumers(ctx).Info() {
		if whole(info.Cluster) {
			consumers++
		}
	}
	return consumers == 2
}

// runCluster kills three NATS servers and three supervisors, each in turn, under traffic.
func runCluster(ctx context.Context, s settings) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addresses, err := freeAddresses(7)
	if err != nil {
		return err
	}
	t, began := &traffic{arrived: map[string]bool{}}, time.Now()
	url, members := natsURLs(addresses[:3]), newServers(s.dir, addresses[:3], addresses[3:6])
	for _, name := range []string{"first", "second", "third"} {
		members = append(members, newRack(s, name, fmt.Sprintf(clusterScenario, addresses[6]), url, t))
	}
	killAll := func() {
		for _, m := range members {
			if m.kill != nil {
				m.kill()
			}
		}
	}
	defer killAll()
	for _, m := range members {
		if err := m.run(ctx); err != nil {
			return err
		}
	}
	conn, err := nats.Connect(url, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}

	fed := make(chan struct{})
	go func() {
		defer close(fed)
		t.feed(ctx, "http://"+addresses[6]+"/in")
	}()
	random, rounds := s.random(), s.scaled(5)
	for range rounds {
		for _, i := range random.Perm(len(members)) {
			if err := killAndRestart(ctx, members[i], js, t); err != nil {
				return err
			}
		}
	}
	t.mu.Lock()
	t.closing = true
	t.mu.Unlock()
	// If this gives up, the counts say what is missing.
	_ = until(ctx, "the last messages", func() bool {
		select {
		case <-fed:
			accepted, arrived := t.counts()
			return arrived >= accepted
		default:
			return false
		}
	})
	killAll()
	accepted, _ := t.counts()
	fmt.Fprintf(s.out, "  %d messages in %s, on a stream with 3 replicas\n", accepted, time.Since(began).Round(time.Second))
	fmt.Fprintf(s.out, "  3 NATS servers and 3 supervisors, each killed %d times\n", rounds)
	return judgeCluster(s, accepted, &t.printed)
}

func killAndRestart(ctx context.Context, m *member, js jetstream.JetStream, t *traffic) error {
	if err := until(ctx, "three replicas that are up to date", func() bool { return isReplicated(ctx, js) }); err != nil {
		return err
	}
	if m.kill(); m.isServer {
		// The other two must carry on without it.
		if err := t.awaitFlow(ctx, "the death of "+m.name); err != nil {
			return err
		}
	}
	if err := m.run(ctx); err != nil {
		return err
	}
	return t.awaitFlow(ctx, "the return of "+m.name)
}

// judgeCluster allows copies and overtaking: what a dead supervisor held comes again, behind newer messages.
func judgeCluster(s settings, accepted int, printed io.Reader) error {
	seen := tally.New()
	seen.Expect("relay", accepted, func(int) bool { return true })
	if err := tallyLines(printed, seen, nil); err != nil {
		return err
	}
	counts := seen.Counts()
	fmt.Fprintf(s.out, "  stdout: %s\n", counts)
	if counts.Lost > 0 || counts.Foreign > 0 {
		return errors.New("the counts are not as promised")
	}
	return nil
}
