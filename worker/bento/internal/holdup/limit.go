package holdup

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

// sharedIntervals is for how many of its intervals a limit that an input also asks can explain that nothing moves.
const sharedIntervals = 3

// Limit follows one rate limit, or several that cannot be told apart. Any goroutine may call its methods.
type Limit struct {
	Labels []string
	// Interval is the longest that it tells anyone to wait.
	Interval time.Duration
	// OfInputs and OfWork say who asks it: inputs, and processors or outputs.
	OfInputs, OfWork bool
	// CountsLate is set for an engine binary's, whose counters come late and in no order.
	CountsLate bool

	// deniedAt is when it last told someone to wait, and denying is set until it is asked again.
	deniedAt atomic.Pointer[time.Time]
	denying  atomic.Bool
	// waitedSince is the start of the run of looks that have found a wait. It is the Watch's.
	waitedSince time.Time
}

// Asked notes that someone asks it for leave to go on. All who waited wake together, so the wait is over unless Denied follows.
func (l *Limit) Asked() { l.denying.Store(false) }

// Denied notes that it has told someone to wait.
func (l *Limit) Denied(now time.Time) {
	l.deniedAt.Store(&now)
	l.denying.Store(true)
}

// waitedOn reports whether anyone has waited on it since the last look.
func (l *Limit) waitedOn(lastLook, now time.Time) bool {
	at := l.deniedAt.Load()
	waited := at != nil && (at.After(lastLook) || (l.denying.Load() && lastLook.Sub(*at) < l.Interval))
	if !waited {
		l.waitedSince = time.Time{}
	} else if l.waitedSince.IsZero() {
		l.waitedSince = now
	}
	return waited
}

// holdsWork reports whether a wait on it can be why no message has come to an output since arrivedAt.
// It does not tell whose wait that is, and an input's must not hide a hang for ever.
func (l *Limit) holdsWork(arrivedAt, now time.Time) bool {
	return l.OfWork && (!l.OfInputs || min(now.Sub(arrivedAt), now.Sub(l.waitedSince)) < sharedIntervals*l.Interval)
}

// Listener returns what is to be called when a counter of the engine's rises, or nil if that tells nothing of a limit.
func (w *Watch) Listener(counter, label string) func(by int64) {
	for _, limit := range w.Limits {
		switch {
		case label != "" && !slices.Contains(limit.Labels, label):
		case counter == benthos.LimitDenied:
			return func(int64) { limit.Denied(time.Now()) }
		case counter == benthos.LimitAsked && !limit.CountsLate:
			return func(int64) { limit.Asked() }
		}
	}
	return nil
}
