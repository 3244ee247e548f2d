package e2e

import (
	"fmt"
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

// isFull asks a write end of its own, since only that end of a pipe can tell.
func isFull(t *testing.T, end *os.File) bool {
	t.Helper()
	raw, err := end.SyscallConn()
	must(t, err)
	var writeEnd int
	must(t, raw.Control(func(fd uintptr) {
		writeEnd, err = unix.Open(fmt.Sprintf("/proc/self/fd/%d", fd), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	}))
	must(t, err)
	defer unix.Close(writeEnd)
	writable, err := unix.Poll([]unix.PollFd{{Fd: int32(writeEnd), Events: unix.POLLOUT}}, 0)
	return err == nil && writable == 0
}

// awaitStall waits until a run through `tee seen` has taken more than its stdout can hold. An earlier drain could finish.
func (r *rig) awaitStall(stdout *os.File) {
	r.t.Helper()
	eventually(r.t, "stdout to stall", func() bool { return isFull(r.t, stdout) && len(r.read("seen")) > bytesInPipe(r.t, stdout) })
}

func TestPipeCountsWhatAStalledReaderLeftUnsettled(t *testing.T) {
	inRigs(t, map[string]string{
		"short lines": numbers(1, 300_000),
		"long lines":  strings.ReplaceAll(numbers(1, 500), "\n", strings.Repeat(".", 50_000)+"\n"),
	}, func(r *rig, input string) {
		run := r.command("pipe", "--drain-timeout", "200ms", "--", "tee", "seen")
		rest, stdout := run.shareStdin(input), run.takeStdout()
		run.start()
		r.awaitStall(stdout)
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
	input, scenario := wide(numbers(1, 20_000)), piping(commandGear("main", "exec", "", "tee", "seen"))
	first := r.scenario(scenario, "--drain-timeout", "200ms")
	rest, stdout := first.shareStdin(input), first.takeStdout()
	first.start()
	r.awaitStall(stdout)
	first.signal(syscall.SIGTERM).awaitStderr("stored")
	<-first.exited
	second := r.scenario(scenario).feed(rest()).run(0)
	wantText(t, "the output of both runs", readAll(t, stdout)+second.stdout.String(), input)
}
