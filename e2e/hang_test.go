package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/supervisor"
)

// wantReplayedAfterTimeout has main get stuck on a message, by itself or through meddle, until it is mended.
func wantReplayedAfterTimeout(r *rig, kind, message string, meddle func(pid int)) {
	run := r.scenario(piping(moodyGear("main", kind, "timeout: 1s, attempts: 1000")))
	stdin := run.openStdin()
	run.start()
	send(r.t, stdin, "0\n")
	run.awaitStdout("0\n")
	meddle(r.await("main", "to be ready", isReady).PIDs[0])
	send(r.t, stdin, "1\n"+message+"\n2\n")
	r.awaitDeath("main", "no answer within timeout (1s)")
	r.write(mended, "")
	must(r.t, stdin.Close())
	run.wait(0).wantStdout("0\n1\n" + message + "\n2\n")
}

func TestSleepingWorkerIsKilledAtTheTimeoutAndItsMessagesReplayed(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) { wantReplayedAfterTimeout(r, kind, "hang", func(int) {}) })
}

func TestSpinningWorkerIsKilledAtTheTimeoutAndItsMessagesReplayed(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) { wantReplayedAfterTimeout(r, kind, "spin", func(int) {}) })
}

func TestSuspendedWorkerIsKilledAtTheTimeoutAndItsMessagesReplayed(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) {
		wantReplayedAfterTimeout(r, kind, "harmless", func(pid int) { suspend(r.t, pid) })
	})
}

// suspend returns once SIGSTOP has taken effect.
func suspend(t *testing.T, pid int) {
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	eventually(t, "the worker to stop", func() bool { return stateOf(pid) == "T" || hasEnded(pid) })
}

func TestSuspendedSourceIsReplacedAndAnIdleOneIsNot(t *testing.T) {
	sources := map[string]func(name string) string{
		"bento": func(name string) string {
			return bentoGear(name, "input: {generate: {interval: 1h, mapping: root = 1}}", "supervise: {timeout: 1s}")
		},
		"exec": func(name string) string {
			return programGear(name, "exec", "timeout: 1s", "sh", "-c", "echo 1; exec sleep 1000")
		},
	}
	sideBySide(t, namesOf(sources), func(r *rig, kind string) {
		run := r.scenario(wired(sources[kind]("idle")+sources[kind]("main")+stdoutSink, "idle.out > print.in", "main.out > print.in")).start()
		run.awaitStdout("1\n1\n")
		suspend(r.t, r.gear("main").PIDs[0])
		r.awaitDeath("main", "stopped by a signal")
		run.awaitStdout("1\n1\n1\n")
		r.wantNoDeaths("idle")
	})
}

func TestSlowWorkerWithALongQueueIsNotRestarted(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) {
		run := r.scenario(piping(moodyGear("main", kind, "timeout: 2s")))
		// The quick ones open its window, so that it holds far more than a timeout's worth of the slow.
		run.feed(numbers(1, 2000) + strings.Repeat("slow\n", 500)).start()
		r.await("main", "to reach the slow ones", func(g supervisor.GearStatus) bool { return g.In > 2000 })
		since := time.Now()
		r.await("main", "to outlast its timeout", func(supervisor.GearStatus) bool { return time.Since(since) > 3*time.Second })
		r.wantNoDeaths("main")
	})
}

func TestSlowLoadingIsNoHangWithinStartTimeout(t *testing.T) {
	sideBySide(t, programTypes, func(r *rig, kind string) {
		run := r.scenario(piping(programGear("main", kind, "timeout: 1s", moody, kind, "slowly")))
		run.startOpen("1\n")
		run.awaitStdout("1\n")
		r.wantNoDeaths("main")
	})
}

func TestLoadingPastStartTimeoutIsRetriedAndBlamesNoMessage(t *testing.T) {
	sideBySide(t, programTypes, func(r *rig, kind string) {
		r.scenario(piping(programGear("main", kind, "start_timeout: 200ms, attempts: 1", moody, kind, "slowly"))).startOpen("1\n")
		r.awaitDeath("main", "start_timeout (200ms)")
		if g := r.await("main", "to be retried", func(g supervisor.GearStatus) bool { return g.Restarts >= 3 }); g.Failed > 0 {
			r.t.Errorf("a message was blamed: %+v", g)
		}
	})
}

func TestWaitingForAStoppedDownstreamIsNoHang(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) {
		run := r.scenario(piping(moodyGear("main", kind, "timeout: 1s")))
		end := run.startFlooded()
		r.awaitReady("print")
		r.command("stop", "print").run(0)
		before := r.awaitSteady("main", 0)
		after := r.awaitSteady("main", 3*time.Second)
		if after.Restarts != before.Restarts || !after.Healthy || after.Detail != "waiting on gear print" {
			r.t.Errorf("it was %+v, and is %+v", before, after)
		}
		r.command("start", "print").run(0)
		fed := end()
		run.wait(0).wantStdout(fed)
	})
}

func TestHungGoWorkersStacksAreInItsStatus(t *testing.T) {
	where := map[string]string{"bento": "sleep", "worker": "e2e.obey", "plugin": "e2e.obey"}
	sideBySide(t, namesOf(where), func(r *rig, kind string) {
		run := r.scenario(piping(moodyGear("main", kind, "timeout: 1s, attempts: 1000")))
		run.startOpen("hang\n")
		r.await("main", "to leave its stacks", func(g supervisor.GearStatus) bool {
			return len(g.Deaths) > 0 && strings.Contains(g.Deaths[len(g.Deaths)-1].Stacks, where[kind])
		})
		r.command("stop", "main").run(0)
		var status struct {
			Gears []struct{ Deaths []struct{ Stacks string } }
		}
		must(r.t, json.Unmarshal([]byte(r.command("status", "main", "--json").run(0).stdout.String()), &status))
		wantContains(r.t, "the stacks", fmt.Sprint(status), "goroutine 1", where[kind])
		if strings.Contains(run.stderr.String(), "goroutine 1") {
			r.t.Error("the stacks are in the log")
		}
	})
}

func TestHangOnABentoGearsOwnInputIsBlamedOnItsMessage(t *testing.T) {
	threads := map[string]string{"one thread": "pipeline: {", "four threads": "pipeline: {threads: 4, "}
	sideBySide(t, namesOf(threads), func(r *rig, name string) {
		address := freeAddress(r.t)
		config := fmt.Sprintf("input: {socket_server: {network: tcp, address: %q}}, ", address) + strings.Replace(moodyPipeline, "pipeline: {", threads[name], 1)
		run := r.scenario(wired(bentoGear("main", config, "supervise: {timeout: 1s, attempts: 2}")+stdoutSink, "main.out > print.in")).start()
		say := func(text string) {
			eventually(r.t, "the gear to listen", func() bool {
				conn, err := net.Dial("tcp", address)
				if err == nil {
					r.t.Cleanup(func() { _ = conn.Close() })
					send(r.t, conn, text)
				}
				return err == nil
			})
		}
		say("1\nhang\n2\n3\n")
		run.awaitStdout("1\n2\n3\n")
		say("4\n")
		run.awaitStdout("4\n")
		run.signal(syscall.SIGTERM).wait(0).wantStdout(numbers(1, 4))
		letters := r.letters()
		wantLetters(r.t, letters, "main", "hang")
		wantText(r.t, "its kind", letters[0].Kind, "hung")
	})
}

func TestHangOnAnAwaitedRequestFailsOnlyItsCaller(t *testing.T) {
	r := newRig(t)
	address := freeAddress(t)
	config := fmt.Sprintf("input: {http_server: {address: %q, path: /, timeout: 1h}}, output: {sync_response: {}}, ", address) + moodyPipeline
	r.scenario("gears:\n" + bentoGear("main", config, "supervise: {timeout: 1s}")).start()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	answers := func(body string) bool {
		response, err := client.Post("http://"+address, "text/plain", strings.NewReader(body))
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return readAll(t, response.Body) == body
	}
	eventually(t, "an answer", func() bool { return answers("1") })
	if answers("hang") {
		t.Error("the request that hung was answered")
	}
	eventually(t, "an answer from the next worker", func() bool { return answers("2") })
	if g := r.gear("main"); g.Restarts != 1 || g.Failed+uint64(g.Queued) > 0 {
		t.Errorf("the request was kept: %+v", g)
	}
}
