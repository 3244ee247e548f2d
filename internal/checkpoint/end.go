package checkpoint

import (
	"slices"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/flow"
)

// Ending is how a run has ended.
type Ending struct {
	// Drained is set if the workers ended by themselves, with all settled.
	Drained bool
	// Halt is the error of a Stop or of the drain's deadline, if one of those ended it.
	Halt error
	// StdoutClosed is set if the reader of stdout has seen enough.
	StdoutClosed bool
	// Backlog is set if a guaranteed wire may still hold messages for this run's gears.
	Backlog bool
}

// Outcome is what a run has left to the next.
type Outcome struct {
	// Stored counts the messages that were unsettled, and are now stored input.
	Stored int
	// Interrupted is set for a job that is not finished. It wraps ErrInterrupted and Ending.Halt.
	Interrupted error
	// FailedEarlier counts the messages that failed in the earlier runs of a job that is now finished.
	FailedEarlier int
	// Trouble is why something could not be stored or erased.
	Trouble error
}

// End empties the net of a run that has halted, whose workers are gone. It stores what is unsettled, and the last checkpoints.
func (r *Run) End(gears []*flow.Gear, how Ending) (outcome Outcome) {
	cutShort := r.cutShort || r.readsWithoutCursor(gears)
	stored, err := r.storeLeftovers(how)
	outcome.Trouble = err

	last := r.Snapshot(gears)
	last.record.Drained = how.Drained
	if r.layout.job && (how.StdoutClosed || (!cutShort && isFinished(&last, how))) {
		outcome.FailedEarlier = r.left.Failed
		if r.store != nil {
			outcome.Trouble = r.store.erase()
		}
		return outcome
	}
	if err := r.Store(last); err != nil {
		outcome.Trouble = err
	} else {
		outcome.Stored = stored
	}
	if r.layout.job {
		outcome.Interrupted = interruption(r.stored.record, &r.layout, how.Halt)
	}
	return outcome
}

func (r *Run) storeLeftovers(how Ending) (count int, err error) {
	l := &r.layout
	readsThemAgain := l.job && (len(l.resuming) == 0 || l.settlesEarly)
	var leftovers []flow.Leftover
	if r.store != nil && !how.StdoutClosed && !readsThemAgain {
		leftovers = r.net.Leftovers()
	}
	number := r.restorer.nextNumber()
	if len(leftovers) > 0 {
		err = r.store.putInput(number, leftovers)
	}
	if len(leftovers) == 0 || err != nil {
		r.net.Abandon()
		return 0, err
	}
	r.net.LeftoversStored()
	r.restorer.inputs = append(r.restorer.inputs, newInput(number, len(leftovers)))
	return len(leftovers), nil
}

func isFinished(s *Snapshot, how Ending) bool {
	l := &s.layout
	if how.Backlog || len(s.record.Inputs) > 0 || (!how.Drained && (l.settlesEarly || len(l.startingOver) > 0)) {
		return false
	}
	return !slices.ContainsFunc(l.resuming, func(name string) bool {
		state := s.gears[name]
		return state != nil && !cursor.AtEnd(state.Kept)
	})
}
