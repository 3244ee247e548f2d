// Package loop lets a worker's sinks do without locks: all that touches them runs in turns, one at a time.
// It also knows whether anything is under way, and what is held on purpose.
package loop

import (
	"slices"
	"sync"
	"time"
)

// A Loop runs turns. Methods other than Do and Post may be called only in one.
type Loop struct {
	mu       sync.Mutex
	posted   *Queue[func()]
	deferred []func()
	endTurn  func()

	underWay, waits int
	holders         []Holder
}

// New returns a loop that calls endTurn last in every turn.
func New(endTurn func()) *Loop {
	l := &Loop{posted: NewQueue[func()](), endTurn: endTurn}
	go l.runPosted()
	return l
}

// Do runs a turn on the calling goroutine.
func (l *Loop) Do(turn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	turn()
	for i := 0; i < len(l.deferred); i++ {
		l.deferred[i]()
	}
	clear(l.deferred)
	l.deferred = l.deferred[:0]
	l.endTurn()
}

// Post has event run soon, in one turn with the others that wait. It never blocks.
func (l *Loop) Post(event func()) { l.posted.Push(event) }

func (l *Loop) runPosted() {
	const perTurn = 1024
	for events := []func(){}; ; clear(events) {
		events = l.posted.Take(events[:0], perTurn)
		l.Do(func() {
			for _, event := range events {
				event()
			}
		})
	}
}

// Defer has finish run later in this turn, so that it can deal with all of the turn's work at once.
func (l *Loop) Defer(finish func()) { l.deferred = append(l.deferred, finish) }

// A Timer runs an event in a turn, unless it is stopped in an earlier one.
type Timer struct {
	timer   *time.Timer
	stopped bool
}

// After starts a timer.
func (l *Loop) After(delay time.Duration, event func()) *Timer {
	t := new(Timer)
	t.timer = time.AfterFunc(delay, func() {
		l.Post(func() {
			if !t.stopped {
				event()
			}
		})
	})
	return t
}

// Stop does nothing to a nil timer.
func (t *Timer) Stop() {
	if t != nil {
		t.stopped = true
		t.timer.Stop()
	}
}

// UnderWay changes the count of work that will come back in a later turn without the supervisor's help.
func (l *Loop) UnderWay(change int) { l.underWay += change }

// Waits changes the count of emits that wait to be settled.
func (l *Loop) Waits(change int) { l.waits += change }

// A Holder keeps messages on purpose: a batch policy or a window.
type Holder interface {
	// Due reports whether it has any, and when it will let some go by itself. That is the zero time for never.
	Due() (at time.Time, keeps bool)
	// Flush lets its oldest batch go now. With full, the cause is that the gear may hold no more.
	Flush(full bool)
}

// Add registers a holder. Those that it writes to come before it.
func (l *Loop) Add(h Holder) { l.holders = append(l.holders, h) }

// Remove takes Add back.
func (l *Loop) Remove(h Holder) {
	l.holders = slices.DeleteFunc(l.holders, func(other Holder) bool { return other == h })
}

// Flush flushes one holder, the nearest to the input that has messages: they may yet join a batch further on.
func (l *Loop) Flush(full bool) {
	for _, h := range slices.Backward(l.holders) {
		if _, keeps := h.Due(); keeps {
			h.Flush(full)
			return
		}
	}
}

// State is what the messages in a worker wait for.
type State struct {
	UnderWay, Waits bool
	// Keeps: a holder has some. Endless: one that has no time to let them go. Due is the first such time of the others.
	Keeps, Endless bool
	Due            time.Time
}

// State returns how things stand.
func (l *Loop) State() State {
	s := State{UnderWay: l.underWay > 0, Waits: l.waits > 0}
	for _, h := range l.holders {
		switch at, keeps := h.Due(); {
		case !keeps:
		case at.IsZero():
			s.Keeps, s.Endless = true, true
		case s.Due.IsZero() || at.Before(s.Due):
			s.Keeps, s.Due = true, at
		}
	}
	return s
}
