package sink

import (
	"maps"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// This file is for the trees that come and go while a worker runs: those of a dynamic component's members.

// LendResources builds the output resources for every sort of place, so that other trees may Borrow them.
func (t *Tree) LendResources() error {
	for _, label := range slices.Sorted(maps.Keys(t.env.Resources)) {
		for _, at := range []Place{{}, {exempt: true}, {caught: true}, {exempt: true, caught: true}} {
			if _, err := t.resource(label, at); err != nil {
				return err
			}
		}
	}
	return nil
}

// Borrow has an empty tree use the output resources that another lends, and leave them open when it closes.
func (t *Tree) Borrow(from *Tree) {
	maps.Copy(t.resources, from.resources)
	maps.Copy(t.policiesIn, from.policiesIn)
}

// Insist builds an output that tries again what is refused, until that is past hope or the tree closes. tried is shown the end of each try.
func (t *Tree) Insist(c tree.Component, at Place, tried Done) (Sink, error) {
	s, err := t.retrying(c, at, endlessBackOff)
	r := s.(*retrier)
	to := r.to
	r.to = Func(func(batch service.MessageBatch, done Done) {
		to.Write(batch, func(refusals []error) {
			tried(refusals)
			done(refusals)
		})
	})
	return r, err
}
