package bento

import (
	"context"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// The supervisor times only what it has delivered, so the worker times what its own input has read.

// keptHung is set once a worker of the gear has hung on its own input.
const keptHung = "own_input_hung"

// finishesInTime waits for a reading, but not once it has been in the processors for longer than the timeout,
// waits on a rate limit aside.
func (g *gear) finishesInTime(r *reading) bool {
	limit := time.Duration(g.session.Config.TimeoutMS)*time.Millisecond + g.plan.Hold
	timeLeft := func() time.Duration { return limit - g.holdups.Unexcused(r.pass.inProcessors(), time.Now()) }
	for left := timeLeft(); left > 0; left = timeLeft() {
		select {
		case <-r.finished:
			return true
		case <-time.After(left):
		}
	}
	return r.isFinished()
}

func (r *reading) isFinished() bool {
	select {
	case <-r.finished:
		return true
	default:
		return false
	}
}

// giveUp hands the inputs of a hung reading, and of those behind it, to the supervisor,
// which replaces this worker and finds the culprit among them. It does not return.
func (g *gear) giveUp(hung *reading, behind <-chan *reading) {
	items := hung.inputs()
	for r := range behind {
		items = append(items, r.inputs()...)
	}
	// A caller that awaits a response goes down with this worker, and nobody else wants its request.
	if s := g.session; !g.plan.Awaited {
		s.Keep(keptHung, []byte{1})
		_ = s.Emit(context.Background(), items, nil, nil)
	}
	g.session.Post(&proto.Fault{Text: "a message from its own input made no progress within timeout", Hung: true})
	select {}
}

// inputs returns the reading's messages as they were read, unless it is over and acknowledged.
func (r *reading) inputs() (items []proto.Item) {
	if r.isFinished() && len(r.items) == 0 {
		return nil
	}
	for _, t := range r.job.tickets {
		items = append(items, proto.Item{Port: proto.PortSelf, Message: r.job.gear.cutToLimit(t.asReceived())})
	}
	return items
}

// awaitBlame keeps the input unread while the supervisor replays what an earlier
// worker gave up: a new message that hung now would be charged to one of those.
func (g *gear) awaitBlame() {
	// An input that also reads the gear's ports cannot wait for what is queued behind them.
	if s := g.session; s.Config.Kept[keptHung] != nil && len(g.plan.EnginePorts) == 0 {
		_ = s.AwaitSettled(s.Reading)
	}
}
