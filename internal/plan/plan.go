// Package plan turns a scenario into what a supervisor runs: each gear checked
// and ready to start, the wiring between them, and the difference for a reload.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// Options is what a plan depends on besides the scenario.
type Options struct {
	// Engine is needed for built-in gears.
	Engine *engine.Engine
	// StateDir holds the sockets of plugins. Rack selects the gears to run; "" is all.
	StateDir, Rack string
	// HasOutsideBus is set if there is a NATS server that other racks can share.
	HasOutsideBus bool
	// MaxMessage is the largest message in bytes.
	MaxMessage int
	// Log gives its level to the gears that set none.
	Log zerolog.Logger
	// Running are the gears of a supervisor that reloads. One that is unchanged need not be checked again.
	Running []*Gear
	// Context cuts the checks short when it ends, and its cause is then the error. Default: it never does.
	Context context.Context
}

func (o Options) context() context.Context { return cmp.Or(o.Context, context.Background()) }

// Plan is a scenario that has passed its check.
type Plan struct {
	Name string
	// Gears are those that run on this rack, in the scenario's order.
	Gears []*Gear
	Wiring
	Warnings scenario.Problems
}

// Make checks a scenario and plans it. A bad scenario gives scenario.Problems,
// and a plan of which only the warnings are of use.
func Make(s *scenario.Scenario, options Options) (*Plan, error) {
	placed := place(s, options.Rack)
	here := slices.DeleteFunc(slices.Clone(s.Gears), func(gear *scenario.Gear) bool { return !placed.isHere(gear) })
	gears, gearProblems := planGears(here, options)
	wiring, wireProblems := placed.wire(options)
	problems := slices.Concat(s.Warnings, placed.checkRack(), gearProblems, checkStdin(gears), wireProblems, checkPorts(gears, s.Wires))
	problems.Sort()
	problems = slices.Compact(problems) // Each gear finds the same fault in a template.
	p := &Plan{Name: s.Name, Gears: gears, Wiring: wiring, Warnings: problems.Warnings()}
	return p, refusal(problems, options)
}

// ForGear checks and plans a gear that runs by itself. A bad one gives scenario.Problems.
func ForGear(gear *scenario.Gear, options Options) (*Gear, error) {
	gears, problems := planGears([]*scenario.Gear{gear}, options)
	if err := refusal(problems, options); err != nil {
		return nil, err
	}
	return gears[0], nil
}

// refusal returns the errors among problems, unless they come of checks that were cut short.
func refusal(problems scenario.Problems, options Options) error {
	errs := problems.Errors()
	switch {
	case len(errs) == 0:
		return nil
	case options.context().Err() != nil:
		return context.Cause(options.context())
	}
	return errs
}

func checkStdin(gears []*Gear) (problems scenario.Problems) {
	var reader string
	for _, g := range gears {
		if g.Traits.Stdin == engine.NoStdin {
			continue
		}
		if reader != "" {
			problems = append(problems, g.Problem("config.bento.input",
				fmt.Sprintf("gear %q reads stdin too", reader), "let one gear read it, and wire that gear to the other"))
		}
		reader = g.Name
	}
	return problems
}
