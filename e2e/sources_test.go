package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// lineInputs are the inputs that must treat lines alike.
var lineInputs = map[string]string{
	"stdin":          "input: {stdin: {}}",
	"file":           "input: {file: {paths: [input.txt]}}",
	"file in broker": "input: {broker: {inputs: [{file: {paths: [input.txt]}}]}}",
}

// forEachLineInput gives each subtest a way to prepare a run of some text through a mapping to stdout.
func forEachLineInput(t *testing.T, test func(r *rig, prepare func(text, mapping string, flags ...string) *process)) {
	t.Parallel()
	for name, input := range lineInputs {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(r, func(text, mapping string, flags ...string) *process {
				r.write("input.txt", text)
				return r.scenario(wired(bentoGear("source", input)+mappingGear("map", mapping)+stdoutSink,
					"source.out > map.in", "map.out > print.in"), flags...).feed(text)
			})
		})
	}
}

func TestMebibyteLinePasses(t *testing.T) {
	forEachLineInput(t, func(_ *rig, prepare func(string, string, ...string) *process) {
		text := "before\n" + strings.Repeat("x", 1<<20) + "\nafter\n"
		prepare(text, "root = content().uppercase()").run(0).wantStdout(strings.ToUpper(text))
	})
}

func TestUntidyFileReadsLikeACleanOne(t *testing.T) {
	forEachLineInput(t, func(r *rig, prepare func(string, string, ...string) *process) {
		const untidy = "\ufeff{\"n\":1}\r\n\r\n{\"n\":2}\r\n\n \t\r\n{\"n\":3}"
		prepare(untidy, "root = this.n").run(0).wantStdout("1\n2\n3\n")
		wantLetters(r.t, r.letters(), "")
		// Where a blank line can be processed, it is a message like any other.
		prepare(untidy, "root = content()").run(0).wantStdout("{\"n\":1}\n\n{\"n\":2}\n\n \t\n{\"n\":3}\n")
	})
}

func TestLineOverTheLimitIsNamedAndTheRestIsRead(t *testing.T) {
	forEachLineInput(t, func(_ *rig, prepare func(string, string, ...string) *process) {
		atLimit := strings.Repeat("x", 4096) + "\n"
		prepare(atLimit+"y"+atLimit+"after\n", "root = content()", "--max-message", "4KiB").
			run(3).wantStdout(atLimit+"after\n").wantStderr("line 2", "--max-message")
	})
}

func TestEmptyInputEndsTheRun(t *testing.T) {
	forEachLineInput(t, func(_ *rig, prepare func(string, string, ...string) *process) {
		prepare("", "root = this").run(0).wantStdout("")
	})
}

func TestClosedStdoutEndsTheRunQuietly(t *testing.T) {
	r := newRig(t)
	run := r.scenario(`input: {generate: {interval: "", mapping: 'root = counter()'}}`, "--log-level", "warn")
	pipe := run.takeStdout()
	run.start()
	first := make([]byte, 2)
	_, err := pipe.Read(first)
	must(t, err)
	must(t, pipe.Close())
	wantText(t, "stdout", string(first), "1\n")
	wantText(t, "stderr", run.wait(0).stderr.String(), "")
	wantLetters(t, r.letters(), "")
}

func TestUnreadableFileIsNamedAndTheOthersAreRead(t *testing.T) {
	for name, c := range map[string]struct {
		scanner, good, want string
		spoil               func(r *rig)
	}{
		"directory": {"lines: {}", "1\n", "1\n", func(r *rig) { must(r.t, os.Mkdir(r.path("b.txt"), 0o700)) }},
		"dead link": {"lines: {}", "1\n", "1\n", func(r *rig) { must(r.t, os.Symlink("nowhere", r.path("b.txt"))) }},
		"bad csv":   {"csv: {}", "n\n1\n", `{"n":"1"}` + "\n", func(r *rig) { r.write("b.txt", "n\n\"open\n") }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.txt", c.good)
			c.spoil(r)
			r.write("c.txt", c.good)
			r.scenario(`input: {file: {paths: ["*.txt"], scanner: {` + c.scanner + `}}}`).run(3).wantStdout(c.want + c.want).wantStderr("b.txt")
		})
	}
}

const csvOnStdin = `input: {stdin: {scanner: {csv: {}}}}`

func TestOtherScannerOnStdinReadsLikeAFile(t *testing.T) {
	r := newRig(t)
	r.scenario(csvOnStdin).run(0).wantStdout("")
	r.scenario(csvOnStdin).feed("a,b\n1,2\n3\n").run(3).wantStdout(`{"a":"1","b":"2"}`+"\n").wantStderr("stdin", "line 3")
}

func TestOtherScannerOnAnIdleStdinDrains(t *testing.T) {
	r := newRig(t)
	run := r.scenario(csvOnStdin, "--drain-timeout", "1h")
	run.openStdin()
	run.start()
	r.awaitReady("main")
	run.signal(os.Interrupt).wait(0)
}

func TestCrashWithOtherScannerOnStdinEndsTheRun(t *testing.T) {
	r := newRig(t)
	run := r.scenario(csvOnStdin)
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "id\n1\n")
	run.awaitStdout(`{"id":"1"}`)
	r.killWorker("main")
	run.wait(1).wantStderr("stdin", "hint: ")
}

// heldFile starts a run of input.txt to stdout and returns with most of the file unread.
func heldFile(r *rig, fields, mapping string) (*process, *throttle) {
	r.t.Helper()
	run := r.scenario(wired(bentoGear("source", "input: {file: {paths: [input.txt], "+fields+"}}")+mappingGear("map", mapping)+stdoutSink,
		"source.out > map.in", "map.out > print.in"))
	stdout := throttled(run)
	run.start()
	stdout.read(1)
	return run, stdout
}

// heldLines of wide lines are more than all the buffers between a source and stdout hold.
const heldLines = 60_000

var padding = strings.Repeat(" ", 1000)

func wide(lines string) string { return strings.ReplaceAll(lines, "\n", padding+"\n") }

// unfinished fails the test unless the source is still short of the end of its file.
func unfinished(r *rig) {
	r.t.Helper()
	if source := r.await("source", "to be ready", isReady); source.Out >= heldLines {
		r.t.Fatalf("the source has read all of its file: %+v", source)
	}
}

func TestCSVFileResumesAfterAKill(t *testing.T) {
	r := newRig(t)
	var file, want strings.Builder
	file.WriteString("id,note\n")
	for id := range heldLines {
		fmt.Fprintf(&file, "%d,\"two\nlines%s\"\n", id, padding)
		fmt.Fprintf(&want, "%d two lines%s\n", id, padding)
	}
	r.write("input.txt", file.String())
	run, stdout := heldFile(r, "scanner: {csv: {}}", `root = this.id + " " + this.note.replace_all("\n", " ")`)
	for range 3 {
		stdout.read(1000)
		unfinished(r)
		r.kill("source")
	}
	wantText(t, "stdout", stdout.all(), want.String())
	run.wait(0)
}

func TestFileThatGrewResumesAfterAKill(t *testing.T) {
	r := newRig(t)
	r.write("input.txt", wide(numbers(1, heldLines)))
	run, stdout := heldFile(r, "", "root = content()")
	unfinished(r)
	file, err := os.OpenFile(r.path("input.txt"), os.O_APPEND|os.O_WRONLY, 0)
	must(t, err)
	send(t, file, "more\n")
	must(t, file.Close())
	r.kill("source")
	wantText(t, "stdout", stdout.all(), wide(numbers(1, heldLines))+"more\n")
	run.wait(0)
}

func TestReplacedFileStartsOverAfterAKill(t *testing.T) {
	r := newRig(t)
	old := wide(numbers(1, heldLines))
	replacement := strings.ReplaceAll(old, " ", ".") // Its size gives nothing away.
	r.write("input.txt", old)
	run, stdout := heldFile(r, "", "root = content()")
	unfinished(r)
	must(t, os.Rename(r.path(r.write("new.txt", replacement)), r.path("input.txt")))
	r.kill("source")

	start, whole := strings.CutSuffix(stdout.all(), replacement)
	if !whole || !strings.HasPrefix(old, start) {
		t.Error("stdout is not the start of the old file and then all of the new one")
	}
	run.wait(0).wantStderr("input.txt", "starting it over")
}

func TestDeleteOnFinishWaitsUntilAllIsSettled(t *testing.T) {
	r := newRig(t)
	const lines = 200 // The source hands them all over, and stdout cannot take them all.
	r.write("input.txt", wide(numbers(1, lines)))
	run, stdout := heldFile(r, "delete_on_finish: true", "root = content()")
	eventually(t, "the end of the file", func() bool { return r.gear("source").Out == lines })
	r.kill("source")
	r.awaitReady("source")
	if r.read("input.txt") == "" {
		t.Error("the file was deleted before its lines were written")
	}
	wantText(t, "stdout", stdout.all(), wide(numbers(1, lines)))
	run.wait(0)
	if r.read("input.txt") != "" {
		t.Error("the file is still there")
	}
}

func TestDeleteOnFinishKeepsAFileWithASkippedLine(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", "1\n"+strings.Repeat("x", 5000)+"\n")
	r.write("b.txt", "2\n")
	r.scenario(`input: {file: {paths: ["*.txt"], delete_on_finish: true}}`, "--max-message", "4KiB").run(3).wantStdout("1\n2\n")
	if r.read("a.txt") == "" || r.read("b.txt") != "" {
		t.Error("want a.txt kept and b.txt deleted")
	}
}

func TestOtherSourceSaysThatItStartsOver(t *testing.T) {
	r := newRig(t)
	run := r.scenario(`input: {subprocess: {name: sh, args: [-c, 'echo 1; exec sleep 600']}}`).start()
	run.awaitStdout("1\n")
	r.kill("main")
	run.awaitStdout("1\n1\n")
	run.signal(os.Interrupt).wait(0).wantStderr("starts over")
}
