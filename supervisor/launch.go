package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// This file holds all that differs between the gear types.

// planGear checks one gear, and works out how to start it.
func planGear(gear *scenario.Gear, options Options) (*gearPlan, Problems) {
	p := &gearPlan{Gear: gear, framesPerWindow: framesPerWindow, frameBytes: proto.BatchBytes}
	problems := append(gear.Unsupported(), checkMemoryLimit(gear)...)
	if len(problems) > 0 {
		return p, problems
	}
	if dir := gear.Supervise.Dir; dir != "" {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return p, Problems{gear.Problem("supervise.dir", fmt.Sprintf("%q is not a directory", dir), "create it, or correct the path")}
		}
	}
	p.process.Dir = gear.Supervise.Dir
	for name, value := range gear.Supervise.Env {
		p.process.Env = append(p.process.Env, name+"="+value)
	}
	if gear.Type == scenario.Bento {
		problems = p.planBento(options)
	} else {
		problems = p.planProgram(options)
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
	if p.process.Path, err = proc.Self(); err != nil {
		return Problems{p.problemFrom("type", err)}
	}
	// The arguments are for people who run ps; the worker reads none.
	p.process.Argv0, p.process.Args = "gearbox", []string{"worker", p.Name}
	p.process.Env = append(p.process.Env, engine.WorkerEnv+"=1")
	p.transport = link.Frames(options.MaxMessage)
	p.traits, problems = options.Engine.Check(p.Gear)
	return problems
}

// planProgram is for the gear types that name a program.
func (p *gearPlan) planProgram(options Options) Problems {
	path, err := proc.Find(p.Command.Name, p.Supervise.Dir)
	if err != nil {
		return Problems{p.problemFrom("config.name", err)}
	}
	p.process.Path, p.process.Args = path, p.Command.Args
	outputs := withoutErrorPort(p.Outputs)
	if p.traits.Settings = p.Command.Settings; len(outputs) == 1 {
		p.traits.PassTo = outputs[0]
	}
	if p.traits.OwnInput = len(p.Inputs) == 0; p.traits.OwnInput && len(outputs) == 0 {
		return Problems{p.Problem("", "no wire leads to or from the gear", fmt.Sprintf("add a wire to %[1]s.in or from %[1]s.out", p.Name))}
	}
	switch p.Type {
	case scenario.Worker:
		p.transport = link.Frames(options.MaxMessage)
	case scenario.Plugin:
		plugin := link.Plugin{Path: path, SHA256: p.Command.SHA256, SocketDir: options.StateDir, MaxMessage: options.MaxMessage}
		if err := plugin.Verify(); err != nil {
			return Problems{p.problemFrom("config.sha256", err)}
		}
		if plugin.SocketDir != "" {
			plugin.SocketDir, _ = filepath.Abs(plugin.SocketDir) // The plugin may run in another directory.
		}
		p.transport = plugin.Transport()
	default:
		return p.planCommand(outputs, options)
	}
	return nil
}

// isCommand reports whether the gear runs a plain command, which knows nothing of frames.
func (p *gearPlan) isCommand() bool { return p.Type == scenario.Exec || p.Type == scenario.Subprocess }

// A burst of requests to a plain command is larger than a frame, since the command pauses after each.
const burstBytes = 1 << 20

func (p *gearPlan) planCommand(outputs []string, options Options) Problems {
	if len(outputs) > 1 {
		return Problems{p.Problem("ports", "a plain command has one output port", "use type worker to choose between several")}
	}
	if p.Type == scenario.Subprocess && p.traits.OwnInput {
		return Problems{p.Problem("type", "a subprocess gear only answers requests, and no wire leads to it", "use type exec for a source")}
	}
	plain := &command.Command{
		RequestCodec: p.Command.CodecSend, ReplyCodec: p.Command.CodecRecv, MaxReply: min(cmp.Or(p.Command.MaxBuffer, options.MaxMessage), options.MaxMessage),
		Port: p.traits.PassTo, Source: p.traits.OwnInput, Lockstep: p.Type == scenario.Subprocess,
		Timeout: p.Supervise.Timeout, StartTimeout: p.Supervise.StartTimeout,
	}
	p.process, p.transport = plain.Unbuffered(p.process), plain.Transport()
	p.framesPerWindow, p.frameBytes = 2, burstBytes // One burst at the command, and the next to hand.
	return nil
}

func (p *gearPlan) problemFrom(key string, err error) Problem {
	text, hint, _ := strings.Cut(err.Error(), "\nhint: ")
	return p.Problem(key, text, hint)
}

// launch starts one worker.
func (s *Supervisor) launch(p *gearPlan, log func(line string)) (*link.Worker, error) {
	spec := p.process
	if p.Type == scenario.Bento {
		var err error
		if spec.ExtraFiles, err = s.inheritance(p); err != nil {
			return nil, err
		}
	}
	return link.Start(s.keeper, spec, p.transport, log)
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
