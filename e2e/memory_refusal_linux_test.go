package e2e

import "testing"

// Hiding /proc makes Linux as macOS is.
func TestMemoryLimitIsRefusedWhereItCannotBeEnforced(t *testing.T) {
	r := newRig(t)
	withoutProc := func(supervise string, flags ...string) *process {
		run := r.scenario(wired(programGear("main", "exec", supervise, "true")+programGear("sink", "exec", "", "cat"), "main.out > sink.in"), flags...)
		confine(run, 0, "tmpfs", "/proc", "")
		return run
	}
	withoutProc("memory: 1GiB").run(1).wantStderr("scenario.yaml:", `gear "main"`, "cannot be enforced", "-s gears.main.supervise.memory=none")
	withoutProc("", "--memory", "1GiB").run(1).wantStderr("cannot be enforced", "hint: leave out --memory")
}
