package e2e

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/supervisor"
)

// turnstile passes lines on, and takes one byte from the file "tickets" for each. It needs none once a file named "open" exists.
var turnstile = program("turnstile", func() {
	passed := int64(0)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); passed++ {
		for {
			tickets, err := os.Stat("tickets")
			if _, closed := os.Stat("open"); closed == nil || (err == nil && tickets.Size() > passed) {
				break
			}
			time.Sleep(2 * time.Millisecond)
		}
		fmt.Println(lines.Text())
	}
})

var turnstileGear = fmt.Sprintf("- {name: turnstile, type: exec, config: {name: %s}, supervise: {timeout: 5m}}\n", turnstile)

func throughTurnstile(source, sink string) string {
	return wired(source+turnstileGear+sink, "source.out > turnstile.in", "turnstile.out > print.in")
}

func slowJob(input string) string {
	return throughTurnstile(bentoGear("source", "input: {"+input+"}"), stdoutSink)
}

var (
	fileSource = bentoGear("source", `input: {file: {paths: ["*.txt"]}}`)
	// fileJob writes to a file that its own pattern matches.
	fileJob = throughTurnstile(fileSource, bentoGear("print", "output: {file: {path: out.txt}}"))
)

// manyLines are more than the queues in front of a turnstile hold.
const manyLines = 20_000

// stopHeld sends SIGTERM to a run once its turnstile has lines waiting.
func stopHeld(r *rig, run *process) *process {
	r.t.Helper()
	r.await("turnstile", "to have lines waiting", func(g supervisor.GearStatus) bool { return g.InFlight > 0 && g.InFlight+g.Queued > 3 })
	return run.signal(syscall.SIGTERM)
}

// drainHeld is stopHeld for a drain that ends in time. It leaves the turnstile open.
func drainHeld(r *rig, run *process) *process {
	r.t.Helper()
	stopHeld(r, run)
	eventually(r.t, "the drain", r.isDraining)
	r.write("open", "")
	return run
}

func (r *rig) isDraining() bool {
	status, err := control.NewClient(r.state).Status(r.t.Context())
	return err == nil && status.Draining
}

func (r *rig) appendTo(name, text string) {
	r.t.Helper()
	file := r.openToAppend(name)
	send(r.t, file, text)
	must(r.t, file.Close())
}

func (r *rig) openToAppend(name string) *os.File {
	file, err := os.OpenFile(r.path(name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	must(r.t, err)
	return file
}

// appendingTo redirects stdout as >> does.
func (r *rig) appendingTo(name string, p *process) *process {
	file := r.openToAppend(name)
	p.cmd.Stdout, p.childEnds = file, append(p.childEnds, file)
	return p
}

func (r *rig) wantNothingToResume() {
	r.t.Helper()
	if _, err := os.Stat(filepath.Join(r.state, "gearbox.resume")); err == nil || stateFormat(r) != "2\n" {
		r.t.Error("the state directory still has something to resume")
	}
}

func TestDrainedJobSaysWhereItStandsAndGoesOnThere(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", numbers(1, manyLines))
	first := drainHeld(r, r.scenario(fileJob).start()).wait(5)
	place := fmt.Sprintf(`after record %d of \"a.txt\"`, strings.Count(r.read("out.txt"), "\n"))
	first.wantStderr(place, "--from-start")

	second := r.scenario(fileJob).run(0)
	firstWords, _, _ := strings.Cut(second.stderr.String(), "\n")
	wantContains(t, "the first line of the log", firstWords, "resuming", place, "--from-start")
	wantText(t, "the output", r.read("out.txt"), numbers(1, manyLines))
	r.wantNothingToResume()

	must(t, os.Remove(r.path("out.txt")))
	r.scenario(fileJob).run(0)
	wantText(t, "the output of a finished job's next run", r.read("out.txt"), numbers(1, manyLines))
}

func TestJobThatHasReadAllIsFinishedByADrain(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", numbers(1, 5))
	run := r.scenario(throughTurnstile(fileSource, stdoutSink)).start()
	r.await("source", "to hand all over", func(g supervisor.GearStatus) bool { return g.Out == 5 })
	drainHeld(r, run).wait(0).wantStdout(numbers(1, 5))
	r.wantNothingToResume()
}

func TestJobIsExactEvenAtTheDrainsDeadline(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", numbers(1, manyLines))
	for range 2 {
		stopHeld(r, r.scenario(fileJob, "--drain-timeout", "1ms").start()).wait(5).wantStderr("stored")
		wantText(t, "the format", stateFormat(r), "3\n")
	}
	r.write("open", "")
	r.scenario(fileJob).run(0)
	wantText(t, "the output", r.read("out.txt"), numbers(1, manyLines))
	r.wantNothingToResume()
}

func TestKilledJobCutsItsTornLineAndLosesNothing(t *testing.T) {
	t.Parallel()
	for name, job := range map[string]string{"file": fileJob, "stdout": throughTurnstile(fileSource, stdoutSink)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			out := map[string]string{"file": "out.txt", "stdout": "stdout"}[name]
			r.write("a.txt", numbers(1, manyLines))
			r.write("tickets", strings.Repeat(".", 5000))
			run := r.appendingTo("stdout", r.scenario(job)).start()
			eventually(t, "a checkpoint", func() bool {
				record, _ := os.Stat(filepath.Join(r.state, "gearbox.resume", "record"))
				return record != nil
			})
			run.signal(syscall.SIGKILL).wait(-1)
			r.appendTo(out, "torn")
			r.write("open", "")
			r.appendingTo("stdout", r.scenario(job)).run(0).wantStderr("resuming")
			lines := strings.Fields(r.read(out))
			again := 1
			for again < len(lines) && lines[again] == strconv.Itoa(again+1) {
				again++
			}
			from := manyLines + 1 - (len(lines) - again)
			wantText(t, "the output", r.read(out), numbers(1, again)+numbers(from, manyLines))
			if from == 1 || from > again+1 {
				t.Errorf("after line %d, it went on at %d", again, from)
			}
		})
	}
}

func TestLineIsNotGluedToAnothersTornLine(t *testing.T) {
	r := newRig(t)
	for name, p := range map[string]*process{"run": r.scenario(parser), "pipe": r.command("pipe", "--mapping", "root = this")} {
		r.write(name, "whole\nhal")
		r.appendingTo(name, p).feed("1\n").run(0)
		wantText(t, name, r.read(name), "whole\nhal\n1\n")
	}
}

func TestJobIsRefusedWhereResumingWouldSurprise(t *testing.T) {
	r := newRig(t)
	job := wired(fileSource+turnstileGear+stdoutSink+bentoGear("copy", "output: {file: {path: 'out/${! 1 }'}}"),
		"source.out > turnstile.in", "turnstile.out > print.in", "turnstile.out > copy.in")
	r.write("a.txt", numbers(1, manyLines))
	drainHeld(r, r.appendingTo("stdout", r.scenario(job)).start()).wait(5)
	written := r.read("stdout")

	r.appendingTo("stdout", r.scenario(job, "-s", "gears.turnstile.config.args=[x]")).run(1).wantStderr("scenario has changed", "--from-start")
	r.appendingTo("new", r.scenario(job)).run(1).wantStderr("stdout", "another file", ">>", "--from-start")
	must(t, os.Rename(r.path("out/1"), r.path("moved")))
	r.appendingTo("stdout", r.scenario(job)).run(1).wantStderr("out/1", "shorter", "--from-start")
	wantText(t, "stdout after the refusals", r.read("stdout"), written)

	r.scenario(job, "--from-start").run(0).wantStdout(numbers(1, manyLines))
	r.wantNothingToResume()
}

func TestJobIsRefusedWhileItsFilesAreNotThere(t *testing.T) {
	t.Parallel()
	for name, input := range map[string]string{
		"a glob":   `file: {paths: ["*.txt"]}`,
		"a path":   "file: {paths: [a.txt]}",
		"deleting": `file: {paths: ["*.txt"], delete_on_finish: true}`,
		"a broker": `broker: {inputs: [{file: {paths: ["*.txt"]}}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			r, job := newRig(t), slowJob(input)
			r.write("a.txt", numbers(1, manyLines))
			first := drainHeld(r, r.scenario(job).start()).wait(5)

			elsewhere := r.command("run", r.path("scenario.yaml"), "--state", r.state, "--http", "off")
			elsewhere.cmd.Dir = t.TempDir()
			elsewhere.run(1).wantStdout("").wantStderr(`"a.txt"`, "run it from that directory", "--from-start")
			must(t, os.Rename(r.path("a.txt"), r.path("away")))
			r.scenario(job).run(1).wantStdout("").wantStderr(`"a.txt" is gone`, "put it back", "--from-start")
			must(t, os.Rename(r.path("away"), r.path("a.txt")))
			wantText(t, "the output", first.stdout.String()+r.scenario(job).run(0).stdout.String(), numbers(1, manyLines))
		})
	}
}

func TestFileThatIsGoneUnreadCountsAsPassedOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		more, gone string
		stopped    int
	}{
		"half read, of a service": {stdinSource, "a.txt", 0},
		"not begun, of a job":     {"", "b.txt", 5},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			wires := []string{"files.out > turnstile.in", "turnstile.out > print.in"}
			if c.more != "" {
				wires = append(wires, "source.out > print.in")
			}
			text := wired(c.more+bentoGear("files", `input: {file: {paths: ["*.txt"]}}`)+turnstileGear+stdoutSink, wires...)
			r.write("a.txt", numbers(1, manyLines))
			r.write("b.txt", "last\n")
			drainHeld(r, r.scenario(text).start()).wait(c.stopped)
			must(t, os.Remove(r.path(c.gone)))
			r.scenario(text).run(3).wantStderr(c.gone, "is gone", "passed over")
			r.scenario(text).run(0)
		})
	}
}

func TestLettersOfAFinishedJobCanBeReplayedAlone(t *testing.T) {
	t.Parallel()
	for _, lane := range []string{"hot", "guaranteed"} {
		t.Run(lane, func(t *testing.T) {
			r := newRig(t)
			r.write("a.txt", "1\nbad\n3\n")
			job := func(mapping string) string {
				source := bentoGear("source", "input: {file: {paths: [a.txt]}}, pipeline: {processors: [{mapping: '"+mapping+"'}]}")
				return "gears:\n" + source + stdoutSink + "wires: [{from: source.out, to: print.in, lane: " + lane + "}]\n"
			}
			mended := job("root = content()")
			r.scenario(job("root = this")).run(3).wantStdout("1\n3\n")
			r.scenario(mended, "--replay-only").run(1).wantStderr("no dead letter is queued", "dlq replay")
			r.command("dlq", "replay").run(0).wantStderr("reads its files again", "--replay-only")
			r.scenario(job("root = this"), "--replay-only").run(3).wantStdout("")
			r.command("dlq", "replay").run(0).wantStderr("--replay-only")
			r.scenario(mended, "--replay-only").run(0).wantStdout("bad\n")
			r.scenario(mended).run(0).wantStdout("1\nbad\n3\n")
		})
	}
}

func TestJobWhoseLettersWereReplayedHasNotFailed(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", "bad\n"+numbers(1, manyLines))
	mapping := `{mapping: 'root = if file(path: "mode", no_cache: true).string() == "strict" { this } else { content() }'}`
	job := throughTurnstile(bentoGear("source", "input: {file: {paths: [a.txt]}}, pipeline: {processors: ["+mapping+"]}"), stdoutSink)
	r.write("mode", "strict")
	drainHeld(r, r.scenario(job).start()).wait(5)
	r.write("mode", "mended")
	wantText(t, "the warning", r.command("dlq", "replay").run(0).stderr.String(), "")
	r.scenario(job, "--replay-only").run(1).wantStderr("finished job", "leave it out")
	wantContains(t, "the output", r.scenario(job).run(0).stdout.String(), "bad\n")
}

func TestReloadedJobResumesUnderItsNewScenario(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", numbers(1, manyLines))
	reloaded := strings.Replace(fileJob, `["*.txt"]}}`, `["*.txt"]}}, pipeline: {processors: [{noop: {}}]}`, 1)
	run := r.scenario(fileJob).start()
	r.await("turnstile", "to hold lines", func(g supervisor.GearStatus) bool { return g.InFlight > 0 })
	r.reloadTo(reloaded, 0)
	drainHeld(r, run).wait(5)
	r.scenario(fileJob).run(1).wantStderr("scenario has changed")
	r.scenario(reloaded).run(0)
	wantText(t, "the output", r.read("out.txt"), numbers(1, manyLines))
}

func TestInterruptionOutranksFailuresAndTheLastRunReportsThem(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", "bad\n"+numbers(1, manyLines))
	job := throughTurnstile(bentoGear("source", "input: {file: {paths: [a.txt]}}, pipeline: {processors: [{mapping: root = this}]}"), stdoutSink)
	drainHeld(r, r.scenario(job).start()).wait(5)
	r.scenario(job).run(3).wantStderr("earlier")
	wantLetters(t, r.letters(), "source", "bad")
}

func TestJobThatCannotResumeSaysThatItStartsOver(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", numbers(1, manyLines))
	job := slowJob("read_until: {check: 'false', input: {file: {paths: [a.txt]}}}")
	run := r.scenario(job).start()
	r.await("turnstile", "to hold a line", func(g supervisor.GearStatus) bool { return g.InFlight > 0 })
	run.signal(syscall.SIGTERM).awaitStderr("draining")
	r.write("open", "")
	run.wait(5).wantStderr("starts over")
	r.wantNothingToResume()
}

func TestJobIsNotFinishedWhileAGuaranteedWireHasItsLines(t *testing.T) {
	r := newRig(t)
	const lines = 3000
	r.write("a.txt", numbers(1, lines))
	job := wired(fileSource+turnstileGear+stdoutSink, guaranteed("source.out > turnstile.in"), "turnstile.out > print.in")
	run := r.scenario(job).start()
	r.await("source", "to finish", func(g supervisor.GearStatus) bool { return g.State == supervisor.Finished })
	first := drainHeld(r, run).wait(5).stdout.String()
	wantText(t, "stdout", first+r.scenario(job).run(0).stdout.String(), numbers(1, lines))
}

func TestJobWhoseReaderHasSeenEnoughStartsAfresh(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", numbers(1, manyLines))
	r.write("tickets", strings.Repeat(".", 5000))
	run := r.scenario(throughTurnstile(fileSource, stdoutSink))
	stdout := run.takeStdout()
	run.start()
	eventually(t, "a checkpoint", func() bool { _, err := os.Stat(filepath.Join(r.state, "gearbox.resume", "record")); return err == nil })
	must(t, stdout.Close())
	r.write("open", "")
	run.wait(0)
	r.wantNothingToResume()
}

func TestResumedJobDeletesEachFileOnceItIsSettled(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", "1\n")
	r.write("b.txt", numbers(2, manyLines))
	r.write("tickets", ".")
	job := slowJob("file: {paths: [a.txt, b.txt], delete_on_finish: true}")
	run := r.scenario(job, "--drain-timeout", "1ms").start()
	run.awaitStdout("1\n")
	stopHeld(r, run).wait(5)
	if r.read("a.txt") != "" || r.read("b.txt") == "" {
		t.Fatal("want a.txt deleted and b.txt kept")
	}
	r.write("open", "")
	r.scenario(job).run(0).wantStdout(numbers(2, manyLines))
	if r.read("b.txt") != "" {
		t.Error("b.txt is still there")
	}
}

func TestServiceReadsOnlyWhatIsNewInItsFiles(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ scanner, header, mapping string }{
		"lines": {"lines: {}", "", "content()"},
		"csv":   {"csv: {}", "n\n", "this.n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			files := bentoGear("files", `input: {file: {paths: ["*.txt"], scanner: {`+c.scanner+`}}}, pipeline: {processors: [{mapping: 'root = `+c.mapping+`'}]}`)
			service := wired(stdinSource+files+stdoutSink, "source.out > print.in", "files.out > print.in")
			want := func(stdout string) { t.Helper(); r.scenario(service).run(0).wantStdout(stdout) }
			r.write("b.txt", c.header+"1\n2")
			r.write("c.txt", c.header+"3\n4")
			want("1\n2\n3\n4\n")
			want("")
			r.appendTo("b.txt", "\r\n5\n")
			r.appendTo("c.txt", "4\n6\n")
			r.write("a.txt", c.header+"7\n")
			want("7\n5\n44\n6\n")
			r.write("a.txt", c.header+"8\n")
			r.write("b.txt", c.header+"1\n")
			r.write("c.txt", r.read("c.txt"))
			service = strings.Replace(service, "root = ", "root =  ", 1) // A change refuses no service.
			want("8\n1\n")
			r.scenario(service, "--from-start").run(0).wantStdout("8\n1\n3\n44\n6\n")
		})
	}
}

// storeInput leaves the lines 1 to 5 as stored input, in the turnstile's queue.
func storeInput(r *rig, flags ...string) (service string) {
	r.t.Helper()
	service = throughTurnstile(stdinSource, stdoutSink)
	run := r.scenario(service, append(flags, "--drain-timeout", "1ms")...).feed(numbers(1, 5)).start()
	r.await("turnstile", "to have all", func(g supervisor.GearStatus) bool { return g.InFlight+g.Queued == 5 })
	run.signal(syscall.SIGTERM).wait(1).wantStderr("stored 5 messages")
	return service
}

func TestStoredInputGoesFirstAndOutlivesAKill(t *testing.T) {
	r := newRig(t)
	service := storeInput(r)
	run := r.scenario(service).start()
	r.await("turnstile", "to hold a line", func(g supervisor.GearStatus) bool { return g.InFlight > 0 })
	run.signal(syscall.SIGKILL).wait(-1)
	r.write("open", "")
	r.scenario(service).feed("6\n").run(0).wantStdout(numbers(1, 6)).wantStderr("resuming", "5 messages", "--from-start")
	r.wantNothingToResume()
}

func TestFromStartDiscardsStoredInput(t *testing.T) {
	r := newRig(t)
	service := storeInput(r, "--state-key-file", r.write("key", "a key\n"))
	r.write("open", "")
	r.scenario(service).run(1).wantStderr("encrypted", "--state-key-file", "--from-start")
	r.scenario(service, "--state-key-file", "key", "--from-start").feed("6\n").run(0).wantStdout("6\n").wantStderr("discarding 5")
	r.wantNothingToResume()
}

func TestStoredInputWhoseGearIsGoneBecomesDeadLetters(t *testing.T) {
	r := newRig(t)
	storeInput(r)
	r.scenario(parser).feed("6\n").run(3).wantStdout("6\n")
	wantLetters(t, r.letters(), "turnstile", strings.Fields(numbers(1, 5))...)
	r.wantNothingToResume()
}

func TestRunWhoseCommandCannotWorkLeavesNoSurprise(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]string{"stdin": stdinSource, "file": fileSource} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.txt", numbers(1, 20))
			through := func(command string) *process {
				gear := "- {name: work, type: exec, config: {name: " + command + "}}\n"
				return r.scenario(wired(source+gear+stdoutSink, "source.out > work.in", "work.out > print.in")).feed(numbers(1, 20))
			}
			through("'true'").run(1)
			r.wantNothingToResume()
			through("cat").run(0).wantStdout(numbers(1, 20))
		})
	}
}

func TestStoredInputOfAGuaranteedWireGoesOnOrBecomesDeadLetters(t *testing.T) {
	t.Parallel()
	for _, wire := range []string{guaranteed("source.out > print.in"), "source.out > print.in"} {
		r := (&rig{t: t}).another()
		run := r.scenario(sourceToPrint, "--nats", "nats://"+freeAddress(t), "--drain-timeout", "1ms").feed("1\n2\n").start()
		r.await("source", "to pass all on", func(g supervisor.GearStatus) bool { return g.Out == 2 })
		run.signal(syscall.SIGTERM).wait(1).wantStderr("stored 2 messages")
		next := wired(stdinSource+stdoutSink, wire)
		if next != sourceToPrint {
			r.scenario(next).run(3).wantStdout("")
			wantLetters(t, r.letters(), "source", "1", "2")
			r.command("dlq", "replay").run(0)
		}
		r.scenario(next).run(0).wantStdout("1\n2\n")
	}
}

func TestStoredInputThatIsRejectedBecomesADeadLetter(t *testing.T) {
	r := newRig(t)
	storeInput(r)
	rejects := mappingGear("turnstile", `root = if this == 3 { throw("no") }`, "supervise: {on_error: reject}")
	r.scenario(wired(stdinSource+rejects+stdoutSink, "source.out > turnstile.in", "turnstile.out > print.in")).run(3).wantStdout("1\n2\n4\n5\n")
	wantLetters(t, r.letters(), "turnstile", "3")
}

func TestOtherGearsFinishBesideOneThatCannotWork(t *testing.T) {
	r := newRig(t)
	broken := programGear("broken", "exec", "", "sh", "-c", "until [ -e out.txt ]; do sleep 0.02; done")
	buffered := bentoGear("keep", "buffer: {memory: {}}, pipeline: {processors: [{sleep: {duration: 50ms}}]}, output: {file: {path: out.txt}}")
	r.scenario(wired(stdinSource+broken+buffered, "source.out > broken.in", "source.out > keep.in")).feed(numbers(1, 8)).run(1).wantStderr("without reading")
	wantText(t, "the file", r.read("out.txt"), numbers(1, 8))
}

func TestJobThatAlsoWritesAFileIsInterruptedByAClosedStdout(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", numbers(1, 10*manyLines))
	scenario := wired(fileSource+stdoutSink+bentoGear("copy", "output: {file: {path: copy.out}}"), "source.out > print.in", "source.out > copy.in")
	run := r.scenario(scenario)
	stdout := run.takeStdout()
	run.start()
	eventually(t, "the first lines", func() bool { return r.read("copy.out") != "" })
	must(t, stdout.Close())
	run.wait(5).wantStderr("stdout is closed")
	r.scenario(scenario).run(0).wantStderr("resuming")
	if copied := r.read("copy.out"); !strings.HasSuffix(copied, numbers(10*manyLines, 10*manyLines)) || strings.Count(copied, "\n1\n") > 1 {
		t.Errorf("the copy has %d lines", strings.Count(copied, "\n"))
	}
}
