package shape

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// MinMessages leaves a message for each side of a fault.
const MinMessages = 3

// Check returns why a shape is no scenario that Gearbox accepts, or none that can be judged.
func (s Shape) Check() error {
	if len(s.Gears) == 0 || s.Messages < MinMessages {
		return fmt.Errorf("a shape needs a gear and %d messages", MinMessages)
	}
	if err := s.checkNames(); err != nil {
		return err
	}
	traits := traitsOf(s.allParts())
	for _, p := range s.allParts() {
		if p.needs&^traits != 0 || p.shuns&traits != 0 {
			return fmt.Errorf("%q does not go with the other parts", p.name)
		}
	}
	for gear := range s.Gears {
		if err := firstBroken(s.gearRules(gear)); err != nil {
			return fmt.Errorf("gear %s: %w", GearName(gear), err)
		}
	}
	return firstBroken(s.rules())
}

func (s Shape) checkNames() error {
	var unknown []error
	look := func(table []part, name string) {
		if !slices.ContainsFunc(table, func(p part) bool { return p.name == name }) {
			unknown = append(unknown, hint.Wrap(fmt.Errorf("there is no part %q", name), "the parts are in chaos/shape/parts.go"))
		}
	}
	for _, c := range s.choices() {
		look(c.table, *c.name)
	}
	return errors.Join(unknown...)
}

type rule struct {
	broken bool
	says   string
}

func firstBroken(rules []rule) error {
	for _, r := range rules {
		if r.broken {
			return errors.New(r.says)
		}
	}
	return nil
}

func (s Shape) rules() []rule {
	path := s.path()
	poisoned := slices.IndexFunc(path, isPoisoned)
	needs := find(poisons, s.Poison).needs
	return []rule{
		{(s.Poison != "") != (poisoned >= 0), "poison needs a poisoned step"},
		{(s.Poison != "") != (len(s.PoisonIDs) > 0), "poison needs ids"},
		{poisoned >= 0 && needs&^find(steps, path[poisoned].Part).traits != 0, "the step cannot take that poison"},
		{slices.ContainsFunc(s.PoisonIDs, func(id int) bool { return id < 0 || id >= s.Messages || filtered(id) }), "poison is a message that no filter drops"},
		{s.Has(Aimed) != (s.Victim() >= 0), "a fault that is aimed needs a victim"},
		{find(faults, s.Fault).needs&Child != 0 && !s.GearHas(s.Victim(), Child), "the victim has no child"},
		{s.Has(Timed) && !s.Has(Fed|Gate|RefusesAWhile), "without a gate the run could end before the fault"},
		{s.Has(Responds) && len(s.Gears) > 1, "only the gear that was called can respond"},
		{s.Has(RefusesAWhile) && s.Has(TriesAgain) && s.Poison != "", "retry_for cannot be both long and short"},
		{s.Has(Replays) && (s.Poison == "" || !slices.Contains([]string{"", "dead_letter", "retry"}, s.OnError)), "there would be no dead letters to replay"},
		{s.Fault == "flood" && s.Poison != "", "a flood has no poison"},
	}
}

func (s Shape) gearRules(gear int) []rule {
	g, has := s.Gears[gear], func(traits Trait) bool { return s.GearHas(gear, traits) }
	// A program is the whole of its gear, so it stands for the input, the steps or the sink, and for no more.
	roles := len(g.Steps)
	if gear == 0 {
		roles++
	}
	if gear == s.Last() {
		roles++
	}
	bentoOnly := g.Buffer != "" || g.Batch != "" || find(tunings, g.Tuning).resources != "" || gear == s.Last() && s.Wrapper != ""
	return []rule{
		{has(Program) && (roles > 1 || bentoOnly), "a program is a gear by itself"},
		{g.Batch == "" && len(g.BatchSteps) > 0, "there is no batch policy for the steps"},
		{has(AtSink) && gear != s.Last(), "it has no sink"},
		{has(AtSink) && has(Copies|Shares) && len(g.BatchSteps) > 0, "the second output would miss the sink's steps"},
		{gear == 0 && g.Lane != "", "no wire leads to it"},
		{has(Replicated) && (gear == 0 || has(Stateful)), "a gear with an input or state has one replica"},
	}
}

// path returns all steps in the order in which a message meets them.
func (s Shape) path() (all []Step) {
	for _, g := range s.Gears {
		all = append(all, g.path()...)
	}
	return all
}

// choice is a place in a shape that names a row of a table.
type choice struct {
	name  *string
	table []part
}

func (s *Shape) choices() []choice {
	all := []choice{{&s.Fault, faults}, {&s.Wrapper, wrappers}, {&s.OnError, policies}, {&s.Sink, sinks}, {&s.Input, inputs}, {&s.Poison, poisons}}
	for i := range s.Gears {
		g := &s.Gears[i]
		all = append(all, choice{&g.Lane, lanes}, choice{&g.Buffer, buffers}, choice{&g.Batch, batches}, choice{&g.Tuning, tunings})
	}
	for _, step := range s.steps() {
		all = append(all, choice{&step.Part, steps})
	}
	return all
}

// steps returns every step, for changing.
func (s *Shape) steps() (all []*Step) {
	for _, g := range s.Gears {
		for _, list := range [][]Step{g.Steps, g.BatchSteps} {
			for i := range list {
				all = append(all, &list[i])
			}
		}
	}
	return all
}

// Plainer returns the shapes in which one part has given way to the first of its table. Some may break the rules.
func (s Shape) Plainer() (plainer []Shape) {
	for i, c := range s.choices() {
		if *c.name != c.table[0].name {
			other := s.Clone()
			*other.choices()[i].name = c.table[0].name
			plainer = append(plainer, other)
		}
	}
	return plainer
}

// Tidy removes what is left over from a fault, a poison, a wire or a batch policy that the shape no longer has.
func (s *Shape) Tidy() {
	s.PoisonIDs = slices.DeleteFunc(s.PoisonIDs, func(id int) bool { return id >= s.Messages || s.Poison == "" })
	for _, step := range s.steps() {
		step.Poisoned = step.Poisoned && s.Poison != ""
	}
	for i := range s.Gears {
		g := &s.Gears[i]
		g.Victim = g.Victim && s.Has(Aimed)
		if i == 0 {
			g.Lane = ""
		}
		if g.Batch == "" {
			g.Steps, g.BatchSteps = g.path(), nil
		}
	}
}
