// Package conform tests a program against the worker protocol. It plays the
// supervisor, and judges frames only: what a worker does to bodies is its own affair.
package conform

import (
	"errors"
	"iter"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/proc"
)

// Options says what to test.
type Options struct {
	Command proc.Spec
	// Settings is what the worker is configured with.
	Settings map[string]any
	// Timeout is how long the worker may take over each step, starting included.
	Timeout time.Duration
}

// Outcome is the result of one check.
type Outcome struct {
	// Name is one word for the check, and Rule is what it asks of a worker.
	Name, Rule string
	// Err says what the worker got wrong, with the cure on a hint line. It is nil if all was well.
	Err error
	// Printed holds the last lines of text from a worker that failed.
	Printed []string
}

// Run makes the checks that suit the worker, each on a fresh process. It stops
// early if the handshake fails, since nothing can be learnt without one.
func Run(options Options) iter.Seq[Outcome] {
	return func(yield func(Outcome) bool) {
		keeper := proc.NewKeeper()
		defer keeper.Close()
		source := false
		for _, c := range checks {
			if (c.of == processors && source) || (c.of == sources && !source) {
				continue
			}
			p, err := start(keeper, options)
			outcome := Outcome{Name: c.name, Rule: c.rule, Err: err}
			if err == nil {
				outcome.Err = c.make(p)
				if printed := p.close(); outcome.Err != nil {
					outcome.Printed = printed
				}
				source = source || (p.ready != nil && p.ready.Source)
			}
			if !yield(outcome) || (outcome.Err != nil && c.of == handshake) {
				return
			}
		}
	}
}

func (c check) make(p *peer) error {
	err := c.run(p)
	if err != nil && !hasCure(err) {
		return hint.Wrap(err, c.hint)
	}
	return err
}

// hasCure reports whether a mistake has a cure of its own, which is better than its check's.
func hasCure(mistake error) bool { return errors.As(mistake, new(*hint.Error)) }
