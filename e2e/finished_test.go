package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// commandPlaces are the three ways to run a plain command.
var commandPlaces = []string{"exec", "subprocess", "processor"}

// placedGear is a gear called g that runs a command in one of commandPlaces.
func placedGear(place, supervise string, command ...string) string {
	if place != "processor" {
		return commandGear("g", place, supervise, command...)
	}
	config, _ := json.Marshal(map[string]any{"name": command[0], "args": command[1:]})
	return bentoGear("g", fmt.Sprintf("pipeline: {processors: [{subprocess: %s}]}", config), "supervise: {"+supervise+"}")
}

func (r *rig) placed(place, supervise string, command ...string) *process {
	return r.scenario(wired(stdinSource+placedGear(place, supervise, command...)+stdoutSink, "source.out > g.in", "g.out > print.in"))
}

// inEachPlace runs every case in every one of commandPlaces.
func inEachPlace[T any](t *testing.T, cases map[string]T, test func(r *rig, place string, c T)) {
	t.Parallel()
	for _, place := range commandPlaces {
		t.Run(place, func(t *testing.T) { inRigs(t, cases, func(r *rig, c T) { test(r, place, c) }) })
	}
}

// pythonLoop runs a statement for each line.
func pythonLoop(statement string) []string {
	return []string{"python3", "-S", "-c", `import socket, sys, threading, time
def ask_a_server():
    ours, theirs = socket.socketpair()
    ours.settimeout(0.1)
    try: ours.recv(1)
    except TimeoutError: pass
def stray(line, work):
    if line == "bad": print("debug"); work()
    print(line)
for line in sys.stdin:
    line = line.strip()
    ` + statement}
}

func TestStrayLineShiftsNoReply(t *testing.T) {
	inEachPlace(t, map[string][]string{
		"before a sleep":         pythonLoop("stray(line, lambda: time.sleep(0.1))"),
		"before a network call":  pythonLoop("stray(line, ask_a_server)"),
		"on a thread of its own": pythonLoop("threading.Thread(target=stray, args=[line, lambda: time.sleep(0.1)]).start(); time.sleep(0.002)"),
		"before a child":         echoUnless("echo debug; sleep 0.1; echo bad"),
		"in a pipeline":          {"sh", "-c", "cat | " + echoUnless("echo debug; sleep 0.1; echo bad")[2]},
		"in the background":      echoUnless("echo debug; { sleep 0.1; echo bad; } & :"),
		"in an orphan":           echoUnless("echo debug; ({ sleep 0.1; echo bad; } &) & :"),
		"before a crash":         echoUnless("echo debug; sleep 0.1; exit 1"),
	}, func(r *rig, place string, command []string) {
		needs(r.t, command[0])
		r.placed(place, "attempts: 1, max_in_flight: "+inFlightFor(command), command...).feed("bad\n" + numbers(1, 30) + "bad\n" + numbers(31, 60)).run(3).wantStdout(numbers(1, 60))
		wantLetters(r.t, r.letters(), "g", "bad", "bad")
	})
}

// inFlightFor keeps a command that answers in the background to one request, as it would reorder more.
func inFlightFor(command []string) string {
	if script := command[len(command)-1]; strings.Contains(script, "Thread(") || strings.Contains(script, "& :") {
		return "1"
	}
	return "100"
}

func TestCommandWithAHelperInTheBackgroundWorks(t *testing.T) {
	inEachPlace(t, map[string][]string{
		"a process":             {"sh", "-c", "sleep 600 & exec cat"},
		"a thread":              pythonLoop(`line == "5" and threading.Thread(target=time.sleep, args=[600], daemon=True).start(); print(line)`),
		"a thread that idles":   pythonLoop(`line == "5" and threading.Thread(target=threading.Event().wait, daemon=True).start(); print(line)`),
		"and never a real wait": {"python3", "-S", "-c", "import os, select, time\nwhile True:\n    time.sleep(0.002)\n    if select.select([0], [], [], 0)[0] and not os.write(1, os.read(0, 9999)): break"},
	}, func(r *rig, place string, command []string) {
		needs(r.t, command[0])
		r.placed(place, "timeout: 3s", command...).feed(numbers(1, 100)).run(0).wantStdout(numbers(1, 100)).wantNoRestart()
	})
}

// eventLoop prints a stray line for the request "bad", and answers each request a little later.
const eventLoop = `import asyncio, sys
async def main():
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    queue = asyncio.Queue()
    async def answer():
        while True:
            line = await queue.get()
            if line == "bad": print("debug")
            await asyncio.sleep(0.005)
            print(line)
            queue.task_done()
    task = asyncio.create_task(answer())
    async for line in lines: queue.put_nowait(line.decode().strip())
    await queue.join()
asyncio.run(main())`

func TestShiftInAnEventLoopIsFoundAndNamedWhileTrafficFlows(t *testing.T) {
	inEachPlace(t, map[string]string{"asyncio": eventLoop}, func(r *rig, place, script string) {
		needs(r.t, "python3")
		input := numbers(1, 20) + "bad\n" + numbers(22, 600)
		run := r.placed(place, "max_in_flight: 1", "python3", "-S", "-c", script)
		end := run.startOpen(input)
		run.awaitStdout("\n600\n")
		wrong := 0
		got, want := strings.Fields(run.stdout.String()), strings.Fields(input)
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				wrong++
			}
		}
		if !strings.Contains(run.stdout.String(), "debug") { // A slow machine let us see the second line in time.
			end()
			run.wait(3)
			wantLetters(r.t, r.letters(), "g", "bad")
			return
		}
		// A reply takes 5 ms at least, so a second holds no more than 200.
		g := r.await("g", "to be unhealthy", func(g supervisor.GearStatus) bool { return !g.Healthy })
		named, _ := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(g.Detail))
		if wrong > 200 || named < wrong {
			r.t.Errorf("%d replies are wrong, and status says %q", wrong, g.Detail)
		}
		run.awaitStderr("may have got the wrong replies")
		r.command("restart", "g").run(0)
		r.status(0)
		end()
		run.wait(3)
	})
}

func TestUnansweredLineFailsAlone(t *testing.T) {
	inEachPlace(t, map[string][]string{
		"grep":                {"grep", "-v", "bad"},
		"in a pipeline":       {"sh", "-c", "cat | grep -v bad"},
		"a script":            echoUnless(":"),
		"beside idle threads": pythonLoop(`threading.active_count() > 1 or threading.Thread(target=threading.Event().wait, daemon=True).start(); line == "bad" or print(line)`),
	}, func(r *rig, place string, command []string) {
		needs(r.t, command[0], "stdbuf")
		// With a timeout of an hour, only a look at the command can end the run.
		r.placed(place, "timeout: 1h", command...).feed("bad\n" + numbers(1, 200) + "bad\nbad\n" + numbers(201, 300)).run(3).wantStdout(numbers(1, 300))
		letters := r.letters()
		wantLetters(r.t, letters, "g", "bad", "bad", "bad")
		for _, letter := range letters {
			wantContains(r.t, "the reason", letter.Reason, "no reply", "to filter")
			if place != "processor" {
				wantText(r.t, "the kind", letter.Kind, "no reply")
			}
		}
	})
}

func TestHalfARequestLeavesNothingBehindInAParser(t *testing.T) {
	r := newRig(t)
	needs(t, "jq")
	r.filter("", "jq", "-c", ".").feed("1\n[\n2\n]\n3\n").run(3).wantStdout("1\n2\n3\n").wantFailed("2 4")
}

type unfitCommand struct {
	command []string
	words   []string
}

var unfitCommands = map[string]unfitCommand{
	"perl":              {[]string{"perl", "-pe", "1"}, []string{"buffers", "$|=1"}},
	"mawk":              {[]string{"mawk", "{print}"}, []string{"buffers", "mawk -W interactive"}},
	"sort":              {[]string{"sort"}, []string{"buffers"}},
	"reads ahead":       {[]string{"sed", "$s/$/!/"}, []string{"buffers"}},
	"no newline":        {[]string{"sh", "-c", `while read -r line; do printf %s "$line"; done`}, []string{"one whole line"}},
	"stdout redirected": {[]string{"sh", "-c", "exec cat > file"}, []string{"closed its stdout"}},
	"prints for ever":   {[]string{"yes"}, []string{"prints without reading"}},
	"prints once":       {[]string{"echo", "hi"}, []string{"exits without reading its stdin"}},
	"does nothing":      {[]string{"true"}, []string{"exits without reading its stdin"}},
	"missing":           {[]string{"sh", "-c", "no-such-program-anywhere"}, []string{"could not be run"}},
}

func TestCommandThatCanNeverWorkEndsAPipeWithTheCure(t *testing.T) {
	inRigs(t, unfitCommands, func(r *rig, u unfitCommand) {
		needs(r.t, u.command[0])
		run := r.filter("--timeout 1h", u.command...)
		rest := run.shareStdin(numbers(1, 20))
		run.run(1).wantStdout("").wantFailed("").wantStderr(u.words...)
		if cures := strings.Count(run.stderr.String(), "hint: "); cures != 1 {
			r.t.Errorf("it gave %d cures, want 1", cures)
		}
		if left := rest(); left != numbers(1, 20) {
			wantGap(r.t, numbers(1, 20), "", run.unsettled(), left)
		}
	})
}

func TestCommandThatCanNeverWorkEndsARunAndLosesNothingOfStdin(t *testing.T) {
	inEachPlace(t, unfitCommands, func(r *rig, place string, u unfitCommand) {
		needs(r.t, u.command[0])
		stdin, err := os.Open(r.path(r.write("stdin", numbers(1, 5))))
		must(r.t, err)
		defer stdin.Close()
		run := r.placed(place, "timeout: 1h, on_error: drop", u.command...)
		run.cmd.Stdin = stdin
		run.run(1).wantStdout("").wantStderr(u.words...)
		var taken string
		for _, letter := range r.letters("--reason", u.words[0]) {
			taken += letter.Payload + "\n"
		}
		wantText(r.t, "the dead letters and the rest of stdin", taken+readAll(r.t, stdin), numbers(1, 5))
	})
}

func TestCommandThatCanNeverWorkLeavesAFileForTheNextRun(t *testing.T) {
	r := newRig(t)
	source := bentoGear("source", "input: {file: {paths: ["+r.write("in.txt", numbers(1, 5))+"], delete_on_finish: true}}")
	r.scenario(wired(source+commandGear("g", "exec", "", "sort")+stdoutSink, "source.out > g.in", "g.out > print.in")).run(1).wantStderr("buffers")
	wantLetters(t, r.letters(), "g")
	wantText(t, "the file", r.read("in.txt"), numbers(1, 5))
}

func TestLeadingBlankLineHidesNoBuffering(t *testing.T) {
	newRig(t).filter("", "sed", "$s/$/!/").feed("\na\nb\n").run(1).wantStdout("").wantStderr("buffers")
}

// hoarder has a runtime's threads, and echoes its input only at the end.
var hoarder = program("hoarder", func() {
	all, _ := io.ReadAll(os.Stdin)
	_, _ = os.Stdout.Write(all)
})

func TestThreadedCommandThatBuffersIsNamedAtTheTimeout(t *testing.T) {
	newRig(t).filter("--timeout 4s", hoarder).feed("a\n").run(1).wantFailed("").wantStderr("buffers")
}

func TestSinkThatNeverConfirmsEndsTheRun(t *testing.T) {
	inRigs(t, map[string]string{"exec": "exec", "subprocess": "subprocess"}, func(r *rig, gearType string) {
		sink := commandGear("g", gearType, "timeout: 1h", "sh", "-c", "cat >> kept; exit")
		r.scenario(wired(stdinSource+sink, "source.out > g.in")).feed(numbers(1, 8)).run(1).wantStderr("never confirms", "tee -a")
		wantText(r.t, "what it wrote", r.read("kept"), numbers(1, 3))
		wantLetters(r.t, r.letters(), "g", strings.Fields(numbers(1, 8))...)
	})
}

func TestFailureAtTheEndOfInputIsNoSuccess(t *testing.T) {
	inEachPlace(t, map[string]string{"an exit status": "exit 7", "a crash": "ulimit -c 0; kill -SEGV $$"}, func(r *rig, place, ending string) {
		code := 1
		if place == "processor" {
			code = 3
		}
		r.placed(place, "", "sh", "-c", "cat; "+ending).feed(numbers(1, 3)).run(code).wantStdout(numbers(1, 3)).wantStderr("failed at the end of its input")
	})
}
