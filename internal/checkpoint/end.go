package checkpoint

import (
	"errors"
	"slices"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/flow"
)

// Ending is how a run has ended.
type Ending struct {
	// Drained is set if the workers ended by themselves, with all settled.
	Drained bool
	// Halt is the error of a Stop, of the drain's deadline or of a closed stdout, if one of those ended it.
	Halt error
	// Unwanted is set if the run only prints, and the reader of stdout has seen enough.
	Unwanted bool
	// NeedsMending is set if a gear cannot work. The user will mend it, and try again.
	NeedsMending bool
	// Backlog is set if a guaranteed wire may still hold messages for this run's gears.
	Backlog bool
	// Letters counts the dead letters that are stored now, of any run.
	Letters int
}

// Outcome is what a run has left to the next.
type Outcome struct {
	// Stored counts the messages that were unsettled, and are now stored input.
	Stored int
	// Interrupted is set for a job that is not finished. It wraps ErrInterrupted and Ending.Halt.
	Interrupted error
	// Finished is set for a job that is. FailedEarlier then counts the messages that failed in its earlier runs.
	Finished      bool
	FailedEarlier int
	// Mended counts the job's failures, of any of its runs, whose dead letters have since been replayed or purged.
	Mended int
	// Strays counts the messages of stored input that became dead letters for want of a queue.
	Strays int
	// Trouble is why something could not be stored or erased.
	Trouble error
}

// End empties the net of a run that has halted, whose workers are gone. It stores what is unsettled, and the last checkpoints.
func (r *Run) End(gears []*flow.Gear, how Ending) (outcome Outcome) {
	l := &r.layout
	outcome.Strays = r.restorer.strays
	if l.job && how.Unwanted {
		r.net.Abandon()
		outcome.Trouble = r.erase()
		return outcome
	}
	cutShort := r.cutShort || r.readsWithoutCursor(gears)
	stored, err := r.storeLeftovers(how)
	outcome.Trouble = err

	last := r.Snapshot(gears)
	last.record.Drained = how.Drained
	if how.NeedsMending && r.left.Scenario == anyScenario {
		last.record.Scenario = anyScenario
	}
	if l.job && !cutShort && isFinished(&last, how) {
		outcome.Finished, outcome.FailedEarlier, outcome.Trouble = true, r.left.Failed, r.erase()
		outcome.Mended = max(0, last.record.Lettered-how.Letters)
		if how.Letters > 0 && r.store != nil {
			outcome.Trouble = errors.Join(outcome.Trouble, r.store.markFinished())
		}
		return outcome
	}
	if err := r.Store(last); err != nil {
		outcome.Trouble = err
	} else {
		outcome.Stored = stored
	}
	if l.job {
		outcome.Interrupted = interruption(r.stored.record, l, how.Halt)
	}
	return outcome
}

func (r *Run) erase() error {
	if r.store == nil {
		return nil
	}
	return r.store.erase()
}

func (r *Run) storeLeftovers(how Ending) (count int, err error) {
	l := &r.layout
	readsThemAgain := l.job && len(l.resuming) == 0
	if r.store == nil || how.Unwanted || readsThemAgain {
		r.net.Abandon()
		return 0, nil
	}
	leftovers := r.net.Leftovers()
	if len(leftovers) > 0 {
		number := r.restorer.nextNumber()
		if err := r.store.putInput(number, leftovers, l.senders); err != nil {
			r.net.Abandon()
			return 0, err
		}
		r.restorer.inputs = append(r.restorer.inputs, newInput(number, len(leftovers)))
	}
	r.net.LeftoversStored()
	return len(leftovers), nil
}

func isFinished(s *Snapshot, how Ending) bool {
	l := &s.layout
	if how.Backlog || len(s.record.Inputs) > 0 || (!how.Drained && len(l.startingOver) > 0) {
		return false
	}
	return !slices.ContainsFunc(l.resuming, func(name string) bool {
		state := s.gears[name]
		return state != nil && !cursor.AtEnd(state.Kept)
	})
}
