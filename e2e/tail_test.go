package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

const (
	tailInput = "{file_tail: {path: app.log, poll_interval: 5ms}}"
	endInput  = "{file_tail: {path: app.log, poll_interval: 5ms, start_position: end}}"
)

func tailing(input string, keys ...string) string {
	return wired(bentoGear("source", "input: "+input, keys...)+fileSink("out"), "source.out > out.in")
}

func (r *rig) awaitLine(line string) {
	r.t.Helper()
	eventually(r.t, "the line "+line, func() bool { return strings.Contains("\n"+r.read("out.txt"), "\n"+line+"\n") })
}

func (r *rig) awaitCheckpoint() {
	r.t.Helper()
	eventually(r.t, "a checkpoint", func() bool {
		_, err := os.Stat(filepath.Join(r.state, "gearbox.resume", "record"))
		return err == nil
	})
}

// rotate does as logrotate would, with or without copytruncate.
func (r *rig) rotate(byCopying bool) {
	for n := 40; n > 0; n-- {
		if err := os.Rename(r.path(fmt.Sprint("app.log.", n)), r.path(fmt.Sprint("app.log.", n+1))); !errors.Is(err, fs.ErrNotExist) {
			must(r.t, err)
		}
	}
	if byCopying {
		r.write("app.log.1", r.read("app.log"))
	} else {
		must(r.t, os.Rename(r.path("app.log"), r.path("app.log.1")))
	}
	r.write("app.log", "")
}

func TestTailLosesNothingThroughKillsAndRotations(t *testing.T) {
	t.Parallel()
	const total, step = 100_000, 4000
	for name, c := range map[string]struct{ byCopying, killsRun bool }{
		"rename, worker": {false, false}, "copy, worker": {true, false}, "rename, both": {false, true}, "copy, both": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			scenario := tailing(tailInput)
			run := r.scenario(scenario).start()
			r.awaitCheckpoint()
			for turn := range total / step {
				text := numbers(turn*step+1, (turn+1)*step)
				cut := len(text)/2 + 2
				r.appendTo("app.log", text[:cut])
				killsRun := c.killsRun && turn%6 == 4
				if turn%6 == 1 || killsRun {
					r.awaitLine(strconv.Itoa(turn*step + 1))
				}
				if killsRun {
					run.signal(syscall.SIGKILL).wait(-1)
				} else if turn%6 == 1 {
					r.kill("source")
				}
				r.appendTo("app.log", text[cut:])
				if turn%3 != 2 {
					r.rotate(c.byCopying)
				}
				if killsRun {
					run = r.scenario(scenario).start()
				}
			}
			r.appendTo("app.log", "last\n")
			r.awaitLine("last")
			run.signal(syscall.SIGTERM).wait(0)
			if !c.killsRun {
				wantText(t, "the output", r.read("out.txt"), numbers(1, total)+"last\n")
			}
			var firsts strings.Builder
			seen := map[string]bool{}
			for line := range strings.Lines(r.read("out.txt")) {
				if !seen[line] {
					firsts.WriteString(line)
				}
				seen[line] = true
			}
			wantText(t, "the output without repeats", firsts.String(), numbers(1, total)+"last\n")
		})
	}
}

func TestTailGoesOnExactlyAfterADrain(t *testing.T) {
	t.Parallel()
	for name, input := range map[string]string{
		"alone":          endInput,
		"beside another": "{broker: {inputs: [" + endInput + ", {generate: {mapping: root = deleted(), interval: 1h}}]}}",
		"as a member":    "{dynamic: {inputs: {log: " + endInput + "}}}",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("app.log", "old\n")
			run, _ := r.serveDynamic(tailing(input))
			r.awaitReady("source", "out")
			r.awaitCheckpoint()
			run.signal(syscall.SIGTERM).wait(0)
			for n := 1; n <= 3; n += 2 {
				r.appendTo("app.log", numbers(n, n))
				r.rotate(false)
				r.appendTo("app.log", numbers(n+1, n+1))
				run, _ = r.serveDynamic(tailing(input))
				r.awaitLine(strconv.Itoa(n + 1))
				run.signal(syscall.SIGTERM).wait(0).wantStderr("resuming", "app.log")
			}
			wantText(t, "the output", r.read("out.txt"), numbers(1, 4))
		})
	}
}

func TestTailStoresNoPlaceBeforeAllUpToItIsSettled(t *testing.T) {
	r := newRig(t)
	scenario := throughTurnstile(bentoGear("source", "input: "+tailInput), bentoGear("print", "output: {file: {path: out.txt}}"))
	r.write("app.log", numbers(1, 5))
	run := r.scenario(scenario).start()
	r.await("source", "to hand all over", func(g supervisor.GearStatus) bool { return g.Out == 5 })
	r.awaitCheckpoint()
	run.signal(syscall.SIGKILL).wait(-1)
	r.write("open", "")
	run = r.scenario(scenario).start()
	r.awaitLine("5")
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "the output", r.read("out.txt"), numbers(1, 5))
}

func TestTailGoesOnThroughAReloadAndAfreshWhenAsked(t *testing.T) {
	r := newRig(t)
	r.write("app.log", "a\n")
	run := r.scenario(tailing(tailInput)).start()
	r.awaitLine("a")
	r.reloadTo(tailing(tailInput+", pipeline: {processors: [mapping: root = content().uppercase()]}"), 0)
	r.appendTo("app.log", "b\n")
	r.awaitLine("B")
	run.signal(syscall.SIGTERM).wait(0)
	run = r.scenario(tailing(tailInput), "--from-start").start()
	r.awaitLine("b")
	run.signal(syscall.SIGTERM).wait(0)
	wantText(t, "the output", r.read("out.txt"), "a\nB\na\nb\n")
}

func TestTailDeadLettersHalfALineAndTellsOfALongOne(t *testing.T) {
	r := newRig(t)
	r.write("app.log", "1\n"+strings.Repeat("x", 5000)+"\n2\nfir")
	run := r.scenario(tailing(tailInput), "--max-message", "4KiB").start()
	r.awaitLine("2")
	r.rotate(true)
	r.appendTo("app.log", "st\n3\n")
	r.awaitLine("3")
	run.signal(syscall.SIGTERM).wait(3).wantStderr("longer than the limit", "half a line")
	wantText(t, "the output", r.read("out.txt"), numbers(1, 3))
	wantLetters(t, r.letters(), "source", "fir", "st")
}

func TestTailIsNotReadyWhileItCannotRead(t *testing.T) {
	r := newRig(t)
	run := r.scenario(tailing(tailInput)).start()
	run.awaitStderr("waiting for it")
	r.await("source", "to be ready", func(g supervisor.GearStatus) bool { return g.Ready })
	must(t, os.Mkdir(r.path("app.log"), 0o700))
	r.await("source", "not to be ready", func(g supervisor.GearStatus) bool { return !g.Ready })
	must(t, os.Remove(r.path("app.log")))
	r.write("app.log", "1\n")
	r.awaitLine("1")
	r.await("source", "to be ready again", func(g supervisor.GearStatus) bool { return g.Ready })
	run.signal(syscall.SIGTERM).wait(0).wantStderr("not a regular file")
}

func TestTailIsReadByTheWorkerBesideAnEngineBinary(t *testing.T) {
	r := newRig(t)
	binary := os.Getenv("GEARBOX_TEST_ENGINE")
	if binary == "" {
		t.Skip("this test needs GEARBOX_TEST_ENGINE")
	}
	scenario := tailing(tailInput+", pipeline: {processors: [mapping: root = content().uppercase()]}", "supervise: {engine: "+binary+"}")
	for _, line := range []string{"a", "b"} {
		r.appendTo("app.log", line+"\n")
		run := r.scenario(scenario).start()
		r.awaitLine(strings.ToUpper(line))
		run.signal(syscall.SIGTERM).wait(0)
	}
	wantText(t, "the output", r.read("out.txt"), "A\nB\n")
}

func TestTailsThatAreRefused(t *testing.T) {
	r := newRig(t)
	const resource = ", input_resources: [{label: log, file_tail: {path: app.log}}]"
	for input, want := range map[string]string{
		"{read_until: {idle_timeout: 1s, input: " + tailInput + "}}":          "use a file input",
		"{read_until: {idle_timeout: 1s, input: {resource: log}}}" + resource: "cannot keep its place",
		"{broker: {inputs: [{resource: log}, {resource: log}]}}" + resource:   "cannot keep its place",
		"{file_tail: {path: .}}":                               "not a regular file",
		"{file_tail: {path: /dev/stdin}}":                      "use a stdin input",
		"{file_tail: {path: app.log, poll_interval: 0s}}":      "poll_interval",
		"{file_tail: {path: app.log, start_position: middle}}": "middle",
		"{file_tail: {paths: [app.log]}}":                      "path",
	} {
		r.command("check", r.write("scenario.yaml", tailing(input))).run(1).wantStderr(want)
	}
}

func TestStoredTailsStillResume(t *testing.T) {
	eachStoredState(t, "tail-", func(r *rig) {
		r.write("app.log", numbers(1, 1000))
		run := r.scenario(tailing(tailInput)).start()
		r.awaitLine("1000")
		run.signal(syscall.SIGTERM).wait(0)
	}, func(r *rig) {
		r.write("app.log", numbers(1, 1002))
		run := r.scenario(tailing(tailInput)).start()
		r.awaitLine("1002")
		run.signal(syscall.SIGTERM).wait(0).wantStderr("after byte 3893")
		wantText(r.t, "the output", r.read("out.txt"), numbers(1001, 1002))
	})
}
