package supervisor

import (
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// Scenario is a parsed scenario, or a plain Bento config read as a scenario of one gear.
type Scenario = scenario.Scenario

// Problem is one error or warning about a scenario, with its file, line, gear and cure.
type Problem = scenario.Problem

// Problems is the error that a bad scenario gives. It holds every problem found.
type Problems = scenario.Problems

// Load reads a scenario file. Each of set is a PATH=VALUE that overrides one field.
func Load(path string, set ...string) (*Scenario, error) {
	return scenario.Load(path, scenario.Options{Set: set})
}

// Parse is Load for a scenario in memory. Errors call it name.
func Parse(name string, text []byte) (*Scenario, error) {
	return scenario.Parse(name, text, scenario.Options{})
}

// Check is a dry run of New: it finds what is wrong with a scenario, and has no side effects.
func Check(s *Scenario, options Options) (warnings Problems, err error) {
	if options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	p, err := plan.Make(s, options.forPlan())
	return p.Warnings, err
}

func (o Options) forPlan() plan.Options {
	return plan.Options{
		Engine: o.Engine, StateDir: o.StateDir, Rack: o.Rack, HasOutsideBus: o.NATS.URL != "", MaxMessage: o.MaxMessage, Log: o.Log,
	}
}
