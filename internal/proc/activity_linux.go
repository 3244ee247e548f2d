package proc

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// Watch tells a process's Activity. It is for one goroutine.
type Watch struct {
	pid     int
	pipes   pipeNames
	members *members
	// last is the outcome of the last full look, and witnesses are the few
	// threads that can confirm it. The first of them waits for stdin.
	last      Activity
	witnesses []*thread
	// passesWork is set if work may pass between the witnesses, so that one pass over them proves nothing.
	passesWork bool
}

// Watch starts looking at the process. Close it when done.
func (p *Process) Watch() *Watch {
	return &Watch{pid: p.PID, members: followMembers(p.PID), pipes: pipeNames{stdin: pipeName(p.Stdin), stdout: pipeName(p.Stdout), stderr: pipeName(p.Stderr)}}
}

// Glance is Look, in a few system calls where little has changed since the last
// one. Its Listening may be out of date, and its Finished may miss that a signal has stopped the reader.
func (w *Watch) Glance() Activity {
	activity := w.askWitnesses()
	if activity == Finished && w.passesWork {
		before := switchesOf(w.witnesses)
		activity = w.askWitnesses()
		if activity == Finished && (before == nil || !maps.Equal(before, switchesOf(w.witnesses))) {
			return Piping
		}
	}
	if activity == Unknown || (activity == Finished && w.hasGrown()) {
		return w.Look()
	}
	return activity
}

// askWitnesses returns Unknown if they cannot tell.
func (w *Watch) askWitnesses() Activity {
	for i, witness := range w.witnesses {
		wait := witness.wait(w.pipes)
		switch {
		case wait == witness.seen:
		case wait.state == running && i == 0:
			return Working
		case wait.state == running:
			return Piping
		case wait.state == busy && i == 0 && w.last == Finished && witness.hasSameFamily():
			return Working
		default:
			return Unknown
		}
	}
	if w.witnesses == nil {
		return Unknown
	}
	return w.last
}

// hasGrown reports whether there may be a thread or a process besides the witnesses, which have been seen asleep.
func (w *Watch) hasGrown() bool {
	changed := func(t *thread) bool { return !t.hasSameFamily() }
	return !w.members.nothingStarted() && (w.members.update() || slices.ContainsFunc(w.witnesses, changed))
}

// Look examines every thread of the process's group and of its descendants.
func (w *Watch) Look() Activity {
	w.dropWitnesses()
	w.members.update()
	first := takeSurvey(w.members.present(), w.pipes)
	defer first.close()
	w.last = first.activity()
	if w.last == Finished && !w.slept(first) {
		w.last = Overlapping
	}
	w.passesWork = !first.isChain()
	w.witnesses = first.takeWitnesses(w.last)
	return w.last
}

// Stuck reports whether only more input can make the process go on. It is Finished, with
// no doubt left, and it allows for threads that only another thread can wake.
func (w *Watch) Stuck() bool {
	w.members.update()
	first := takeSurvey(w.members.present(), w.pipes)
	defer first.close()
	return first.isStuck() && w.slept(first)
}

// Running reports whether the process's first thread is on a CPU, or waits for one.
func (w *Watch) Running() bool {
	first, err := openThread(w.pid, w.pid)
	if err != nil {
		return false
	}
	defer first.close()
	return first.wait(w.pipes).state == running
}

// slept reports whether all the threads of a survey were asleep at the same time. They are seen one by
// one while work may pass between them, so it takes a second survey, with no thread switched out meanwhile.
func (w *Watch) slept(first *survey) bool {
	before := switchesOf(first.threads())
	second := takeSurvey(w.members.present(), w.pipes)
	defer second.close()
	return before != nil && second.isStuck() && maps.Equal(before, switchesOf(second.threads())) && !w.members.update()
}

// Yield offers the CPU to the process. Its reply tends to wake us on the very core that it needs to go on.
func (*Watch) Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Close ends the watch.
func (w *Watch) Close() {
	w.dropWitnesses()
	w.members.close()
}

func (w *Watch) dropWitnesses() {
	closeThreads(w.witnesses)
	w.witnesses = nil
}
