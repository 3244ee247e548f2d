package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// checkPorts warns of gears that can get nothing, and of outputs that lead nowhere.
func checkPorts(gears []*Gear, wires []scenario.Wire) (problems scenario.Problems) {
	wired := map[scenario.Endpoint]bool{}
	fed, unfed := map[string]bool{}, false
	for _, wire := range wires {
		wired[scenario.Endpoint{Gear: wire.From.Gear, Port: wire.From.Port}], fed[wire.To.Gear] = true, true
	}
	warn := func(g *Gear, text, hint string) {
		problem := g.Problem("", text, hint)
		problem.Warning = true
		problems = append(problems, problem)
	}
	for _, g := range gears {
		if g.Kind.BuiltIn && g.Traits.Settings != nil && !fed[g.Name] && !g.Traits.OwnInput {
			warn(g, "it has no input of its own and no wire leads to it", "add a wire to it, or an input")
			unfed = true
		}
		if script := missingScript(g.Gear); script != "" {
			warn(g, fmt.Sprintf("there is no file %q", script), "relative paths start at the working directory, or at supervise.dir")
		}
		ports := g.Outputs
		if len(ports) == 0 && g.Traits.PassTo == proto.PortOut {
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
		if unfed && g.Kind.IsCommand && len(g.OutputsWithoutError()) == 0 {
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
