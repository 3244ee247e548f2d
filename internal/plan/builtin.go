package plan

import (
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// planBuiltIn works out how to start a built-in gear. Its traits come later, from checkBuiltIn.
func (g *Gear) planBuiltIn(options Options) scenario.Problems {
	if options.Engine == nil {
		return g.refuse("type", "this program has no stream engine",
			"call bento.Init first thing in main, and pass what it returns as Options.Engine")
	}
	self, err := proc.Self()
	if err != nil {
		return g.refuseFor("type", err)
	}
	if name := g.Supervise.Engine; name != "" {
		// Like any program that a gear names, it is looked for in our PATH, not the gear's.
		g.engineBinary, err = proc.Find(name, g.Supervise.Dir)
		if err != nil {
			return g.refuseFor("supervise.engine", err)
		}
	}
	// The arguments are for people who run ps; the worker reads none.
	g.Process.Path, g.Process.Argv0, g.Process.Args = self, "gearbox", []string{"worker", g.Name}
	g.Process.Env = append(g.Process.Env, engine.WorkerEnv+"="+engine.AsWorker)
	g.Transport = link.Frames(options.MaxMessage)
	return nil
}

// checkBuiltIn has the engine check the gears, all in one go, and gives them their traits.
func checkBuiltIn(gears []*Gear, options Options) {
	running := byName(options.Running)
	var asked []*Gear
	var requests []engine.Request
	for _, g := range gears {
		// A warning may have moved to another line, or have been cured outside the file.
		// A gear with imports equals none that runs: only its check tells what they make of it.
		if old := running[g.Name]; old != nil && len(old.problems) == 0 && old.Equal(g.Gear) {
			g.Traits = old.Traits
			continue
		}
		asked, requests = append(asked, g), append(requests, engine.Request{Gear: g.Gear, Binary: g.engineBinary})
	}
	if len(requests) == 0 {
		return
	}
	for i, verdict := range options.Engine.Check(options.context(), requests) {
		asked[i].Traits, asked[i].problems = verdict.Traits, verdict.Problems
		if verdict.Config != nil {
			asked[i].Gear = asked[i].WithConfig(verdict.Config)
		}
	}
}
