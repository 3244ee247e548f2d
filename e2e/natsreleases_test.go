package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/rack"
)

// serverProcess is a NATS server of an older release, which .ci/run installs as nats-server-RELEASE.
type serverProcess struct {
	rig                    *rig
	release, name, address string
	process                *process
}

// newServerProcess writes a config with the given lines added.
func newServerProcess(r *rig, release, name, config string) *serverProcess {
	needs(r.t, "nats-server-"+release)
	s := &serverProcess{rig: r, release: release, name: name, address: freeAddress(r.t)}
	r.write(name+".conf", fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {store_dir: %q}\n%s\n", name, s.address, r.path(name), config))
	return s
}

func (s *serverProcess) start() *serverProcess {
	s.process = s.rig.prepare(exec.Command("nats-server-"+s.release, "-c", s.name+".conf")).start()
	s.process.awaitStderr("Server is ready")
	return s
}

func (s *serverProcess) kill() { s.process.signal(syscall.SIGKILL).wait(-1) }

func (s *serverProcess) url() string { return "nats://" + s.address }

// cluster is three running servers.
type cluster struct {
	t       *testing.T
	servers []*serverProcess
	url     string
	js      jetstream.JetStream
}

// newCluster returns a cluster that has the message stream. Of those that start all at once, a few
// never elect a leader for their first stream, or take long to. Another is then started in its place.
func newCluster(r *rig, release string) (c *cluster) {
	eventually(r.t, "a cluster to form", func() bool {
		c = startCluster(r, release)
		for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(20 * time.Millisecond) {
			leader, err := c.findLeader()
			if errors.Is(err, jetstream.ErrStreamNotFound) {
				_, _ = c.js.CreateStream(r.t.Context(), messageStream(-1)) // The next look tells.
			} else if leader != nil {
				return true
			}
		}
		for _, s := range c.servers {
			s.kill()
			must(r.t, os.RemoveAll(r.path(s.name)))
		}
		return false
	})
	return c
}

func startCluster(r *rig, release string) *cluster {
	c, routes := &cluster{t: r.t}, []string{freeAddress(r.t), freeAddress(r.t), freeAddress(r.t)}
	var urls []string
	for i, route := range routes {
		others := slices.Delete(slices.Clone(routes), i, i+1)
		config := fmt.Sprintf(`cluster {name: three, listen: %q, routes: ["nats://%s"]}`, route, strings.Join(others, `", "nats://`))
		s := newServerProcess(r, release, fmt.Sprint("nats-", i), config).start()
		c.servers, urls = append(c.servers, s), append(urls, s.url())
	}
	c.url = strings.Join(urls, ",")
	conn, err := nats.Connect(c.url, nats.Timeout(patience), nats.MaxReconnects(-1))
	must(r.t, err)
	r.t.Cleanup(conn.Close)
	c.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(time.Second))
	must(r.t, err)
	return c
}

func messageStream(maxMessages int64) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: rack.Messages, Subjects: []string{"flux.msg.>"}, Replicas: 3, MaxMsgs: maxMessages, Discard: jetstream.DiscardNew,
		Duplicates: time.Hour, // No test can pass by waiting for it to end.
	}
}

// limitStream changes the message stream, as an operator would. Kill no server
// afterwards: those of 2.11.17 can come back without a stream that was changed.
func (c *cluster) limitStream(maxMessages int64) {
	eventually(c.t, "the cluster to change the stream", func() bool {
		_, err := c.js.UpdateStream(c.t.Context(), messageStream(maxMessages))
		return err == nil
	})
}

func (c *cluster) findLeader() (*serverProcess, error) {
	stream, err := c.js.Stream(c.t.Context(), rack.Messages)
	for _, s := range c.servers {
		if err == nil && stream.CachedInfo().Cluster.Leader == s.name {
			return s, nil
		}
	}
	return nil, err
}

func (c *cluster) awaitLeader() (leader *serverProcess) {
	eventually(c.t, "the stream to have a leader", func() bool {
		leader, _ = c.findLeader()
		return leader != nil
	})
	return leader
}

func onReleases(t *testing.T, test func(r *rig, release string), releases ...string) {
	t.Parallel()
	for _, release := range releases {
		t.Run(release, func(t *testing.T) { test(newRig(t), release) })
	}
}

// distinct returns a text's lines in order, each once.
func distinct(text string) string {
	return strings.Join(slices.Compact(slices.Sorted(strings.Lines(text))), "")
}

func TestOlderReleasesCarryWires(t *testing.T) {
	onReleases(t, func(r *rig, release string) {
		flags := []string{"--nats", newServerProcess(r, release, "nats", "").start().url(), "--stream-size", "1MiB"}
		// Several times what the stream holds, and then again with a gear renamed.
		for _, name := range []string{"copy", "renamed"} {
			scenario := wired(stdinSource+mappingGear(name, "root = content()")+stdoutSink,
				guaranteed("source.out > "+name+".in"), guaranteed(name+".out > print.in"))
			r.scenario(scenario, flags...).feed(numbers(1, 5000)).run(0).wantStdout(numbers(1, 5000))
		}
	}, "2.10", "2.11", "2.12.0")
}

func TestServerBefore210IsRefused(t *testing.T) {
	r := newRig(t)
	s := newServerProcess(r, "2.9", "nats", "")
	want := []string{`version "2.9.`, "need 2.10 or later", "hint: upgrade"}
	// A run need not wait for its server, so this one has begun by the time that it is refused.
	early := r.scenario(sourceToPrint, "--nats", s.url()).feed("early\n").start()
	r.awaitUnhealthy("source", "not connected")
	s.start()
	early.wait(1).wantStderr(want...).wantStderr("stored 1 message")

	refused := r.scenario(sourceToPrint, "--nats", s.url())
	rest := refused.shareStdin("late\n")
	refused.run(1).wantStderr(want...)
	wantText(t, "the stdin of a run that was refused at its start", rest(), "late\n")
	r.scenario(sourceToPrint).feed("late\n").run(0).wantStdout("early\nlate\n")

	hot := wired(stdinSource+stdoutSink, "source.out > print.in")
	r.scenario(hot, "--nats", s.url()).feed("x\n").run(0).wantStdout("x\n")
}

func TestClusterWithoutAQuorumLosesNothing(t *testing.T) {
	onReleases(t, func(r *rig, release string) {
		c := newCluster(r, release)
		leader := c.awaitLeader()
		followers := slices.DeleteFunc(slices.Clone(c.servers), func(s *serverProcess) bool { return s == leader })
		tries, err := nats.Connect(leader.url(), nats.Timeout(patience))
		must(r.t, err)
		defer tries.Close()
		run := r.scenario(sourceToPrint, "--nats", leader.url())
		stdin := run.openStdin()
		run.start()
		send(r.t, stdin, numbers(1, 10))
		run.awaitStdout("10\n")

		published, err := tries.SubscribeSync("flux.msg.>")
		must(r.t, err)
		must(r.t, tries.Flush())
		for _, s := range followers {
			s.kill()
		}
		send(r.t, stdin, "11\n")
		// A leader that steps down early is not tried again, and so gives no false answer.
		eventually(r.t, "a second try", func() bool {
			count, _, _ := published.Pending()
			return count > 1 || strings.Contains(r.gear("source").Detail, "stream "+rack.Messages)
		})
		// The one copy goes with the leader's turn: the other two elect one of themselves.
		leader.kill()
		for _, s := range followers {
			s.start()
		}
		c.awaitLeader()
		leader.start()
		send(r.t, stdin, numbers(12, 30))
		must(r.t, stdin.Close())
		wantText(r.t, "stdout", distinct(run.wait(0).stdout.String()), distinct(numbers(1, 30)))
	}, "2.10", "2.11")
}

func TestIDOfARefusedMessageProvesNothing(t *testing.T) {
	onReleases(t, func(r *rig, release string) {
		c := newCluster(r, release)
		c.limitStream(10)
		run := r.scenario(sourceToPrint, "--nats", c.url).feed(numbers(1, 30)).start()
		run.awaitStdout("10\n")
		run.awaitStderr("cannot store")
		c.limitStream(-1)
		wantText(r.t, "stdout", distinct(run.wait(0).stdout.String()), distinct(numbers(1, 30)))
	}, "2.10", "2.11")
}
