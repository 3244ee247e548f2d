package dynamic

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/fanout"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// lookPeriod is how often a member that is ending is looked at.
const lookPeriod = 5 * time.Millisecond

// An output is a member of a dynamic output.
type output struct {
	plan *analyse.Plan
	tree *sink.Tree
	// entry retries by itself, which spares the other members a second copy.
	entry sink.Sink
	// refusing is set while the last write that has ended is to be tried again.
	refusing atomic.Bool
}

func (m *member) buildOutput(plan *analyse.Plan, at tree.Component) (err error) {
	if m.leadsBack(plan.All.Outputs) {
		return hint.Wrap(fmt.Errorf("%s names a resource that leads to its own dynamic output", m.path), "have it end in an output")
	}
	out := &output{plan: plan, tree: m.env.SinksOf(plan).NewTree()}
	m.output = out
	out.tree.Borrow(m.line.Tree)
	var place sink.Place
	if m.place != nil {
		place = *m.place
	}
	out.entry, err = out.tree.Insist(at, place, func(refusals []error) {
		out.refusing.Store(slices.ContainsFunc(refusals, func(refusal error) bool { return refusal != nil && !job.IsFinal(refusal) }))
	})
	return err
}

// leadsBack reports whether any of outputs is, or names a resource that has, the member's set. The gear's resources have no cycle.
func (m *member) leadsBack(outputs []tree.Component) bool {
	return slices.ContainsFunc(outputs, func(c tree.Component) bool {
		resource, known := m.env.Config.OutputResources[tree.Text(c.Fields)]
		if c.Kind != "resource" || !known {
			return c.Path == m.Path && c.Kind == "dynamic"
		}
		inner := tree.Flatten([]tree.Component{resource}, tree.Outputs)
		return m.leadsBack(slices.DeleteFunc(inner, m.env.Config.InDynamic))
	})
}

func (o *output) connected() bool {
	down, _ := o.tree.Unconnected()
	return len(down) == 0
}

// stop lets the writes that are under way end, so that they are not made twice, and closes the output.
func (o *output) stop(l *loop.Loop, outlet *fanout.Outlet) {
	l.Do(outlet.Pause)
	for deadline := time.Now().Add(stopGrace); outlet.InHand() && time.Now().Before(deadline); time.Sleep(lookPeriod) {
		if _, failing := o.tree.Unconnected(); failing || o.refusing.Load() {
			break
		}
		l.Do(o.tree.Flush) // More may have come through its processors.
	}
	o.close()
}

func (o *output) close() { closeTree(o.tree) }

func closeTree(t *sink.Tree) {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	t.Close(ctx)
}
