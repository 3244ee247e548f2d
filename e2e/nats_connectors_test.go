package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/supervisor"
)

// natsRig has a server whose password is sesame.
type natsRig struct {
	*rig
	server *servers.NATS
}

func newNATSRig(t *testing.T, streams ...string) natsRig {
	r := natsRig{rig: newRig(t)}
	var err error
	r.server, err = servers.StartNATS(servers.NATSOptions{
		Config: "max_payload: 100000\nauthorization {timeout: 60, user: u, password: sesame}", Login: []nats.Option{nats.UserInfo("u", "sesame")},
	})
	must(t, err)
	t.Cleanup(r.server.Close)
	for _, name := range streams {
		must(t, r.server.CreateStream(name))
	}
	return r
}

// run starts a scenario in which URLS stands for that field.
func (r natsRig) run(scenario string) *process {
	return r.scenario(strings.ReplaceAll(scenario, "URLS", "urls: ['nats://u:sesame@"+r.server.Address+"']")).start()
}

func (r natsRig) runMain(config string, keys ...string) *process {
	return r.run("gears:\n" + bentoGear("main", config, keys...))
}

func (r natsRig) fill(subject, lines string) {
	must(r.t, r.server.Fill(subject, bytes.Fields([]byte(lines))))
}

func (r natsRig) count(stream string) uint64 {
	found, err := r.server.JetStream.Stream(r.t.Context(), stream)
	must(r.t, err)
	return found.CachedInfo().State.Msgs
}

func (r natsRig) stored(stream string) string {
	messages, err := r.server.Stored(stream)
	must(r.t, err)
	var lines []byte
	for _, msg := range messages {
		lines = append(append(lines, msg.Data()...), '\n')
	}
	return string(lines)
}

// awaitConsumer waits for consumer d of stream in.
func (r natsRig) awaitConsumer(what string, holds func(*jetstream.ConsumerInfo) bool) (info *jetstream.ConsumerInfo) {
	r.t.Helper()
	eventually(r.t, "the consumer "+what, func() bool {
		found, err := r.server.JetStream.Consumer(r.t.Context(), "in", "d")
		if err == nil {
			info = found.CachedInfo()
		}
		return err == nil && holds(info)
	})
	return info
}

func (r natsRig) awaitAcknowledged() *jetstream.ConsumerInfo {
	r.t.Helper()
	return r.awaitConsumer("to have nothing left", func(c *jetstream.ConsumerInfo) bool { return c.NumPending == 0 && c.NumAckPending == 0 })
}

func (r natsRig) wantNoSecret(run *process) {
	r.t.Helper()
	if status := fmt.Sprintf("%+v", r.gear("main")); strings.Contains(status, "sesame") {
		r.t.Errorf("the password is in %s", status)
	}
	r.wantNoPassword(run)
}

func TestNATSStreamLosesNothingThroughKills(t *testing.T) {
	const total, step = 100_000, 25_000
	const config = `input: {nats_jetstream: {URLS, subject: in, durable: d, ack_wait: 2s}},
    pipeline: {processors: [mapping: 'root = this']}, output: {nats_jetstream: {URLS, subject: out}}`
	const patient = "supervise: {timeout: 5m}"
	r := newNATSRig(t, "in", "out")
	run := r.runMain(config, patient)
	for i, kill := range []func(){
		func() { r.kill("main") },
		func() {
			run.signal(syscall.SIGKILL).wait(-1)
			run = r.runMain(config, patient)
		},
		func() {
			r.server.Kill()
			must(t, r.server.Start())
		},
		func() {},
	} {
		// Each step's messages are stored while the worker is stopped, so that it is busy when the kill comes.
		worker := r.await("main", "to be ready", isReady).PIDs[0]
		must(t, syscall.Kill(worker, syscall.SIGSTOP))
		before := r.count("out")
		r.fill("in", numbers(i*step+1, (i+1)*step))
		must(t, syscall.Kill(worker, syscall.SIGCONT))
		eventually(t, "some output", func() bool { return r.count("out") > before+step/5 })
		kill()
	}
	r.awaitAcknowledged()
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "what was stored", distinct(r.stored("out")), sorted(numbers(1, total)))
	wantLetters(t, r.letters(), "main")
	r.wantNoSecret(run)
}

func TestNATSOutageOrMissingStreamIsUnhealthyAndFailsNothing(t *testing.T) {
	t.Parallel()
	const fromFile = "input: {file: {paths: [lines]}}, "
	for name, c := range map[string]struct{ config, missing string }{
		"input":  {"input: {nats_jetstream: {URLS, subject: s}}, output: {file: {path: got}}", `no stream takes subject "s"`},
		"output": {fromFile + "output: {nats_jetstream: {URLS, subject: s}}", `no stream takes subject "s"`},
		"cache": {fromFile + `cache_resources: [{label: c, nats_kv: {URLS, bucket: b}}],
    pipeline: {processors: [dedupe: {cache: c, key: '${! content() }'}]}, output: {file: {path: got}}`, "there is no bucket b"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newNATSRig(t)
			r.write("lines", map[bool]string{true: "1\n2\n1\n3\n", false: "1\n2\n3\n"}[name == "cache"])
			r.server.Kill()
			run := r.runMain(c.config, "supervise: {timeout: 2s}")
			awaitReason := func(reason string) {
				r.await("main", "to be unhealthy", func(g supervisor.GearStatus) bool { return !g.Healthy })
				eventually(t, "the status to say "+reason, func() bool {
					status := r.shell("gearbox status main || true").run(0).stdout.String()
					if strings.Contains(status, "sesame") {
						t.Fatalf("the password is in %s", status)
					}
					return strings.Contains(status, reason)
				})
			}
			awaitReason("no connection to " + r.server.Address)
			must(t, r.server.Start())
			awaitReason(c.missing)
			if gear := r.gear("main"); gear.Restarts > 0 {
				t.Errorf("its status is %+v", gear)
			}

			must(t, r.server.CreateStream("s"))
			_, err := r.server.JetStream.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"})
			must(t, err)
			if name == "input" {
				r.fill("s", "1 2 3")
				eventually(t, "the output", func() bool { return r.read("got") == "1\n2\n3\n" })
				r.awaitHealthy("main")
				run.signal(syscall.SIGTERM)
			}
			run.wait(0)
			got := r.read("got")
			if name == "output" {
				got = r.stored("s")
			}
			wantText(t, "what was written", sorted(got), "1\n2\n3\n")
			wantLetters(t, r.letters(), "main")
			r.wantNoSecret(run)
		})
	}
}

func TestNATSOutputsGiveAFallbackItsTurnAndFailABadMessageAlone(t *testing.T) {
	t.Parallel()
	for _, output := range []string{"nats", "nats_jetstream"} {
		t.Run(output, func(t *testing.T) {
			r, large := newNATSRig(t, "out"), strings.Repeat("x", 100_001)
			r.write("lines", numbers(1, 1000)+large+"\n"+numbers(1001, 2000))
			const fromFile = "input: {file: {paths: [lines]}}, "
			run := r.runMain(fromFile + "output: {" + output + ": {URLS, subject: out}}").wait(3)
			eventually(t, "the stream to have all", func() bool { return r.count("out") >= 2000 })
			wantText(t, "what was stored", r.stored("out"), numbers(1, 2000))
			wantLetters(t, r.letters(), "main", large)
			wantContains(t, "the reason", r.letters()[0].Reason, "max_payload")
			r.wantNoSecret(run)

			r.server.Kill()
			r.rig = r.another()
			r.write("lines", numbers(1, 100))
			run = r.runMain(fromFile + "output: {fallback: [" + output + ": {URLS, subject: out}, file: {path: spare}]}").wait(0)
			wantText(t, "the fallback's file", r.read("spare"), numbers(1, 100))
			r.wantNoSecret(run)
		})
	}
}

// natsIntoSluice is a scenario whose input is held up until the file open exists.
func natsIntoSluice(input string) string {
	return wired(bentoGear("main", "input: {"+input+"}")+sluiceGear("sluice")+stdoutSink, "main.out > sluice.in", "sluice.out > print.in")
}

func TestNATSStreamRedeliversNothingToASlowGear(t *testing.T) {
	const total, ackWait = 3000, 4 * time.Second
	r := newNATSRig(t, "in")
	r.fill("in", numbers(1, total))
	run := r.run(natsIntoSluice("nats_jetstream: {URLS, subject: in, durable: d, max_ack_pending: 10000, ack_wait: " + ackWait.String() + "}"))
	r.await("sluice", "to have messages", hasInput)
	heldSince := time.Now()
	r.awaitConsumer("to outlast the ack wait", func(*jetstream.ConsumerInfo) bool { return time.Since(heldSince) > ackWait*3/2 })
	r.write("open", "")
	if info := r.awaitAcknowledged(); info.Delivered.Consumer != total {
		t.Errorf("%d deliveries of %d messages", info.Delivered.Consumer, total)
	}
	run.signal(syscall.SIGTERM).wait(0).wantStdout(numbers(1, total))
}

func TestNATSStreamKeepsOnlyTheMessageThatIsRejected(t *testing.T) {
	r := newNATSRig(t, "in")
	r.fill("in", "1 bad 2")
	run := r.runMain(`input: {nats_jetstream: {URLS, subject: in, durable: d}},
    pipeline: {processors: [mapping: 'root = content().number()']}, output: {stdout: {}}`, "supervise: {on_error: reject}")
	r.await("main", "to refuse it twice", func(g supervisor.GearStatus) bool { return g.Failed >= 2 })
	r.awaitConsumer("to keep it", func(c *jetstream.ConsumerInfo) bool { return c.NumAckPending == 1 && c.AckFloor.Stream == 1 })
	run.awaitStdout("1\n2\n")
	run.wantStdout("1\n2\n")
}

func TestNATSStreamWithNoDurableMissesNothingWhenItsWorkerIsKilled(t *testing.T) {
	r := newNATSRig(t, "in")
	r.fill("in", "old")
	run := r.runMain("input: {nats_jetstream: {URLS, subject: in, deliver: new}}, output: {stdout: {}}")
	worker := r.await("main", "to connect", func(g supervisor.GearStatus) bool { return g.Ready }).PIDs[0]
	r.fill("in", "1")
	run.awaitStdout("1\n")
	must(t, syscall.Kill(worker, syscall.SIGSTOP))
	r.fill("in", "2")
	must(t, syscall.Kill(worker, syscall.SIGKILL))
	run.awaitStdout("2\n")
	wantText(t, "what was printed", distinct(run.signal(syscall.SIGTERM).wait(0).stdout.String()), "1\n2\n")
}

func TestNATSRequestIsAnsweredWithItsFate(t *testing.T) {
	r := newNATSRig(t)
	run := r.runMain(`input: {nats: {URLS, subject: c}},
    pipeline: {processors: [mapping: 'root = content().number()']}, output: {stdout: {}}`, "supervise: {on_error: reject}")
	r.await("main", "to subscribe", func(g supervisor.GearStatus) bool { return g.Ready })
	for body, want := range map[string]string{"1": "+ACK", "bad": "-NAK"} {
		answer, err := r.server.Conn.Request("c", []byte(body), patience)
		must(t, err)
		wantText(t, "the answer to "+body, string(answer.Data), want)
	}
	run.awaitStdout("1\n")
}

func TestNATSSubscriptionAccountsForAllThatItReceived(t *testing.T) {
	t.Parallel()
	const total = 30_000
	for name, c := range map[string]struct{ room, code int }{"a drain": {total, 0}, "drops": {100, 3}} {
		t.Run(name, func(t *testing.T) {
			r := newNATSRig(t)
			run := r.run(natsIntoSluice(fmt.Sprintf("nats: {URLS, subject: c, prefetch_count: %d}", c.room)))
			r.await("main", "to subscribe", func(g supervisor.GearStatus) bool { return g.Ready })
			var err error
			for n := 1; n <= total; n++ {
				err = errors.Join(err, r.server.Conn.Publish("c", strconv.AppendInt(nil, int64(n), 10)))
			}
			must(t, errors.Join(err, r.server.Conn.FlushTimeout(patience)))
			run.signal(os.Interrupt)
			r.write("open", "")
			run.wait(c.code)

			dropped := 0
			for _, report := range regexp.MustCompile(`(\d+) messages of c were dropped`).FindAllStringSubmatch(run.stderr.String(), -1) {
				count, _ := strconv.Atoi(report[1]) // They are digits.
				dropped += count
			}
			if printed := strings.Count(run.stdout.String(), "\n"); printed+dropped != total {
				t.Errorf("%d were printed and %d reported:\n%s", printed, dropped, run.stderr.String())
			}
			if c.code == 0 {
				run.wantStdout(numbers(1, total))
			}
		})
	}
}

func TestNATSCheckNamesWhatIsLackingAndNoPassword(t *testing.T) {
	r := newRig(t)
	for config, want := range map[string]string{
		"input: {nats: {urls: [h], subject: s, extract_tracing_map: root = @}}": "supervise: {engine:",
		"output: {nats_jetstream: {urls: ['tls://sesame@h:x'], subject: s}}":    "URL 1 of urls is malformed",
		"input: {nats_jetstream: {urls: [h], durable: d}}":                      "set subject or stream",
	} {
		if said := r.command("check", r.write("c.yaml", config)).run(1).wantStderr(want).stderr.String(); strings.Contains(said, "sesame") {
			t.Errorf("the token is in %s", said)
		}
	}
}
