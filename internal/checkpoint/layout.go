package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// layout is what resuming needs to know of a plan.
type layout struct {
	fingerprint Fingerprint
	// job is set if all sources are files.
	job bool
	// resuming are the gears whose file source keeps a cursor. startingOver are those that read only files, and keep none.
	resuming, startingOver []string
	// mayTail are the gears that read more than files to their end, and so may follow one.
	mayTail []string
	// dirs has the directory in which each resuming gear's relative paths start.
	dirs map[string]string
	// outputFiles are the outputs that the configs name, those of an engine binary too. Workers report any others.
	outputFiles    []string
	printsToStdout bool
	// senders has the gear at the start of each guaranteed wire, by its subject.
	senders map[string]string
}

func layoutOf(p *plan.Plan) layout {
	l := layout{fingerprint: fingerprintOf(p), senders: map[string]string{}, dirs: map[string]string{}}
	for from, subject := range p.Stored {
		l.senders[subject] = from.Gear
	}
	hasOtherSource := slices.ContainsFunc(p.Fetched, func(wire plan.FetchedWire) bool { return !wire.Local })
	for _, g := range p.Gears {
		switch {
		case g.Traits.Resumes:
			l.resuming = append(l.resuming, g.Name)
			l.dirs[g.Name] = cmp.Or(g.Supervise.Dir, ".")
		case g.Traits.ReadsOnlyFiles:
			l.startingOver = append(l.startingOver, g.Name)
		case g.Traits.OwnInput:
			l.mayTail = append(l.mayTail, g.Name)
		}
		hasOtherSource = hasOtherSource || isOtherSource(g)
		l.outputFiles = append(l.outputFiles, g.Traits.OutputFiles...)
		l.printsToStdout = l.printsToStdout || g.Traits.Stdout
	}
	l.job = !hasOtherSource && len(l.resuming)+len(l.startingOver) > 0
	return l
}

// isOtherSource reports whether the gear is a source of anything but files that are read once.
func isOtherSource(g *plan.Gear) bool {
	switch {
	case !g.Kind.BuiltIn:
		return len(g.Inputs) == 0
	case g.Traits.ReadsOnlyFiles:
		return g.Supervise.Restart == scenario.RestartAlways
	}
	return g.Traits.OwnInput || g.Traits.Stdin != engine.NoStdin
}

// Fingerprint stands for what a scenario means, whatever its comments, its quoting, and the order of its keys, gears and wires.
type Fingerprint [sha256.Size]byte

// anyScenario is left by a job whose scenario has to be mended before it can go on.
var anyScenario Fingerprint

func fingerprintOf(p *plan.Plan) Fingerprint {
	var parts []string
	for _, g := range p.Gears {
		parts = append(parts, meaningOf(*g.Gear))
	}
	for _, wire := range p.Hot {
		parts = append(parts, wire.String())
	}
	for from := range p.Stored {
		parts = append(parts, "stored "+from.String())
	}
	for _, wire := range p.Fetched {
		parts = append(parts, "fetched "+wire.String())
	}
	slices.Sort(parts)
	return sha256.Sum256(fmt.Appendf(nil, "%q", parts))
}

// meaningOf leaves out the fields that are not set, so that a release which adds one keeps the fingerprint.
func meaningOf(g scenario.Gear) string {
	var config any
	if g.Bento != nil {
		_ = g.Bento.Decode(&config) // It is a plain tree.
	}
	settings := g.Command.Settings
	g.File, g.Line, g.Bento, g.Command.Settings = "", 0, nil, nil
	g.Supervise.Outwaits = false // It is no setting of its own, and is true by default.
	var fields map[string]any
	text, _ := json.Marshal(g) // What is left is text, numbers and flags.
	_ = json.Unmarshal(text, &fields)
	dropZeros(fields)
	text, _ = yaml.Marshal([]any{fields, config, settings}) // It sorts keys, and unlike JSON takes any that YAML gave.
	return string(text)
}

func dropZeros(fields map[string]any) {
	maps.DeleteFunc(fields, func(name string, value any) bool {
		if inner, ok := value.(map[string]any); ok && name != "Env" {
			dropZeros(inner)
		}
		return value == nil || value == "" || value == false || value == 0.0
	})
}
