package replica

import (
	"cmp"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/proto"
)

// State is where a worker is in its life. It only ever rises; docs/architecture.md has the diagram.
type State int

// The states of a worker.
const (
	// Launching: its process is being created.
	Launching State = iota
	// Starting: it has not said that it is ready.
	Starting
	// Standby: it is ready, and its frames are left unread until its replica is promoted.
	Standby
	// Working: it serves, retires or finishes, as its flow.Stage says.
	Working
	// Killed: we have signalled it, and have a cause on record.
	Killed
	// Exited: its process is gone. Its last frames may still be in the pipe.
	Exited
)

// Process is a worker as the operating system has it. No method waits.
type Process interface {
	PID() int
	Kill()
	// Quit has it print its stacks first, and Terminate gives it a chance to exit.
	Quit()
	Terminate()
}

// Life is one worker, from the decision to start it until its affairs are settled.
type Life struct {
	replica *Replica
	traffic *flow.Worker
	process Process
	state   State
	bornAt  time.Time

	hello *proto.Hello
	ready *proto.Ready
	// cause is why the supervisor ended it.
	cause       *cause
	exitedClean bool
	// retireBy is when a retiring worker has had its time.
	retireBy time.Time

	// cameUp is set once it has been seen to get through its set-up.
	cameUp bool
	// wroteAlone is set once it has written to an output of its own.
	wroteAlone bool
	// unconnected says which of its own inputs and outputs is not connected.
	unconnected string
	// suspendedAt is when a source that has not emitted since was first seen stopped by a signal.
	emittedAt, suspendedAt time.Time
}

// Begin fills an empty replica, and returns the worker's first frame.
func (r *Replica) Begin(now time.Time) (*Life, proto.Configure) {
	s, p := r.set, r.Plan
	if r.everFilled {
		s.Restarts++
	}
	configure := p.Configure
	configure.Kept, configure.SourceEnded, configure.Restarted = s.gear.Kept(), r.role == Active && !s.gear.SourceOpen(), s.EverReady
	sizing := flow.Sizing{FramesPerWindow: p.FramesPerWindow, FrameBytes: p.FrameBytes, MaxInFlight: p.Supervise.MaxInFlight, Memory: p.Supervise.Memory}
	r.life, r.everFilled = &Life{replica: r, traffic: s.gear.AddWorker(sizing), bornAt: now}, true
	return r.life, configure
}

func (l *Life) plan() *plan.Gear { return l.replica.Plan }
func (l *Life) set() *Set        { return l.replica.set }

// Launched gives the worker its process. One that was called off meanwhile is killed.
func (l *Life) Launched(process Process) {
	l.process = process
	if l.state == Killed {
		process.Kill()
	} else {
		l.state = Starting
	}
}

// serve gives traffic to a worker that is ready, and whose replica is active.
func (l *Life) serve() {
	if l.ready == nil || l.cause != nil {
		return
	}
	l.state = max(l.state, Working)
	l.traffic.Serve(*l.ready)
}

// Retire ends the worker once it has answered what it holds.
func (l *Life) Retire(now time.Time) {
	switch l.traffic.Stage() {
	case flow.Waiting:
		l.Dismiss() // It holds nothing yet.
	case flow.Serving:
		l.retireBy = now.Add(min(l.timeout(), l.set().config.DrainTimeout))
		l.traffic.Retire()
	}
}

// Dismiss kills a worker with which nothing is wrong.
func (l *Life) Dismiss() { l.kill(&cause{sort: planned}) }

// Kill ends a worker that has gone wrong in a way that one of its messages may have caused.
func (l *Life) Kill(kind flow.Kind, why string) { l.kill(&cause{kind: kind, text: why}) }

// kill ends the worker at once. The first cause stands.
func (l *Life) kill(why *cause) {
	if l.cause != nil {
		return
	}
	l.record(why)
	switch {
	case l.process == nil:
	case why.kind == flow.KindHung && l.hello != nil && l.hello.Stacks:
		l.process.Quit()
	default:
		l.process.Kill()
	}
}

func (l *Life) record(why *cause) {
	l.cause, l.state = cmp.Or(l.cause, why), max(l.state, Killed)
	l.set().config.Wake()
}

// Exited records that the process is gone.
func (l *Life) Exited(clean bool) {
	l.state, l.exitedClean = Exited, clean
	l.set().config.Wake()
}

// State returns the worker's state.
func (l *Life) State() State { return l.state }

// Age is the time since the decision to start it.
func (l *Life) Age(now time.Time) time.Duration { return now.Sub(l.bornAt) }

// Load returns what it has in hand.
func (l *Life) Load() flow.Load { return l.traffic.Load() }

// Unconnected says which of its own inputs and outputs is not connected, if any.
func (l *Life) Unconnected() string { return l.unconnected }

// IsReady reports whether it has said so, and is still there.
func (l *Life) IsReady() bool { return l.ready != nil && l.state != Exited }

// HasTraffic reports whether it is ready and no standby.
func (l *Life) HasTraffic() bool { return l.IsReady() && l.traffic.Stage() != flow.Waiting }

// Serves reports whether it takes new messages.
func (l *Life) Serves() bool { return l.state == Working && l.traffic.Stage() == flow.Serving }

// IsSource reports whether it has said that it is one.
func (l *Life) IsSource() bool { return l.ready != nil && l.ready.Source }

// hasEndedWell reports whether it is a source that has exited because it was done.
func (l *Life) hasEndedWell() bool { return l.exitedClean && l.IsSource() }

// MustWaitUnread reports whether its next frame is to be left in the pipe for now.
// What a dead worker has left there is little, and is wanted.
func (l *Life) MustWaitUnread() bool {
	if l.replica.role == Reserve {
		return l.state == Standby || (l.cause == nil && l.hasEndedWell())
	}
	return l.IsReady() && l.set().gear.Overflows()
}

// NextFrames appends what there is to tell the worker now. open is false once there will never be more.
func (l *Life) NextFrames(frames []proto.Frame, now time.Time) (all []proto.Frame, open bool) {
	if l.state >= Killed {
		return frames, false
	}
	return l.traffic.NextFrames(frames, now), true
}

// hasProgressed reports whether the worker has moved things on. A source that prints a
// line and dies, over and over, has not. One that can resume has.
func (l *Life) hasProgressed(now time.Time) bool {
	load := l.Load()
	hasRead := load.Emitted > 0 || l.wroteAlone
	return load.HasAnswered || load.Resumable || (hasRead && l.Age(now) > time.Second)
}

func (l *Life) timeout() time.Duration { return l.plan().Supervise.Timeout + l.traffic.Hold() }
