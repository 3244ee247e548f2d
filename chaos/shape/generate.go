package shape

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

// Generate returns the shape of a seed. It changes when the tables do.
func Generate(seed uint64) Shape {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	for {
		// These are kept through many tries, so that the choosy ones are as frequent as their weights say.
		base := Shape{Input: d.pick(inputs), Fault: d.pick(faults), Poison: d.pick(poisons), OnError: d.pick(policies)}
		gears := []int{1, 1, 2, 3, 3, 4}[d.IntN(6)]
		// A response needs a caller and a single gear, and would otherwise hardly ever be drawn.
		if find(inputs, base.Input).has(Posted) && d.IntN(3) == 0 {
			base.Sink, gears = "sync_response", 1
		}
		for range 300 {
			if s := d.complete(base, gears); s.Check() == nil {
				return s
			}
		}
	}
}

// longJob more messages put the end of a job beyond what its source reads ahead of a stop, so that the next run has to resume.
const longJob = 1000

type dice struct{ *rand.Rand }

func (d dice) pick(table []part) string {
	var names []string
	for _, p := range table {
		names = append(names, slices.Repeat([]string{p.name}, max(1, p.weight))...)
	}
	return names[d.IntN(len(names))]
}

// pickSteps draws among the programs, or among the processors.
func (d dice) pickSteps(count int, programs bool) (picked []Step) {
	table := slices.DeleteFunc(slices.Clone(steps), func(p part) bool { return p.has(Program) != programs })
	for range count {
		picked = append(picked, Step{Part: d.pick(table)})
	}
	return picked
}

func (d dice) complete(s Shape, gears int) Shape {
	s.Messages, s.Sink, s.Gears = 8+d.IntN(40), cmp.Or(s.Sink, d.pick(sinks)), make([]Gear, gears)
	if !find(sinks, s.Sink).has(Program) {
		s.Wrapper = d.pick(wrappers)
	}
	for gear := range s.Gears {
		s.Gears[gear] = d.gear(s, gear)
	}
	if s.Has(Timed) && (!s.Has(Fed) || d.IntN(2) == 0) {
		g := &s.Gears[d.IntN(gears)]
		g.Steps = slices.Insert(g.Steps, d.IntN(len(g.Steps)+1), Step{Part: "gate"})
	}
	s.Gears[d.IntN(gears)].Victim = true
	if all := s.steps(); len(all) > 0 {
		all[d.IntN(len(all))].Poisoned = true
		s.PoisonIDs = slices.Compact(slices.Sorted(slices.Values([]int{d.IntN(s.Messages), d.IntN(s.Messages)})))
	}
	if s.Has(Files) && !s.Has(StartsOver|NoCheckpoint) && s.Has(RunsAgain) {
		s.Messages += longJob
	}
	s.Tidy()
	return s
}

// gear fills a gear that so far has only its input or sink, if any.
func (d dice) gear(s Shape, gear int) Gear {
	g := Gear{Lane: d.pick(lanes), Tuning: d.pick(tunings)}
	switch between := gear > 0 && gear < s.Last(); {
	case s.GearHas(gear, Program):
	case between && d.IntN(3) > 0:
		g.Steps = d.pickSteps(1, true)
	default:
		g.Steps, g.Buffer, g.Batch = d.pickSteps(d.IntN(4), false), d.pick(buffers), d.pick(batches)
		if g.Batch != "" {
			g.BatchSteps = d.pickSteps(d.IntN(3), false)
		}
	}
	return g
}
