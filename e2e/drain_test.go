package e2e

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

func TestSignalDrainsAllThatWasAccepted(t *testing.T) {
	for name, signal := range map[string]func(pid int) error{
		"SIGTERM": func(pid int) error { return syscall.Kill(pid, syscall.SIGTERM) },
		"SIGINT":  func(pid int) error { return syscall.Kill(pid, syscall.SIGINT) },
		"Ctrl-C":  func(pid int) error { return syscall.Kill(-pid, syscall.SIGINT) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			endless := bentoGear("source", `input: {generate: {interval: "", batch_size: 100, mapping: 'root = counter()'}}`)
			run := r.scenario(wired(endless+mappingGear("pad", `root = content().string() + "`+padding+`"`)+stdoutSink,
				"source.out > pad.in", "pad.out > print.in"), "--drain-timeout", "1h")
			run.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdout := throttled(run)
			run.start()
			stdout.read(1)
			accepted := r.await("source", "to run ahead of stdout", func(g supervisor.GearStatus) bool { return g.Out >= 100 }).Out

			must(t, signal(run.cmd.Process.Pid))
			run.awaitStderr("draining")
			got := stdout.all()
			lines := strings.Count(got, "\n")
			wantText(t, "stdout", got, wide(numbers(1, max(lines, int(accepted)))))
			if log := run.wait(0).stderr.String(); strings.Contains(log, "died") {
				t.Error("the signal was counted as a crash")
			}
		})
	}
}

func TestDrainExitsZeroDespiteEarlierFailures(t *testing.T) {
	r := newRig(t)
	run := r.scenario(`pipeline: {processors: [{mapping: root = this}]}`)
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "not json\n1\n")
	run.awaitStdout("1\n")
	run.signal(syscall.SIGTERM).wait(0)
	wantLetters(t, r.letters(), "main", "not json")
}

// stuck starts a run whose gear holds three messages and will not finish them.
func stuck(r *rig, flags ...string) (run *process, workers []int) {
	r.t.Helper()
	run = r.scenario(wired(stdinSource+bentoGear("slow", "pipeline: {processors: [{sleep: {duration: 1h}}]}", "supervise: {timeout: 2h}")+stdoutSink,
		"source.out > slow.in", "slow.out > print.in"), flags...).feed("1\n2\n3\n").start()
	r.awaitReady("print")
	r.await("slow", "to hold the messages", func(g supervisor.GearStatus) bool { return g.InFlight > 0 && g.InFlight+g.Queued == 3 })
	return run, append(r.gear("slow").PIDs, r.gear("print").PIDs...)
}

func wantGone(t *testing.T, pids []int) {
	t.Helper()
	for _, pid := range pids {
		if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
			t.Errorf("worker %d is still there", pid)
		}
	}
}

func TestDrainTimeoutCountsWhatIsUnsettled(t *testing.T) {
	run, workers := stuck(newRig(t), "--drain-timeout", "100ms")
	run.signal(syscall.SIGTERM).wait(1).wantStdout("").wantStderr("100ms", `3 messages unsettled`, `"level":"error"`)
	wantGone(t, workers)
}

func TestSecondSignalStopsAtOnce(t *testing.T) {
	r := newRig(t)
	run, workers := stuck(r, "--drain-timeout", "1h")
	run.signal(os.Interrupt).awaitStderr("draining")
	eventually(t, "status to show the drain", func() bool { return r.status(0).Draining })
	run.signal(os.Interrupt).wait(1).wantStdout("").wantStderr("3 messages unsettled")
	wantGone(t, workers)
}

func TestDrainTimeoutEndsARunWhoseStdoutIsNotRead(t *testing.T) {
	r := newRig(t)
	run := r.scenario(threeGears, "--drain-timeout", "100ms").feed(wide(numbers(1, 1000)))
	stdout := throttled(run)
	run.start()
	stdout.read(1)
	const moreThanAPipeHolds = 80
	r.await("source", "to run ahead of stdout", func(g supervisor.GearStatus) bool { return g.Out >= moreThanAPipeHolds })
	run.signal(syscall.SIGTERM).wait(1).wantStderr("unsettled")
}
