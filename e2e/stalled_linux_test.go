package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func bytesInPipe(t *testing.T, end *os.File) int {
	t.Helper()
	raw, err := end.SyscallConn()
	must(t, err)
	var n uint32
	must(t, raw.Control(func(fd uintptr) { n, err = unix.IoctlGetUint32(int(fd), unix.TIOCINQ) }))
	must(t, err)
	return int(n)
}

func TestPipeCountsWhatAStalledReaderLeftUnsettled(t *testing.T) {
	inRigs(t, map[string]string{
		"short lines": numbers(1, 300_000),
		"long lines":  strings.ReplaceAll(numbers(1, 500), "\n", strings.Repeat(".", 50_000)+"\n"),
	}, func(r *rig, input string) {
		run := r.command("pipe", "--drain-timeout", "200ms", "--", "cat")
		rest, stdout := run.shareStdin(input), run.takeStdout()
		run.start()
		eventually(r.t, "stdout to fill", func() bool { return bytesInPipe(r.t, stdout) > 20_000 })
		run.signal(syscall.SIGTERM).wait(1)
		wantGap(r.t, input, readAll(r.t, stdout), run.unsettled(), rest())
	})
}

func TestLineThatADrainFindsUnfinishedIsAFailedMessage(t *testing.T) {
	run := newRig(t).command("pipe", "--", "cat")
	stdin := run.openStdin()
	send(t, stdin, "whole\nhalf")
	run.start()
	eventually(t, "stdin to be read", func() bool { return bytesInPipe(t, stdin) == 0 })
	run.signal(syscall.SIGTERM).wait(3).wantStdout("whole\n").wantStderr("message 2")
}

func TestNextRunGoesOnWhereAStalledReaderWasLeft(t *testing.T) {
	r := newRig(t)
	input, scenario := wide(numbers(1, 20_000)), piping(commandGear("main", "exec", "", "cat"))
	first := r.scenario(scenario, "--drain-timeout", "200ms")
	rest, stdout := first.shareStdin(input), first.takeStdout()
	first.start()
	eventually(t, "stdout to fill", func() bool { return bytesInPipe(t, stdout) > 20_000 })
	first.signal(syscall.SIGTERM).awaitStderr("stored")
	<-first.exited
	second := r.scenario(scenario).feed(rest()).run(0)
	wantText(t, "the output of both runs", readAll(t, stdout)+second.stdout.String(), input)
}
