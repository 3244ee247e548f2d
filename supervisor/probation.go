package supervisor

import "time"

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
	if w.ready != nil && !w.proven && !w.dead {
		w.proven = !w.plan.Kind.IsCommand || w.answered || w.nextEmit > 0 || w.passesProbation()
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
	age, watch := time.Since(w.startedAt), w.link.Watch()
	defer watch.Close()
	return age > longestProbation || watch.Look().AwaitsInput() || (age > probation && !watch.Running())
}
