// Package shape composes scenarios from a table of parts, and says what each should come to.
package shape

import (
	"encoding/json"
	"slices"
)

// Shape is a chain of gears, the messages that go through it, and what goes wrong meanwhile.
// Its strings are the names of parts; an empty one means none.
type Shape struct {
	Input string `json:"input"`
	// The first of Gears has the input, and the last has the sink.
	Gears   []Gear `json:"gears"`
	Wrapper string `json:"wrapper,omitempty"`
	Sink    string `json:"sink"`
	// OnError applies to every gear.
	OnError string `json:"on_error,omitempty"`
	// Messages is how many there are. Their ids count from 0.
	Messages int `json:"messages"`
	// Poison is what the poisoned step does with the messages of PoisonIDs.
	Poison    string `json:"poison,omitempty"`
	PoisonIDs []int  `json:"poison_ids,omitempty"`
	Fault     string `json:"fault,omitempty"`
}

// Gear is one link of the chain.
type Gear struct {
	// Lane is that of the wire into it.
	Lane   string `json:"lane,omitempty"`
	Buffer string `json:"buffer,omitempty"`
	// Steps are its processors, or the one program that it is.
	Steps []Step `json:"steps,omitempty"`
	Batch string `json:"batch,omitempty"`
	// BatchSteps are the processors of its batch policy.
	BatchSteps []Step `json:"batch_steps,omitempty"`
	Tuning     string `json:"tuning,omitempty"`
	// Victim marks the gear that the fault is aimed at.
	Victim bool `json:"victim,omitempty"`
}

// Step is a processor or a program.
type Step struct {
	Part     string `json:"part"`
	Poisoned bool   `json:"poisoned,omitempty"`
}

// Parse reads what String wrote.
func Parse(text string) (Shape, error) {
	var s Shape
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return s, err
	}
	return s, s.Check()
}

func (s Shape) String() string {
	text, _ := json.Marshal(s) // It holds nothing that could fail.
	return string(text)
}

// Clone returns a copy that shares nothing.
func (s Shape) Clone() Shape {
	s.Gears, s.PoisonIDs = slices.Clone(s.Gears), slices.Clone(s.PoisonIDs)
	for i, g := range s.Gears {
		s.Gears[i].Steps, s.Gears[i].BatchSteps = slices.Clone(g.Steps), slices.Clone(g.BatchSteps)
	}
	return s
}

// Last is the index of the gear with the sink.
func (s Shape) Last() int { return len(s.Gears) - 1 }

// Victim is the index of the gear that the fault is aimed at, or -1.
func (s Shape) Victim() int { return slices.IndexFunc(s.Gears, func(g Gear) bool { return g.Victim }) }

// Poisoned is the index of the gear with the poisoned step, or -1.
func (s Shape) Poisoned() int {
	return slices.IndexFunc(s.Gears, func(g Gear) bool { return slices.ContainsFunc(g.path(), isPoisoned) })
}

func isPoisoned(step Step) bool { return step.Poisoned }

// path returns a gear's steps in the order in which a message meets them.
func (g Gear) path() []Step {
	if find(batches, g.Batch).has(AtInput) {
		return slices.Concat(g.BatchSteps, g.Steps)
	}
	return slices.Concat(g.Steps, g.BatchSteps)
}

// partsOf returns the parts that make up one gear.
func (s Shape) partsOf(gear int) []part {
	g := s.Gears[gear]
	used := []part{find(lanes, g.Lane), find(buffers, g.Buffer), find(batches, g.Batch), find(tunings, g.Tuning)}
	for _, step := range g.path() {
		used = append(used, find(steps, step.Part))
	}
	if gear == 0 {
		used = append(used, find(inputs, s.Input))
	}
	if gear == s.Last() {
		used = append(used, find(wrappers, s.Wrapper), find(sinks, s.Sink))
	}
	return used
}

func (s Shape) allParts() []part {
	used := []part{find(policies, s.OnError), find(poisons, s.Poison), find(faults, s.Fault)}
	for gear := range s.Gears {
		used = append(used, s.partsOf(gear)...)
	}
	return used
}

// Has reports whether any part has one of the traits.
func (s Shape) Has(traits Trait) bool { return traitsOf(s.allParts())&traits != 0 }

// GearHas reports whether any part of a gear has one of the traits. Gear -1 has none.
func (s Shape) GearHas(gear int, traits Trait) bool {
	return gear >= 0 && traitsOf(s.partsOf(gear))&traits != 0
}

// Disrupted reports whether the fault or the poison ends a process of a gear that has one of the traits.
func (s Shape) Disrupted(traits Trait) bool {
	return s.Has(KillsVictim) && s.GearHas(s.Victim(), traits) || s.Has(KillsPoisoned) && s.GearHas(s.Poisoned(), traits) ||
		s.Has(Halts) && s.Has(traits)
}
