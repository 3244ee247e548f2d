package e2e

import (
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/codec"
)

func TestPipeCarriesAnyBytesInBinaryFramings(t *testing.T) {
	for _, name := range []string{"netstring", "length_prefixed_uint32_be"} {
		t.Run(name, func(t *testing.T) {
			framing, err := codec.Parse(name)
			must(t, err)
			var input, want []byte
			for _, body := range []string{"\ufeffbom", "", "a\nb\r\n", "\x00\xff", strings.Repeat("x", 1<<20)} {
				input, want = framing.Append(input, []byte(body)), framing.Append(want, []byte(body+"!"))
			}
			newRig(t).command("pipe", "--codec", name, "--mapping", `root = content().string() + "!"`).
				feed(string(input)).run(0).wantStdout(string(want))
		})
	}
}

func TestLockstepAnswersEachRequestBeforeTheNext(t *testing.T) {
	r := newRig(t)
	run := r.command("pipe", "--lockstep", "--mapping", "root = if this == 0 { deleted() } else { this * 2 }")
	stdin := run.openStdin()
	run.start()
	answers := func() int { return strings.Count(run.stdout.String()+run.stderr.String(), "\n") }
	for i, request := range []string{"1", "bad", "0", "", "2"} {
		send(t, stdin, request+"\n")
		eventually(t, "an answer to "+request, func() bool { return answers() > i })
	}
	must(t, stdin.Close())
	run.wait(3).wantStdout("2\n4\n").wantStderr("message 2: ", "message 3: ", "message 4: ")
	if answers() != 5 {
		t.Errorf("%d answers to 5 requests", answers())
	}
}

func TestSubprocessProcessorHostsALockstepPipe(t *testing.T) {
	r := newRig(t)
	r.scenario(`pipeline: {processors: [{subprocess: {name: gearbox, args: [pipe, --lockstep, --mapping, root = this + 1]}}]}`).
		feed(numbers(1, 100)).run(0).wantStdout(numbers(2, 101))
}

func TestPipeKeepsOrderAcrossReplicas(t *testing.T) {
	newRig(t).command("pipe", "--replicas", "3", "--mapping", "root = this + 1").
		feed(numbers(1, 50_000)).run(0).wantStdout(numbers(2, 50_001))
}

func TestPipeIntoHead(t *testing.T) {
	needs(t, "sh", "yes", "head")
	r := newRig(t)
	script := r.shell(`yes 1 | { gearbox pipe --mapping 'root = this + 1'; echo "exit $?" >&2; } | head -n 2`).run(0).wantStdout("2\n2\n")
	wantText(t, "stderr", script.stderr.String(), "exit 0\n")
}
