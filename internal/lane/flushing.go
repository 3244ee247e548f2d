package lane

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// A wire ends only once its messages are settled, and a batch that holds some of them may be waiting for
// just that. This file tells the gears when a wire has nothing more for them, or wants its messages back.

// hearingTime is how long after a message is stored its consumer may still leave it out of the backlog.
const hearingTime = 100 * time.Millisecond

// mayBeDry returns the wires of which it is worth asking whether all has been fetched.
func (l *Lane) mayBeDry(now time.Time) (wires []*fetcher) {
	for _, f := range l.fetchers {
		if !f.Local || f.stopped || f.excluded || f.handovers > 0 {
			continue
		}
		if now.Sub(l.storers[f.Subject].movedAt) >= hearingTime && f.inlet.MayBeDry() {
			wires = append(wires, f)
		}
	}
	return wires
}

// refreshed returns the wires whose backlogs it could bring up to date. The lock must not be held.
func (l *Lane) refreshed(wires []*fetcher) []*fetcher {
	return slices.DeleteFunc(wires, func(f *fetcher) bool { return f.reader.Refresh(l.host.Life()) != nil })
}

// markDry acts on fresh backlogs, unless more has been stored since moves.
func (l *Lane) markDry(wires []*fetcher, moves uint64) {
	for _, f := range wires {
		if l.storers[f.Subject].lastMove > moves {
			continue
		}
		backlog, _ := f.reader.State()
		f.inlet.SetCaughtUp(backlog <= uint64(f.held))
		f.lags = backlog > uint64(f.held)
	}
}

// reviewInlets tells each wire's gear where the wire comes from, and whether it can wait for a batch.
func (l *Lane) reviewInlets() {
	full := false
	for _, st := range l.storers {
		full = full || st.trouble != ""
	}
	for _, f := range l.fetchers {
		var follows *flow.Outlet
		if f.Local && !f.excluded && !f.stopped {
			follows = l.storers[f.Subject].outlet.Outlet
		}
		f.inlet.Follow(follows)
		switch {
		case f.leaving:
			f.inlet.SetPatience(flow.Urgent) // A reload waits for it.
		case full || l.bus.Crowds(f.Subject) || (f.lags && !l.bus.IsEmbedded()):
			f.inlet.SetPatience(flow.MayWait) // The stream needs the space, or another supervisor is waiting for us as we are for it.
		default:
			f.inlet.SetPatience(flow.Patient)
		}
	}
}
