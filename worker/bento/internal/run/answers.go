package run

import (
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// progressPeriod is how often a worker that is busy, and answers nothing, says that it gets on.
const progressPeriod = 100 * time.Millisecond

// Answers tells the supervisor, at the end of each turn, what has become of its deliveries.
type Answers struct {
	session *session.Session
	batch   *session.Answers
	// open counts the unanswered deliveries, and serving the callers' batches.
	open, serving atomic.Int64

	// begun counts the deliveries that have been handed to a sink, or answered.
	begun uint64
	// flushes is set once the supervisor knows that the worker holds messages.
	flushes bool
	told    report
	toldAt  time.Time
	// patience runs while callers wait on a batch that has no period.
	patience *loop.Timer
}

type report struct {
	loop.State
	begun uint64
}

// NewAnswers takes whether the worker's ready frame says that it flushes.
func NewAnswers(s *session.Session, flushes bool) *Answers {
	return &Answers{session: s, batch: s.NewAnswers(), flushes: flushes}
}

func (a *Answers) add(id uint64, item *proto.Item, answer proto.Answer) {
	a.open.Add(-1)
	a.batch.Add(id, &item.Message, answer)
}

// Busy reports whether any message is in hand, and whether a caller's is. Any goroutine may call it.
func (a *Answers) Busy() (busy, serving bool) {
	serving = a.serving.Load() > 0
	return serving || a.open.Load() > 0, serving
}

// Flush closes the first open batch or window, in a turn.
func (a *Answers) Flush(l *loop.Loop, full bool) {
	a.told = report{} // The supervisor waits to hear again.
	l.Flush(full)
}

// EndTurn ends a turn of l. stuck says for how long some processors have finished nothing.
func (a *Answers) EndTurn(l *loop.Loop, stuck func(time.Time) time.Duration) {
	a.batch.Write()
	now := report{State: l.State(), begun: a.begun}
	a.flushForCallers(l, now.State)
	mayHold := a.flushes || now.Keeps || now.Waits
	if a.open.Load() == 0 || now == a.told || !mayHold {
		return
	}
	if !a.flushes {
		a.flushes = true
		a.session.Post(&proto.Hold{Flushes: true})
	}
	at := time.Now()
	held := &proto.Held{Idle: !now.UnderWay, Delivered: now.begun, Keeps: now.Keeps, Endless: now.Endless, Waits: now.Waits}
	switch {
	case now.UnderWay && a.told.UnderWay && (now.begun == a.told.begun || at.Sub(a.toldAt) < progressPeriod || stuck(at) > progressPeriod):
		return
	case !now.Due.IsZero():
		held.DueMS = max(1, now.Due.Sub(at).Milliseconds())
	}
	a.told, a.toldAt = now, at
	a.session.Post(held)
}

// flushForCallers does for callers' messages what the supervisor, which does not know of them, does for deliveries.
func (a *Answers) flushForCallers(l *loop.Loop, now loop.State) {
	switch {
	case !now.Keeps || a.serving.Load() == 0:
		a.patience.Stop()
		a.patience = nil
	case now.UnderWay:
	case a.session.Reading.Err() != nil:
		l.Post(func() { l.Flush(false) })
	case now.Endless && a.patience == nil && a.session.Config.TimeoutMS > 0:
		a.patience = l.After(time.Duration(a.session.Config.TimeoutMS)*time.Millisecond, func() {
			a.patience = nil
			l.Flush(false)
		})
	}
}
