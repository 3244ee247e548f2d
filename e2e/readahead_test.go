package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// plodPause is a plodding gear's time for a message.
	plodPause = 10 * time.Millisecond
	// mostAhead of its messages take a third of the default drain timeout.
	mostAhead = 1000
)

// plodding echoes lines slowly.
var plodding = program("plodding", func() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		time.Sleep(plodPause)
		fmt.Println(lines.Text())
	}
})

// tallying prints numbers, each padded to the length in its argument, and keeps in a file the last that is out.
var tallying = program("tallying", func() {
	tally, _ := os.Create("tally")
	for n := 1; ; n++ {
		fmt.Printf("%-"+os.Args[1]+"d\n", n)
		_, _ = tally.WriteAt([]byte(strconv.Itoa(n)), 0)
	}
})

// shareStdin feeds text to the process through a pipe. Once it has exited, rest returns what it left there.
func (p *process) shareStdin(text string) (rest func() string) {
	from, to := p.pipe()
	p.cmd.Stdin = from
	go func() {
		defer to.Close()
		_, _ = io.WriteString(to, text)
	}()
	return func() string { return readAll(p.t, from) }
}

func countLines(text string) int { return strings.Count(text, "\n") }

// drainWhenUnderWay sends SIGTERM once some lines are out, and checks that not many more followed.
func (p *process) drainWhenUnderWay() (printed string) {
	p.t.Helper()
	eventually(p.t, "some output", func() bool { return countLines(p.stdout.String()) >= 100 })
	p.signal(syscall.SIGTERM).awaitStderr("draining")
	before := countLines(p.stdout.String())
	printed = p.wait(0).stdout.String()
	ahead := countLines(printed) - before
	p.t.Logf("the drain had %d messages to finish", ahead)
	if ahead > mostAhead {
		p.t.Fail()
	}
	return printed
}

// ploddingBehindFastGears leads from a gear called source through two fast gears and a slow one to stdout.
func ploddingBehindFastGears(source string) string {
	gears := source + mappingGear("fast", "root = content()") + commandGear("faster", "exec", "", "cat") + commandGear("slow", "exec", "", plodding) + stdoutSink
	return wired(gears, "source.out > fast.in", "fast.out > faster.in", "faster.out > slow.in", "slow.out > print.in")
}

func TestDrainOfStdinIsShortAndLeavesTheRestInThePipe(t *testing.T) {
	inRigs(t, map[string]func(*rig) *process{
		"one gear":          func(r *rig) *process { return r.through("exec", "", plodding) },
		"behind fast gears": func(r *rig) *process { return r.scenario(ploddingBehindFastGears(stdinSource)) },
		"pipe":              func(r *rig) *process { return r.command("pipe", "--", plodding) },
	}, func(r *rig, prepare func(*rig) *process) {
		input, run := numbers(1, 100_000), prepare(r)
		rest := run.shareStdin(input)
		wantText(r.t, "what was printed and what was left", run.start().drainWhenUnderWay()+rest(), input)
	})
}

// wantAllThatWasTallied allows for one line more, which the source printed as it was ended.
func wantAllThatWasTallied(r *rig, printed string) {
	r.t.Helper()
	tally, err := strconv.Atoi(r.read("tally"))
	must(r.t, err)
	wantText(r.t, "stdout", strings.ReplaceAll(printed, " ", ""), numbers(1, max(tally, min(tally+1, countLines(printed)))))
}

func TestDrainOfASourceCommandIsShortAndEmptiesItsPipe(t *testing.T) {
	r := newRig(t)
	run := r.scenario(ploddingBehindFastGears(commandGear("source", "exec", "", tallying, "1000")))
	wantAllThatWasTallied(r, run.start().drainWhenUnderWay())
}

func TestWhatASourceCommandPrintedOutlastsTheDrainTimeout(t *testing.T) {
	r := newRig(t)
	source := commandGear("source", "exec", "", "sh", "-c", "[ -e mended ] || exec "+tallying+" 1")
	gate := commandGear("gate", "exec", "", "sh", "-c", "until [ -e mended ]; do sleep 0.02; done; exec cat")
	scenario := wired(source+gate+stdoutSink, "source.out > gate.in", "gate.out > print.in")
	first := r.scenario(scenario, "--drain-timeout", "3s").start()
	eventually(t, "the source to fill its pipe", func() bool { return len(r.read("tally")) >= len("10000") })
	first.signal(syscall.SIGTERM).awaitStderr("stored")
	<-first.exited
	r.write(mended, "")
	wantAllThatWasTallied(r, r.scenario(scenario).run(0).stdout.String())
}

// unsettled returns the count that a process gave as it ended.
func (p *process) unsettled() int {
	p.t.Helper()
	match := regexp.MustCompile(`([\d,]+) messages? unsettled`).FindStringSubmatch(p.stderr.String())
	if match == nil {
		p.t.Fatal("it gave no count")
	}
	count, err := strconv.Atoi(strings.ReplaceAll(match[1], ",", ""))
	must(p.t, err)
	return count
}

// wantGap checks that input is printed, then so many lines, then rest.
func wantGap(t *testing.T, input, printed string, lines int, rest string) {
	t.Helper()
	all := strings.SplitAfter(input, "\n")
	wantText(t, "stdout", printed, strings.Join(all[:countLines(printed)], ""))
	wantText(t, "what is left after the unsettled", rest, strings.Join(all[min(countLines(printed)+lines, len(all)):], ""))
}

func TestPipeCountsWhatAStuckCommandLeftUnsettled(t *testing.T) {
	r := newRig(t)
	input := numbers(1, 5000) + "bad\n" + numbers(5001, 100_000)
	run := r.filter("--drain-timeout 200ms", echoUnless("echo yes > stuck; sleep 600")...)
	rest := run.shareStdin(input)
	run.start()
	eventually(t, "the command to be stuck", func() bool { return r.read("stuck") != "" })
	run.signal(syscall.SIGTERM).wait(1)
	wantGap(t, input, run.stdout.String(), run.unsettled(), rest())
	run.wantStderr("is lost", "hint: send it again", "--drain-timeout")
}

func TestDrainThatFollowsUnstoredFailuresExitsThree(t *testing.T) {
	const failing = `root = if this == 1 { throw("no") } else { this }`
	inRigs(t, map[string]func(*rig) *process{
		"pipe":                func(r *rig) *process { return r.command("pipe", "--mapping", failing) },
		"pipe with a command": func(r *rig) *process { return r.command("pipe", "--", "grep", "-v", "1") },
		"a line over the limit": func(r *rig) *process {
			return r.scenario(piping(mappingGear("main", "root = this")), "--max-message", "1KiB")
		},
		"an output over the limit": func(r *rig) *process {
			return r.command("pipe", "--max-message", "4KiB", "--mapping", `root = if this == 1 { "x".repeat(5000) } else { this }`)
		},
	}, func(r *rig, prepare func(*rig) *process) {
		run := prepare(r)
		run.startOpen("1" + strings.Repeat(" ", 2000) + "\n2\n")
		run.awaitStdout("2\n")
		run.signal(syscall.SIGTERM).wait(3).wantStdout("2\n")
	})
}
