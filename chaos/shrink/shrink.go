// Package shrink makes a failing shape as small as it can be and still fail.
package shrink

import (
	"slices"

	"github.com/gearbox-project/gearbox/chaos/shape"
)

// Shrink returns a shape that fails, and from which no one thing can be taken. It asks only about shapes that keep the rules.
func Shrink(s shape.Shape, fails func(shape.Shape) bool) shape.Shape {
	tried := map[string]bool{s.String(): true}
	// A pass goes on from where a change was kept, since what came before it has only just been tried.
	for changed := true; changed; {
		changed = false
		for i, candidates := 0, smaller(s); i < len(candidates); i++ {
			candidate := candidates[i]
			candidate.Tidy()
			if tried[candidate.String()] || candidate.Check() != nil {
				continue
			}
			tried[candidate.String()] = true
			if fails(candidate) {
				s, changed = candidate, true
				candidates = smaller(s)
				i--
			}
		}
	}
	return s
}

// smaller returns the shapes that are one change away, the largest changes first.
func smaller(s shape.Shape) (all []shape.Shape) {
	try := func(change func(*shape.Shape)) {
		other := s.Clone()
		change(&other)
		all = append(all, other)
	}
	for gear := range s.Gears {
		if len(s.Gears) > 1 {
			try(func(o *shape.Shape) { o.Gears = slices.Delete(o.Gears, gear, gear+1) })
		}
	}
	for gear, g := range s.Gears {
		for i := range g.Steps {
			try(func(o *shape.Shape) { o.Gears[gear].Steps = slices.Delete(o.Gears[gear].Steps, i, i+1) })
		}
		for i := range g.BatchSteps {
			try(func(o *shape.Shape) { o.Gears[gear].BatchSteps = slices.Delete(o.Gears[gear].BatchSteps, i, i+1) })
		}
	}
	// A halt needs a gate and a gate needs a fault, so neither can go by itself.
	try(func(o *shape.Shape) {
		o.Fault = ""
		for i := range o.Gears {
			o.Gears[i].Steps = slices.DeleteFunc(o.Gears[i].Steps, func(step shape.Step) bool { return step.Part == "gate" })
		}
	})
	all = append(all, s.Plainer()...)
	for i, id := range s.PoisonIDs {
		try(func(o *shape.Shape) { o.PoisonIDs = slices.Delete(o.PoisonIDs, i, i+1) })
		if id > 1 {
			try(func(o *shape.Shape) { o.PoisonIDs = []int{1} })
		}
	}
	for _, messages := range []int{shape.MinMessages, s.Messages / 2} {
		try(func(o *shape.Shape) { o.Messages = messages })
	}
	return all
}
