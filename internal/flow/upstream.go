package flow

import "slices"

// This file finds out what may still reach a gear.

// upstream returns g, and then all unfinished gears that lead to it, over guaranteed wires too.
func (g *Gear) upstream() []*Gear {
	gears := append(make([]*Gear, 0, 8), g)
	add := func(f *feeder) {
		if f.owner != nil && !f.finished && !slices.Contains(gears, f.owner) {
			gears = append(gears, f.owner)
		}
	}
	for i := 0; i < len(gears); i++ {
		for _, f := range gears[i].queue.feeders {
			add(f)
			if f.follows == nil {
				continue
			}
			for _, before := range f.follows.feeders {
				add(before)
			}
		}
	}
	return gears
}

// takesFromOutside reports whether the gear has a source or an inlet that may bring messages which are not yet in the run.
func (g *Gear) takesFromOutside() bool {
	isOpen := func(f *feeder) bool { return f.owner == nil && f.follows == nil && !f.finished }
	return g.sourceOpen || slices.ContainsFunc(g.queue.feeders, isOpen)
}

// hasInputUnderWay reports whether messages wait for the gear, in its queue or on a guaranteed wire.
func (g *Gear) hasInputUnderWay() bool {
	bringsMore := func(f *feeder) bool { return f.follows != nil && !f.isDry() }
	return g.Waiting() > 0 || slices.ContainsFunc(g.queue.feeders, bringsMore)
}

// isDry reports whether an inlet has put all that has been sent to the outlet that it follows.
func (f *feeder) isDry() bool { return (f.finished || f.caughtUp) && f.follows.IsIdle() }

// isStarved reports whether nothing more can reach the gear before it has answered what it holds.
func (g *Gear) isStarved() bool {
	if g.takesFromOutside() || g.hasInputUnderWay() {
		return false
	}
	bringsMore := func(from *Gear) bool {
		if from.takesFromOutside() || from.hasInputUnderWay() || slices.ContainsFunc(from.workers, (*Worker).isBusy) {
			return true
		}
		// An earlier batch is flushed first. In a cycle none is earlier.
		return slices.ContainsFunc(from.workers, (*Worker).keeps) && !slices.Contains(from.upstream(), g)
	}
	return !slices.ContainsFunc(g.upstream()[1:], bringsMore)
}

// expectsMoreFrom reports whether messages are moving through a gear between origin and g.
func (g *Gear) expectsMoreFrom(origin *feeder) bool {
	return slices.ContainsFunc(g.upstream()[1:], func(between *Gear) bool {
		moves := between.Waiting() > 0 || slices.ContainsFunc(between.workers, (*Worker).isBusy)
		isFed := func(from *Gear) bool { return slices.Contains(from.queue.feeders, origin) }
		return moves && between != origin.owner && slices.ContainsFunc(between.upstream(), isFed)
	})
}
