package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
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
	p, err := makePlan(s, options)
	return p.warnings, err
}

// plan is a scenario that has passed its check.
type plan struct {
	name  string
	gears []*gearPlan
	wiring
	warnings Problems
}

// gearPlan is all that it takes to start a gear's workers.
type gearPlan struct {
	*scenario.Gear
	traits    engine.Traits
	configure proto.Configure
	process   proc.Spec
	transport link.Transport
	// How its window is cut into deliveries.
	framesPerWindow, frameBytes int
}

func makePlan(s *Scenario, options Options) (plan, error) {
	p, placed := plan{name: s.Name}, place(s, options.Rack)
	problems := slices.Concat(s.Warnings, placed.checkRack())
	var stdinReader string
	for _, gear := range s.Gears {
		if !placed.isHere(gear) {
			continue
		}
		gp, found := planGear(gear, options)
		p.gears, problems = append(p.gears, gp), append(problems, found...)
		if gp.traits.Stdin == engine.NoStdin {
			continue
		}
		if stdinReader != "" {
			problems = append(problems, gear.Problem("config.bento.input",
				fmt.Sprintf("gear %q reads stdin too", stdinReader), "let one gear read it, and wire that gear to the other"))
		}
		stdinReader = gear.Name
	}
	var wireProblems Problems
	p.wiring, wireProblems = placed.wire(options)
	problems = slices.Concat(problems, wireProblems, checkPorts(p.gears, s.Wires))
	problems.Sort()
	p.warnings = problems.Warnings()
	if errs := problems.Errors(); len(errs) > 0 {
		return p, errs
	}
	return p, nil
}

// checkPorts warns of gears that can get nothing, and of outputs that lead nowhere.
func checkPorts(gears []*gearPlan, wires []scenario.Wire) (problems Problems) {
	wired := map[scenario.Endpoint]bool{}
	fed, unfed := map[string]bool{}, false
	for _, wire := range wires {
		wired[scenario.Endpoint{Gear: wire.From.Gear, Port: wire.From.Port}], fed[wire.To.Gear] = true, true
	}
	warn := func(g *gearPlan, text, hint string) {
		problem := g.Problem("", text, hint)
		problem.Warning = true
		problems = append(problems, problem)
	}
	for _, g := range gears {
		if g.Type == scenario.Bento && g.traits.Settings != nil && !fed[g.Name] && !g.traits.OwnInput {
			warn(g, "it has no input of its own and no wire leads to it", "add a wire to it, or an input")
			unfed = true
		}
		if script := missingScript(g.Gear); script != "" {
			warn(g, fmt.Sprintf("there is no file %q", script), "relative paths start at the working directory, or at supervise.dir")
		}
		ports := g.Outputs
		if len(ports) == 0 && g.traits.PassTo == proto.PortOut {
			ports = []string{proto.PortOut}
		}
		for _, port := range ports {
			if port != proto.PortError && !wired[scenario.Endpoint{Gear: g.Name, Port: port}] {
				warn(g, fmt.Sprintf("output port %q has no wire, so what leaves by it is dead-lettered", port),
					fmt.Sprintf("add a wire from %s.%s", g.Name, port))
			}
		}
	}
	// A sink is usual enough. Beside a gear that gets nothing, it looks like a forgotten wire.
	for _, g := range gears {
		if unfed && (g.Type == scenario.Exec || g.Type == scenario.Subprocess) && len(withoutErrorPort(g.Outputs)) == 0 {
			warn(g, "no wire leads from it, so it is a sink, and all that it prints is discarded", fmt.Sprintf("add a wire from %s.out", g.Name))
		}
	}
	return problems
}

var scriptName = regexp.MustCompile(`^[\w./][\w./-]*\.(py|js|mjs|rb|pl|sh)$`)

// missingScript returns a command's first argument if that looks like a script, and there is no such file.
func missingScript(gear *scenario.Gear) string {
	if len(gear.Command.Args) == 0 || !scriptName.MatchString(gear.Command.Args[0]) {
		return ""
	}
	path := gear.Command.Args[0]
	if !filepath.IsAbs(path) {
		path = filepath.Join(gear.Supervise.Dir, path)
	}
	if _, err := os.Stat(path); err == nil {
		return ""
	}
	return gear.Command.Args[0]
}
