package replica

import (
	"fmt"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/link"
)

const (
	// A plain command cannot say that it is ready. It has come up once it waits for
	// its input, or has lived this long and stopped computing.
	commandTrial = 2 * time.Second
	// A source has no input to wait for, and nothing flows during its trial.
	sourceTrial  = 300 * time.Millisecond
	longestTrial = 10 * time.Second
	// A source that has been silent this long may have been stopped by a signal.
	suspiciousSilence = 500 * time.Millisecond
)

// CheckDeadlines kills the worker if it is overdue.
func (l *Life) CheckDeadlines(now time.Time) {
	log, limits := &l.set().config.Log, &l.plan().Supervise
	if l.state == Starting && l.Age(now) > limits.StartTimeout {
		l.Kill(flow.KindHung, fmt.Sprintf("not ready within start_timeout (%s)", limits.StartTimeout))
	}
	if l.state != Working {
		return
	}
	switch quiet, held := l.traffic.QuietFor(now), l.Load().Held; {
	case l.traffic.Stage() == flow.Finishing && quiet > link.Grace:
		log.Warn().Msg("the worker did not exit at the end of its input; sending SIGTERM, then SIGKILL")
		l.record(&cause{sort: planned})
		l.process.Terminate()
	case !l.retireBy.IsZero() && now.After(l.retireBy):
		log.Warn().Int("in_flight", held).Msg("the worker did not finish in time; what it holds will be replayed")
		l.Dismiss()
	case held > 0 && quiet > l.timeout():
		l.Kill(flow.KindHung, fmt.Sprintf("no answer within timeout (%s)", l.timeout()))
	}
}

// IsSilentSource reports whether it is worth finding out if a signal has stopped the worker.
// A source owes no answer, so nothing else would tell that from a wait for input.
func (l *Life) IsSilentSource(now time.Time) bool {
	return l.state == Working && l.traffic.Reading() && now.Sub(l.emittedAt) > suspiciousSilence
}

// SeenSuspended takes the finding, and kills a source that has been stopped for its timeout.
func (l *Life) SeenSuspended(suspended bool, now time.Time) {
	switch limit := l.plan().Supervise.Timeout; {
	case !suspended || l.state != Working:
		l.suspendedAt = time.Time{}
	case l.suspendedAt.IsZero() || l.emittedAt.After(l.suspendedAt):
		l.suspendedAt = now
	case now.Sub(l.suspendedAt) > limit:
		l.Kill(flow.KindHung, fmt.Sprintf("stopped by a signal for longer than timeout (%s)", limit))
	}
}

// Activity is what a look at a process has shown. The zero value shows nothing.
type Activity struct{ AwaitsInput, Idle bool }

// NeedsLook reports whether only a look at its process can tell that the worker has come up.
func (l *Life) NeedsLook() bool {
	load := l.Load()
	return l.IsReady() && !l.cameUp && l.plan().Kind.IsCommand && !load.HasAnswered && load.Emitted == 0
}

// HasComeUp reports whether the worker has got through its set-up.
func (l *Life) HasComeUp(seen Activity, now time.Time) bool {
	switch {
	case l.state == Exited:
		return l.hasEndedWell() // A source may be done before we have even let it speak.
	case l.ready == nil || l.cause != nil:
		return false
	case !l.NeedsLook():
		return true
	}
	trial := commandTrial
	if l.ready.Source {
		trial = sourceTrial
	}
	l.cameUp = seen.AwaitsInput || l.Age(now) > longestTrial || (l.Age(now) > trial && seen.Idle)
	return l.cameUp
}
