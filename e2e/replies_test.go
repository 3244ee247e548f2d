package e2e

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/codec"
)

// filter prepares `gearbox pipe FLAGS -- command...`.
func (r *rig) filter(flags string, command ...string) *process {
	return r.command(append(append(append([]string{"pipe"}, strings.Fields(flags)...), "--"), command...)...)
}

// echoUnless is a shell command that echoes each line, but runs action in place of that for the line "bad".
func echoUnless(action string) []string {
	return []string{"sh", "-c", `while read -r line; do if [ "$line" = bad ]; then ` + action + `; else echo "$line"; fi; done`}
}

var failureLine = regexp.MustCompile(`(?m)^gearbox: message (\d+): (.*)$`)

// wantFailed checks the numbers of the messages that a pipe has reported, and that each reason has all the parts.
func (p *process) wantFailed(numbers string, parts ...string) *process {
	p.t.Helper()
	var got []string
	for _, match := range failureLine.FindAllStringSubmatch(p.stderr.String(), -1) {
		got = append(got, match[1])
		wantContains(p.t, "the reason for message "+match[1], match[2], parts...)
	}
	wantText(p.t, "the failed messages", strings.Join(got, " "), numbers)
	return p
}

func (p *process) wantNoRestart() *process {
	p.t.Helper()
	if strings.Contains(p.stderr.String(), "worker died") {
		p.t.Error("a worker was restarted")
	}
	return p
}

func inRigs[T any](t *testing.T, cases map[string]T, test func(r *rig, c T)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { test(newRig(t), c) })
	}
}

// commandTypes are the flags of pipe for the two gear types that run a plain command.
var commandTypes = map[string]string{"exec": "--type exec", "subprocess": "--type subprocess"}

func TestCommandThatNeverFlushesWorks(t *testing.T) {
	inRigs(t, map[string][]string{
		"sed":    {"sed", "s/a/b/"},
		"jq":     {"jq", "-c", "{b: .a}"},
		"python": {"python3", "-c", "import sys\nfor line in sys.stdin: print(line.strip().replace('a', 'b'))"},
	}, func(r *rig, command []string) {
		needs(r.t, command[0], "stdbuf")
		run := r.filter("", command...)
		stdin := run.openStdin()
		run.start()
		send(r.t, stdin, `{"a":0}`+"\n")
		run.awaitStdout("\n")
		send(r.t, stdin, strings.Repeat(`{"a":1}`+"\n", 5000))
		must(r.t, stdin.Close())
		run.wait(0).wantStdout(`{"b":0}` + "\n" + strings.Repeat(`{"b":1}`+"\n", 5000)).wantNoRestart()
	})
}

func TestBannerIsCaughtBeforeRelease(t *testing.T) {
	inRigs(t, map[string]string{
		"one line":         "echo hello; sleep 0.05; exec cat",
		"several lines":    `printf 'hello\nworld\n'; sleep 0.1; exec cat`,
		"and slow replies": `echo hello; sleep 0.3; while read -r line; do sleep 600; done`,
	}, func(r *rig, script string) {
		r.filter("", "sh", "-c", script).feed("a\n").run(3).wantStdout("").wantFailed("1", "surplus output")
	})
}

func TestDoubleReplyFailsOnlyItsMessage(t *testing.T) {
	inRigs(t, commandTypes, func(r *rig, flags string) {
		r.filter(flags, echoUnless(`printf 'one\ntwo\n'`)...).feed(numbers(1, 300)+"bad\n"+numbers(301, 600)).run(3).
			wantStdout(numbers(1, 600)).wantFailed("301", "surplus output")
	})
}

// lagging reads ahead on its first thread while another answers. After a stray
// line it stays one reply behind, until its input ends.
var lagging = program("lagging", func() {
	requests, done := make(chan string), make(chan struct{})
	go func() {
		defer close(done)
		previous := "stray"
		for request := range requests {
			fmt.Println(previous)
			previous = request
		}
		fmt.Println(previous)
	}()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		requests <- lines.Text()
	}
	close(requests)
	<-done
})

func TestShiftThatNoCheckCanSeeIsNeverSilent(t *testing.T) {
	inRigs(t, commandTypes, func(r *rig, flags string) {
		r.filter(flags, lagging).feed(numbers(1, 200)).run(3).wantStderr("messages 1 to 200 may have got the wrong replies")
	})
}

func TestReplyThatComesTooLateLandsOnNoOtherMessage(t *testing.T) {
	inRigs(t, map[string][3]string{
		"after the timeout": {"--timeout 1s", "sleep 600; echo late", "no answer within timeout"},
		"after half a line": {"--type subprocess", "printf half; echo refused >&2", "refused"},
		"after a complaint": {"--type subprocess", "echo refused >&2; sleep 5; echo late", "refused"},
	}, func(r *rig, c [3]string) {
		r.filter(c[0], echoUnless(c[1])...).feed("a\nbad\nb\nc\n").run(3).wantStdout("a\nb\nc\n").wantFailed("2", c[2])
	})
}

func TestPrettyPrintedJSONIsReportedAsSurplus(t *testing.T) {
	r := newRig(t)
	needs(t, "jq")
	r.filter("", "jq", ".").feed(strings.Repeat(`{"a":1}`+"\n", 1000)).run(1).wantStdout("").wantStderr("the rest of the input was not processed", "surplus output", "jq needs -c")
}

// framed returns payloads as they travel in a codec.
func framed(c codec.Codec, payloads ...string) string {
	var wire []byte
	for _, payload := range payloads {
		wire = c.Append(wire, []byte(payload))
	}
	return string(wire)
}

// gearFilter prepares a pipe through one gear, on netstrings, whatever the gear's own codecs.
func (r *rig) gearFilter(gear string, payloads ...string) *process {
	r.write("gear.yaml", "gears: [{name: g, ports: {inputs: [in], outputs: [out]}, "+gear+"}]")
	return r.command("pipe", "--codec", "netstring", "--gear", "g", "gear.yaml").feed(framed(codec.Netstring, payloads...))
}

var gearTypes = map[string]string{"exec": "type: exec", "subprocess": "type: subprocess"}

func TestMessageWithLineBreaksComesBackAsOne(t *testing.T) {
	inRigs(t, gearTypes, func(r *rig, gear string) {
		r.gearFilter(gear+", config: {name: sed, args: ['s/^/>/']}", "a\nb", "a\n\nb", "a\n", "a\r\n", "", "z").run(0).
			wantStdout(framed(codec.Netstring, ">a\n>b", ">a\n>\n>b", ">a\n", ">a\n", ">", ">z"))
	})
}

func TestMessageWithAnUnansweredLineFailsAlone(t *testing.T) {
	inRigs(t, gearTypes, func(r *rig, gear string) {
		needs(r.t, "jq")
		r.gearFilter(gear+", config: {name: jq, args: [-c, .]}", "1", "2", "[\n3\n]", "4", "5").run(3).
			wantStdout(framed(codec.Netstring, "1", "2", "4", "5")).wantFailed("3", "several lines", "netstring")
	})
}

func TestBrokenFrameIsRefusedAndShownAsText(t *testing.T) {
	type broken struct {
		codec         codec.Codec
		script, shown string
	}
	inRigs(t, map[string]broken{
		"text for a length":      {codec.LengthPrefixed, `echo Traceback; cat`, `found "Traceback`},
		"text for a netstring":   {codec.Netstring, `echo Traceback; cat`, `found "Traceback`},
		"half a frame, and exit": {codec.Netstring, `read -r line; printf 9:half`, `"9:half"`},
		"half a frame, and wait": {codec.Netstring, `read -r line; printf 9:half; read -r line`, `"9:half"`},
		"a length near 2^63":     {codec.Netstring, `printf 9223372036854775807:; cat`, `"9223372036854775807"`},
	}, func(r *rig, b broken) {
		run := r.filter("--codec "+string(b.codec), "sh", "-c", b.script).feed(framed(b.codec, "a\n")).run(3)
		run.wantStdout("").wantFailed("1", b.shown)
	})
}

// dawdler is cat with pauses.
var dawdler = program("dawdler", func() {
	chunk := make([]byte, 32<<10)
	for n, err := os.Stdin.Read(chunk); err == nil; n, err = os.Stdin.Read(chunk) {
		time.Sleep(time.Millisecond)
		_, _ = os.Stdout.Write(chunk[:n])
	}
})

func TestEchoedPayloadsReachASlowGearIntact(t *testing.T) {
	r := newRig(t)
	random := rand.New(rand.NewPCG(1, 2))
	var input strings.Builder
	for i := range 10_000 {
		repeats := random.IntN(1 << random.IntN(9))
		if i%500 == 0 {
			repeats = 40_000
		}
		input.WriteString(strings.Repeat(strconv.Itoa(i)+",", repeats) + "\n")
	}
	r.scenario(wired(stdinSource+commandGear("echo", "exec", "", "cat")+commandGear("slow", "exec", "", dawdler)+stdoutSink,
		"source.out > echo.in", "echo.out > slow.in", "slow.out > print.in")).feed(input.String()).run(0).wantStdout(input.String())
}

func TestOnlyAReplyOverMaxBufferFails(t *testing.T) {
	cases := map[string]string{}
	for name, gear := range gearTypes {
		for _, c := range []codec.Codec{codec.Lines, codec.LengthPrefixed, codec.Netstring} {
			cases[name+" "+string(c)] = fmt.Sprintf("%s, config: {name: cat, max_buffer: 1000, codec_send: %s, codec_recv: %[2]s}", gear, c)
		}
	}
	inRigs(t, cases, func(r *rig, gear string) {
		under, exact, over := strings.Repeat("u", 999), strings.Repeat("e", 1000), strings.Repeat("o", 1001)
		r.gearFilter(gear, under, exact, over, "next").run(3).
			wantStdout(framed(codec.Netstring, under, exact, "next")).wantFailed("3", "max_buffer", "1000")
	})
}

func TestSubprocessAnswerWinsOverAWarning(t *testing.T) {
	newRig(t).filter("--type subprocess", echoUnless("echo careful >&2; echo answer")...).feed("a\nbad\nb\n").run(0).
		wantStdout("a\nanswer\nb\n").wantStderr("careful")
}

func TestSubprocessWordsWhileLoadingAreNoReply(t *testing.T) {
	newRig(t).filter("--type subprocess", "sh", "-c", `sleep 0.1; echo loaded >&2; while read -r line; do sleep 0.2; echo "$line"; done`).
		feed("a\nb\n").run(0).wantStdout("a\nb\n").wantStderr("loaded")
}

func TestSubprocessKeepsItsProcessAfterAReplyOnStderr(t *testing.T) {
	const counter = `while read -r line; do n=$((n + 1)); case $line in bad) echo refused >&2;; empty) echo >&2;; *) echo $n;; esac; done`
	inRigs(t, map[string]string{"alone": counter, "under a wrapper": "(" + counter + "); exit"}, func(r *rig, script string) {
		r.filter("--type subprocess", "sh", "-c", script).feed("bad\na\nempty\nb\n").run(3).wantStdout("2\n4\n").wantFailed("1 3")
	})
}

func TestSubprocessTracebackFailsOneMessageWhole(t *testing.T) {
	r := newRig(t)
	needs(t, "python3")
	r.write("halve.py", "import sys\ndef halve(text):\n    return int(text) // 2\nfor line in sys.stdin:\n    print(halve(line))\n")
	r.filter("--type subprocess", "python3", "halve.py").feed("2\nx\n4\n").run(3).wantStdout("1\n2\n").
		wantFailed("2", "Traceback (most recent call last)", "in <module>", "in halve", "ValueError: invalid literal")
}

func TestPartingWordsOfACommandAreNoReply(t *testing.T) {
	inRigs(t, map[string]string{"on stdout": "echo bye", "on stderr": "echo bye >&2"}, func(r *rig, farewell string) {
		script := `[ -e once ] && exec cat; : > once; read -r line; echo "$line"; sleep 0.1; ` + farewell
		r.filter("--type subprocess", "sh", "-c", script).feed("a\nb\n").run(0).wantStdout("a\nb\n")
	})
}

func TestStderrFloodOrCloseHarmsNoReply(t *testing.T) {
	cases := map[string][2]string{}
	for name, flags := range commandTypes {
		cases[name+" floods lines"] = [2]string{flags, `while read -r line; do seq 100000 115000 >&2; echo "$line"; done`}
		cases[name+" floods one line"] = [2]string{flags, `head -c 20000000 /dev/zero >&2; exec cat`}
		cases[name+" closes"] = [2]string{flags, `exec cat 2>&-`}
	}
	inRigs(t, cases, func(r *rig, c [2]string) {
		r.filter(c[0]+" --log-level warn", "sh", "-c", c[1]).feed(numbers(1, 3)).run(0).wantStdout(numbers(1, 3)).wantNoRestart()
	})
}

func TestMessageLargerThanAPipePasses(t *testing.T) {
	inRigs(t, gearTypes, func(r *rig, gear string) {
		line, lines := strings.Repeat("x", 3<<20), strings.Repeat(strings.Repeat("y", 5000)+"\n", 400)
		r.gearFilter(gear+", config: {name: cat, max_buffer: 4000000}", line, lines, "end").run(0).
			wantStdout(framed(codec.Netstring, line, lines, "end")).wantNoRestart()
	})
}

func TestStdoutOutputLeavesFramesUnharmed(t *testing.T) {
	r := newRig(t)
	// The middle gear both prints and passes on, and its lines look like the start of a frame.
	both := bentoGear("both", "output: {broker: {outputs: [{stdout: {}}, {flux_out_both: {name: out}}]}}")
	input := strings.Repeat("\x00\x00\x00\x02\xa0 text\n", 2000)
	r.scenario(wired(stdinSource+both+fileSink("kept"), "source.out > both.in", "both.out > kept.in")).
		feed(input).run(0).wantStdout(input).wantNoRestart()
	wantText(t, "the wire", r.read("kept.txt"), input)
}
