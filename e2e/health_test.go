package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gearbox-project/gearbox/supervisor"
)

// healthTimeout is the timeout of the gears under test.
const healthTimeout = 2 * time.Second

// closedReply stands for a reply that quotes a payload. It is wider than a terminal, and tries to steer one.
var closedReply = "S3CRET \x1b[2J" + strings.Repeat("the ledger is closed, ", 10) + "for today"

// database is a server that refuses all writes, or at /silent answers none, until it is mended.
type database struct {
	url     string
	mend    func()
	written atomic.Int64
}

func newDatabase(t *testing.T) *database {
	mended := make(chan struct{})
	db := &database{mend: func() { close(mended) }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		if request.URL.Path == "/silent" {
			select {
			case <-mended:
			case <-request.Context().Done():
			}
		}
		select {
		case <-mended:
			db.written.Add(1)
		default:
			http.Error(w, closedReply, http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	db.url = server.URL
	return db
}

// gear is a bento gear called main, in whose config REFUSES and SILENT are outputs to the database.
func (db *database) gear(config string) string {
	return bentoGear("main", strings.NewReplacer(
		"REFUSES", `{http_client: {url: "`+db.url+`", retries: 0}}`,
		"SILENT", `{http_client: {url: "`+db.url+`/silent", timeout: 1h}}`,
	).Replace(config), fmt.Sprintf("supervise: {timeout: %s}", healthTimeout))
}

const ticks = `input: {generate: {interval: 100ms, mapping: "root = 1"}}`

// fed gives the gear main a message ten times a second: by a wire, or from an input of its own.
func fed(way string, gear func(config string) string, config string) string {
	if way == "its own input" {
		return wired(gear(ticks + ", " + config))
	}
	return wired(bentoGear("source", ticks)+gear(config), "source.out > main.in")
}

func eachWayIn(t *testing.T, names []string, test func(r *rig, way, name string)) {
	for _, way := range []string{"a wire", "its own input"} {
		t.Run(way, func(t *testing.T) { sideBySide(t, names, func(r *rig, name string) { test(r, way, name) }) })
	}
}

// lastRefusal runs `status GEAR --json`, whatever its exit code.
func (r *rig) lastRefusal(gear string) string {
	r.t.Helper()
	ask := r.command("status", gear, "--json").start()
	<-ask.exited
	var status struct {
		Gears []struct {
			LastRefusal struct{ Reason string } `json:"last_refusal"`
		}
	}
	must(r.t, json.Unmarshal([]byte(ask.stdout.String()), &status))
	return status.Gears[0].LastRefusal.Reason
}

// staysHealthy watches a gear for three of its timeouts from when a condition first holds, and returns its last status.
func (r *rig) staysHealthy(name string, from func(supervisor.GearStatus) bool) supervisor.GearStatus {
	r.t.Helper()
	var since time.Time
	return r.await(name, "to outlast its timeout", func(g supervisor.GearStatus) bool {
		if !g.Healthy || len(g.Deaths) > 0 {
			r.t.Fatalf("gear %s is in trouble: %+v", name, g)
		}
		if since.IsZero() && from(g) {
			since = time.Now()
		}
		return !since.IsZero() && time.Since(since) > 3*healthTimeout
	})
}

func TestDeadDatabaseMakesItsGearUnhealthyUntilItIsBack(t *testing.T) {
	t.Parallel()
	configs := map[string]string{
		"plain":          `output: REFUSES`,
		"retry":          `output: {retry: {output: REFUSES}}`,
		"retry gives up": `output: {retry: {max_retries: 1, backoff: {initial_interval: 10ms}, output: REFUSES}}`,
		"fallback":       `output: {fallback: [REFUSES, REFUSES]}`,
		"one of two":     `output: {broker: {pattern: fan_out_fail_fast, outputs: [{file: {path: copy.txt}}, REFUSES]}}`,
		"that, buffered": `buffer: {memory: {}}, output: {broker: {pattern: fan_out_fail_fast, outputs: [{file: {path: copy.txt}}, REFUSES]}}`,
		"batched":        `output: {broker: {batching: {count: 5, period: 200ms}, outputs: [REFUSES]}}`,
		"memory buffer":  `buffer: {memory: {}}, output: REFUSES`,
		"dynamic":        `output: {dynamic: {outputs: {ledger: REFUSES}}}`,
		"resource":       `output: {resource: ledger}, output_resources: [{label: ledger, retry: {output: REFUSES}}]`,
		"silent":         `output: SILENT`,
	}
	eachWayIn(t, namesOf(configs), func(r *rig, way, name string) {
		db := newDatabase(r.t)
		run, _ := r.serve(fed(way, db.gear, configs[name]))
		run.start()
		r.awaitUnhealthy("main", "no progress")
		// It must not pass for healthy between two tries.
		since := time.Now()
		r.await("main", "to stay unhealthy", func(g supervisor.GearStatus) bool {
			if g.Healthy {
				r.t.Fatalf("it is healthy again: %+v", g)
			}
			return time.Since(since) > healthTimeout
		})
		if name != "silent" {
			eventually(r.t, "the refusal in full", func() bool { return strings.Contains(r.lastRefusal("main"), closedReply) })
		}
		db.mend()
		r.await("main", "to recover", func(g supervisor.GearStatus) bool { return g.Healthy && db.written.Load() > 0 })
		r.wantNoDeaths("main")
	})
}

func TestOutputThatCannotBeReachedIsUnhealthy(t *testing.T) {
	t.Parallel()
	eachWayIn(t, []string{"socket", "file"}, func(r *rig, way, name string) {
		address := freeAddress(r.t)
		config, want := `output: {socket: {network: tcp, address: "`+address+`"}}`, "connection refused"
		if name == "file" {
			config, want = `output: {file: {path: taken}}`, "is a directory"
			must(r.t, os.Mkdir(r.path("taken"), 0o700))
		}
		r.scenario(fed(way, new(database).gear, config)).start()
		r.awaitUnhealthy("main", "no progress")
		wantContains(r.t, "the refusal", r.lastRefusal("main"), want)
		if name == "file" {
			must(r.t, os.Remove(r.path("taken")))
		} else {
			listener, err := net.Listen("tcp", address)
			must(r.t, err)
			defer listener.Close()
		}
		r.awaitHealthy("main")
		r.wantNoDeaths("main")
	})
}

func TestRefusalIsShownInFullToTheOwnerAlone(t *testing.T) {
	r, db, b := newRig(t), newDatabase(t), newBroker(t).start()
	listener, err := nats.Connect(b.url)
	must(t, err)
	defer listener.Close()
	heard, err := listener.SubscribeSync(">")
	must(t, err)
	must(t, listener.Flush())
	run, p := r.serve(fed("a wire", db.gear, "output: REFUSES"), append(b.as("west"), "--log-level", "debug")...)
	run.start()
	r.awaitUnhealthy("main", "(503)")

	shown := r.command("status", "main").run(3).stdout.String()
	wantContains(t, "the gear's status", shown, "last refusal", strings.ReplaceAll(closedReply, "\x1b", `\x1b`))
	overview := r.command("status").run(3).stdout.String()
	wantContains(t, "the overview", overview, "hint: gearbox status main shows")
	public := map[string]string{"the overview": overview + r.command("status", "--json").run(3).stdout.String()}
	eventually(t, "an answer over NATS", func() bool {
		ask := r.another().command("status", "main", "--nats", b.url, "--json").start()
		<-ask.exited
		public["status over NATS"] = ask.stdout.String()
		return strings.Contains(ask.stdout.String(), "no progress")
	})
	for _, path := range []string{"/ready", "/metrics", "/stats"} {
		_, public[path] = p.get(path)
	}
	must(t, listener.Flush())
	for message, err := heard.NextMsg(0); err == nil; message, err = heard.NextMsg(0) {
		public["the bus"] += string(message.Data)
	}
	public["the log"] = run.stderr.String()
	wantContains(t, "the bus", public["the bus"], "no progress")
	for where, text := range public {
		if strings.Contains(text, "S3CRET") {
			t.Errorf("%s has the refusal: %.2000s", where, text)
		}
	}
}

func TestWaitByDesignIsHealthy(t *testing.T) {
	t.Parallel()
	const limit = `, rate_limit_resources: [{label: slow, local: {count: 1, interval: 1h}}]`
	configs := map[string]string{
		"an open window":       `buffer: {system_window: {size: 24h}}, output: {drop: {}}`,
		"an open batch":        `output: {broker: {batching: {count: 100000, period: 1h}, outputs: [{file: {path: out.txt}}]}}`,
		"a rate limit":         `pipeline: {processors: [{rate_limit: {resource: slow}}]}, output: {drop: {}}` + limit,
		"a limit, then a file": `pipeline: {processors: [{rate_limit: {resource: slow}}]}, output: {file: {path: out.txt}}` + limit,
		"a limit, buffered":    `buffer: {memory: {}}, pipeline: {processors: [{rate_limit: {resource: slow}}]}, output: {drop: {}}` + limit,
		"a fallback":           `output: {fallback: [REFUSES, {drop: {}}]}`,
		"a drop on errors":     `buffer: {memory: {}}, output: {drop_on: {error: true, output: REFUSES}}`,
	}
	eachWayIn(t, namesOf(configs), func(r *rig, way, name string) {
		r.scenario(fed(way, newDatabase(r.t).gear, configs[name])).start()
		r.staysHealthy("main", func(g supervisor.GearStatus) bool { return g.In > 1 })
	})
}

func TestGearWithADeadDatabaseAndNoWorkIsHealthy(t *testing.T) {
	r := newRig(t)
	gear := new(database).gear(`buffer: {memory: {}}, output: {socket: {network: tcp, address: "` + freeAddress(t) + `"}}`)
	r.scenario(wired(stdinSource+gear, "source.out > main.in")).startOpen("")
	r.staysHealthy("main", isReady)
}

func TestStartWithinStartTimeoutIsHealthy(t *testing.T) {
	needs(t, "sh")
	sideBySide(t, []string{"exec", "worker"}, func(r *rig, kind string) {
		script := "until [ -e loaded ]; do sleep 0.05; done; exec moody " + kind + " at-once"
		run := r.scenario(piping(programGear("main", kind, fmt.Sprintf("timeout: %s, start_timeout: 1h", healthTimeout), "sh", "-c", script)))
		end := run.startOpen("1\n")
		r.staysHealthy("main", func(g supervisor.GearStatus) bool { return g.Queued+g.InFlight > 0 })
		r.write("loaded", "")
		end()
		run.wait(0).wantStdout("1\n")
	})
}

func TestOnlyTheGearWithTheDeadDatabaseIsUnhealthy(t *testing.T) {
	configs := map[string]string{
		"mapping":  `pipeline: {processors: [{mapping: "root = this"}]}`,
		"batching": `output: {broker: {batching: {count: 5, period: 100ms}, outputs: [{flux_out_middle: {}}]}}`,
		"buffered": `buffer: {memory: {limit: 1000}}`,
	}
	sideBySide(t, namesOf(configs), func(r *rig, name string) {
		timeout := fmt.Sprintf("supervise: {timeout: %s}", healthTimeout)
		gears := bentoGear("source", `input: {generate: {interval: 1ms, mapping: "root = 1"}}`, timeout) +
			bentoGear("middle", configs[name], timeout) + newDatabase(r.t).gear("output: REFUSES")
		r.scenario(wired(gears, "source.out > middle.in", "middle.out > main.in")).start()
		r.awaitUnhealthy("main", "no progress")
		r.staysHealthy("middle", isReady)
		if source := r.gear("source"); !source.Healthy {
			r.t.Errorf("source = %+v", source)
		}
	})
}

func TestGearThatDiesSlowlyIsUnhealthy(t *testing.T) {
	needs(t, "sh")
	// No life reaches the timeout. In the second case nor do two together, so only the deaths can tell.
	wants := map[string]string{"15s": "no progress", "1h": "crash loop"}
	sideBySide(t, namesOf(wants), func(r *rig, timeout string) {
		script := "[ -e mended ] && exec cat; read -r line; sleep 10.5; exit 1"
		run := r.scenario(piping(programGear("main", "exec", "attempts: 100, timeout: "+timeout, "sh", "-c", script)))
		end := run.startOpen("1\n")
		r.awaitUnhealthy("main", wants[timeout])
		r.write(mended, "")
		_ = r.killWorker("main")
		run.awaitStdout("1\n")
		r.awaitHealthy("main")
		end()
		run.wait(0)
	})
}

func TestDeathsWithProgressBetweenThemAreNoCrashLoop(t *testing.T) {
	r := newRig(t)
	run := r.scenario(piping(moodyGear("main", "worker", "")))
	stdin := run.openStdin()
	run.start()
	for n := range 8 {
		send(t, stdin, fmt.Sprintln(n))
		run.awaitStdout(fmt.Sprintln(n))
		r.kill("main")
		if g := r.gear("main"); !g.Healthy {
			t.Fatalf("main = %+v", g)
		}
	}
}

func TestPoisonInARowIsUnhealthyUntilAMessagePasses(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) {
		run := r.scenario(piping(moodyGear("main", kind, "")))
		stdin := run.openStdin()
		run.start()
		send(r.t, stdin, "1\ncrash\n")
		r.await("main", "to be healthy after one", func(g supervisor.GearStatus) bool { return g.DeadLetters == 1 && g.Healthy })
		send(r.t, stdin, strings.Repeat("crash\n", 5))
		if g := r.await("main", "to find them all", func(g supervisor.GearStatus) bool { return g.DeadLetters == 6 }); g.Healthy {
			r.t.Errorf("main = %+v", g)
		}
		send(r.t, stdin, "2\n")
		run.awaitStdout("1\n2\n")
		r.awaitHealthy("main")
	})
}

func TestPoisonInAGearThatBatchesOrWindowsIsDeadLetteredAlone(t *testing.T) {
	t.Parallel()
	steps := strings.TrimSuffix(strings.TrimPrefix(moodyPipeline, "pipeline: {"), "}")
	const policy = "count: 8, period: 50ms"
	configs := map[string]string{
		"before a batch": moodyPipeline + ", output: {broker: {batching: {" + policy + "}, outputs: [{flux_out_main: {}}]}}",
		"in a batch":     "output: {broker: {batching: {" + policy + ", " + steps + "}, outputs: [{flux_out_main: {}}]}}",
		"after a batch":  "input: {batched: {child: {flux_in_main: {}}, policy: {" + policy + "}}}, " + moodyPipeline,
		"after a window": "buffer: {system_window: {size: 100ms, allowed_lateness: 90ms}}, " + moodyPipeline,
	}
	for _, culprit := range []string{"crash", "hang"} {
		t.Run(culprit, func(t *testing.T) {
			sideBySide(t, namesOf(configs), func(r *rig, name string) {
				gear := bentoGear("main", configs[name], fmt.Sprintf("supervise: {timeout: %s, attempts: 2}", healthTimeout))
				run := r.scenario(piping(gear)).feed(numbers(10, 29) + culprit + "\n" + numbers(30, 49)).run(3)
				wantLetters(r.t, r.letters(), "main", culprit)
				// Their outputs are at least once.
				lines := slices.Compact(slices.Sorted(strings.Lines(run.stdout.String())))
				wantText(r.t, "stdout", strings.Join(lines, ""), numbers(10, 49))
			})
		})
	}
}

func TestOldWorkersServeUntilARestartsNewOnesAreReady(t *testing.T) {
	needs(t, "sh")
	sideBySide(t, []string{"replicas: 1", "replicas: 2"}, func(r *rig, replicas string) {
		script := "while [ -e loading ]; do touch started; sleep 0.05; done; exec moody worker at-once"
		run := r.scenario(piping(programGear("main", "worker", replicas, "sh", "-c", script)))
		stdin := run.openStdin()
		run.start()
		send(r.t, stdin, numbers(1, 10))
		run.awaitStdout("10\n")
		old := r.gear("main").PIDs
		r.write("loading", "")
		restart := r.command("restart", "main").start()
		eventually(r.t, "a new worker", func() bool {
			_, err := os.Stat(r.path("started"))
			return err == nil
		})
		send(r.t, stdin, numbers(11, 20))
		run.awaitStdout("20\n")
		must(r.t, os.Remove(r.path("loading")))
		restart.wait(0)
		r.await("main", "to have new workers only", func(g supervisor.GearStatus) bool {
			return len(g.PIDs) == len(old) && !slices.ContainsFunc(g.PIDs, func(pid int) bool { return slices.Contains(old, pid) })
		})
		send(r.t, stdin, numbers(21, 30))
		must(r.t, stdin.Close())
		run.wait(0).wantStdout(numbers(1, 30))
	})
}
