package supervisor

import (
	"time"

	"github.com/gearbox-project/gearbox/internal/scenario"
)

// A plain command cannot say that it is ready. It has come up once it waits for
// its input, or has lived for a while and stopped computing.
const (
	commandProbation = 2 * time.Second
	// A source has no input to wait for, and while it is on probation nothing flows.
	sourceProbation  = 300 * time.Millisecond
	longestProbation = 10 * time.Second
	// probationPeriod is how often those who wait for a worker look at it.
	probationPeriod = 10 * time.Millisecond
)

// hasComeUp reports whether the worker has got through its set-up. It may let go of the lock meanwhile.
func (w *worker) hasComeUp() bool {
	plain := w.plan.Type == scenario.Exec || w.plan.Type == scenario.Subprocess
	if w.ready != nil && !w.proven && !w.dead {
		w.proven = !plain || w.answered || w.nextEmit > 0 || w.passesProbation()
	}
	if w.dead {
		return w.hasEndedWell() // A source may be done before we have even let it speak.
	}
	return w.proven && w.cause == nil
}

func (w *worker) passesProbation() bool {
	probation, sup := commandProbation, w.gear.sup
	if w.ready.Source {
		probation = sourceProbation
	}
	sup.Unlock()
	defer sup.Lock()
	age := time.Since(w.startedAt)
	return age > longestProbation || w.link.AwaitsInput() || (age > probation && !w.link.IsComputing())
}
