package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// This file holds all that differs between the gear types.

// planGear checks one gear, and works out how to start it.
func planGear(gear *scenario.Gear, options Options) (*gearPlan, Problems) {
	p := &gearPlan{Gear: gear, framesPerWindow: framesPerWindow, frameBytes: proto.BatchBytes}
	problems := gear.Unsupported()
	if len(problems) > 0 {
		return p, problems
	}
	if dir := gear.Supervise.Dir; dir != "" {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return p, Problems{gear.Problem("supervise.dir", fmt.Sprintf("%q is not a directory", dir), "create it, or correct the path")}
		}
	}
	if gear.Type == scenario.Bento {
		problems = p.planBento(options)
	} else {
		problems = p.planCommand()
	}
	if p.traits.OwnInput && gear.Supervise.Replicas > 1 {
		problems = append(problems, gear.Problem("supervise.replicas",
			"the gear has an input of its own, which each replica would read", "move the input to a gear of its own"))
	}
	p.configure = proto.Configure{
		Protocol: proto.Version, Gear: gear.Name, Inputs: gear.Inputs, Outputs: gear.Outputs,
		Settings: p.traits.Settings, MaxMessage: options.MaxMessage,
		TimeoutMS: gear.Supervise.Timeout.Milliseconds(), LogLevel: p.logLevel(options).String(),
	}
	return p, problems
}

func (p *gearPlan) planBento(options Options) (problems Problems) {
	if options.Engine == nil {
		return Problems{p.Problem("type", "this program has no stream engine",
			"call bento.Init first thing in main, and pass what it returns as Options.Engine")}
	}
	var err error
	if p.path, err = proc.Self(); err != nil {
		return Problems{p.problemFrom("type", err)}
	}
	p.traits, problems = options.Engine.Check(p.Gear)
	return problems
}

func (p *gearPlan) planCommand() Problems {
	return Problems{p.Problem("type", fmt.Sprintf("gears of type %s are not available", p.Type), "use type bento")}
}

func (p *gearPlan) problemFrom(key string, err error) Problem {
	text, hint, _ := strings.Cut(err.Error(), "\nhint: ")
	return p.Problem(key, text, hint)
}

// launch starts one worker.
func (s *Supervisor) launch(p *gearPlan, log func(line string)) (*link.Worker, error) {
	spec := proc.Spec{Path: p.path, Args: p.Command.Args, Dir: p.Supervise.Dir}
	for name, value := range p.Supervise.Env {
		spec.Env = append(spec.Env, name+"="+value)
	}
	if p.Type == scenario.Bento {
		// The arguments are for people who run ps; the worker reads none.
		spec.Argv0, spec.Args = "gearbox", []string{"worker", p.Name}
		spec.Env = append(spec.Env, engine.WorkerEnv+"=1")
		var err error
		if spec.ExtraFiles, err = s.inheritance(p); err != nil {
			return nil, err
		}
	}
	return link.Start(s.keeper, spec, link.Frames(s.options.MaxMessage), log)
}

// inheritance returns the files that a bento worker is started with.
func (s *Supervisor) inheritance(p *gearPlan) ([]*os.File, error) {
	files := make([]*os.File, 2)
	const first = engine.StdinFD
	if p.traits.Stdin == engine.StdinRaw {
		stdin, ok := s.options.Stdin.(*os.File)
		if !ok {
			return nil, errors.New("a stdin input with a scanner other than lines needs Options.Stdin to be a file")
		}
		files[engine.StdinFD-first] = stdin
	}
	if len(p.traits.Endpoints) > 0 {
		socket, err := s.sockets.open(p.Name)
		if err != nil {
			return nil, err
		}
		files[engine.ListenerFD-first] = socket
	}
	return files, nil
}

func withoutErrorPort(ports []string) []string {
	return slices.DeleteFunc(slices.Clone(ports), func(port string) bool { return port == proto.PortError })
}
