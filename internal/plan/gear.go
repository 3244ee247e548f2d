package plan

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/geartype"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// GearType is a row of the table of gear types.
type GearType = geartype.Type

// Gear is all that it takes to start a gear's workers.
type Gear struct {
	*scenario.Gear
	Kind      *GearType
	Traits    engine.Traits
	Configure proto.Configure
	Process   proc.Spec
	Transport link.Transport
	// FramesPerWindow and FrameBytes say how its window is cut into deliveries.
	FramesPerWindow, FrameBytes int
	// Level is the least that is logged of its workers' lines.
	Level zerolog.Level

	// engineBinary is where its supervise.engine was found.
	engineBinary string
	// problems are those of the gear by itself. Once it has passed, they are all warnings.
	problems scenario.Problems
}

// Saves reports whether the gear can be changed while it runs, and so has a value to keep across workers.
func (g *Gear) Saves() bool {
	return slices.ContainsFunc(g.Traits.Endpoints, func(e engine.Endpoint) bool { return e.Guarded })
}

// IsExclusive reports whether two workers of the gear would get in each other's way.
func (g *Gear) IsExclusive() bool {
	return g.Traits.OwnInput || len(g.Traits.Endpoints) > 0 || len(g.Traits.Addresses) > 0
}

// OutputsWithoutError returns the gear's output ports but "error".
func (g *Gear) OutputsWithoutError() []string {
	return slices.DeleteFunc(slices.Clone(g.Outputs), func(port string) bool { return port == proto.PortError })
}

const (
	// A window goes out in this many frames, so that the worker has the next in hand while we read its answers.
	framesPerWindow = 4
	// A burst of requests to a plain command is larger than a frame, since the command pauses after each.
	burstBytes = 1 << 20
)

// CannotLimitMemory is why a memory limit is refused where it would have no effect.
const CannotLimitMemory = "a memory limit cannot be enforced here: that needs Linux's /proc"

// planGears checks gears, and works out how to start them.
func planGears(specs []*scenario.Gear, options Options) (gears []*Gear, problems scenario.Problems) {
	var builtIn []*Gear
	for _, spec := range specs {
		g := &Gear{
			Gear: spec, Kind: cmp.Or(spec.Type.Kind(), new(GearType)),
			Process:         proc.Spec{Dir: spec.Supervise.Dir, Env: spec.Supervise.Environ()},
			FramesPerWindow: framesPerWindow, FrameBytes: proto.BatchBytes,
		}
		g.problems = g.planStart(options)
		if g.Kind.BuiltIn && len(g.problems) == 0 {
			builtIn = append(builtIn, g)
		}
		gears = append(gears, g)
	}
	checkBuiltIn(builtIn, options)
	for _, g := range gears {
		g.applyTraits(options)
		problems = append(problems, g.problems...)
	}
	return gears, problems
}

func (g *Gear) planStart(options Options) scenario.Problems {
	if problems := append(g.Unsupported(), checkMemoryLimit(g.Gear)...); len(problems) > 0 {
		return problems
	}
	if dir := g.Supervise.Dir; dir != "" {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return g.refuse("supervise.dir", fmt.Sprintf("%q is not a directory", dir), "create it, or correct the path")
		}
	}
	if g.Kind.BuiltIn {
		return g.planBuiltIn(options)
	}
	return g.planProgram(options)
}

// applyTraits fills in what follows from the gear's traits.
func (g *Gear) applyTraits(options Options) {
	if g.Traits.OwnInput && g.Supervise.Replicas > 1 {
		g.problems = append(g.problems, g.Problem("supervise.replicas",
			"the gear has an input of its own, which each replica would read", "move the input to a gear of its own"))
	}
	g.Level = logLevel(cmp.Or(g.LogLevel, g.Traits.LogLevel), options.Log)
	g.Configure = proto.Configure{
		Protocol: proto.Version, Gear: g.Name, Inputs: g.Inputs, Outputs: g.Outputs,
		Settings: g.Traits.Settings, MaxMessage: options.MaxMessage,
		TimeoutMS: g.Supervise.Timeout.Milliseconds(), LogLevel: g.Level.String(),
	}
}

func checkMemoryLimit(spec *scenario.Gear) scenario.Problems {
	if spec.Supervise.Memory == 0 || proc.CanMeasureMemory() {
		return nil
	}
	return scenario.Problems{spec.Problem("supervise.memory", CannotLimitMemory,
		fmt.Sprintf("remove it, lift it for one run with -s gears.%s.supervise.memory=none, or run on Linux", spec.Name))}
}

// logLevel returns the level that a gear names, or else that of the supervisor's log.
func logLevel(name string, log zerolog.Logger) zerolog.Level {
	if name == "off" || name == "none" {
		return zerolog.Disabled
	}
	if level, err := zerolog.ParseLevel(name); err == nil && name != "" {
		return level
	}
	if !log.Error().Enabled() {
		return zerolog.ErrorLevel // Nobody reads it, but a death keeps its last lines.
	}
	return log.GetLevel()
}

// planProgram is for the gear types that name a program.
func (g *Gear) planProgram(options Options) scenario.Problems {
	path, err := proc.Find(g.Command.Name, g.Supervise.Dir)
	if err != nil {
		return g.refuseFor("config.name", err)
	}
	g.Process.Path, g.Process.Args = path, g.Command.Args
	g.Traits.Settings, g.Traits.OwnInput = g.Command.Settings, len(g.Inputs) == 0
	outputs := g.OutputsWithoutError()
	g.Traits.OwnOutput = len(outputs) == 0
	if len(outputs) == 1 {
		g.Traits.PassTo = outputs[0]
	}
	switch {
	case g.Traits.OwnInput && len(outputs) == 0:
		return g.refuse("", "no wire leads to or from the gear", fmt.Sprintf("add a wire to %[1]s.in or from %[1]s.out", g.Name))
	case g.Kind.IsCommand:
		return g.planCommand(options)
	case g.Kind.IsPlugin:
		return g.planPlugin(options)
	}
	g.Transport = link.Frames(options.MaxMessage)
	return nil
}

func (g *Gear) planPlugin(options Options) scenario.Problems {
	plugin := link.Plugin{Path: g.Process.Path, SHA256: g.Command.SHA256, SocketDir: options.StateDir, MaxMessage: options.MaxMessage}
	if err := plugin.Verify(); err != nil {
		return g.refuseFor("config.sha256", err)
	}
	if plugin.SocketDir != "" {
		plugin.SocketDir, _ = filepath.Abs(plugin.SocketDir) // The plugin may run in another directory.
	}
	g.Transport = plugin.Transport()
	return nil
}

func (g *Gear) planCommand(options Options) scenario.Problems {
	if len(g.OutputsWithoutError()) > 1 {
		return g.refuse("ports", "a plain command has one output port", "use type worker to choose between several")
	}
	if g.Kind.Lockstep && g.Traits.OwnInput {
		return g.refuse("type", fmt.Sprintf("a %s gear only answers requests, and no wire leads to it", g.Type), "use type exec for a source")
	}
	plain := &command.Command{
		RequestCodec: g.Command.CodecSend, ReplyCodec: g.Command.CodecRecv,
		MaxReply: min(cmp.Or(g.Command.MaxBuffer, options.MaxMessage), options.MaxMessage),
		Port:     g.Traits.PassTo, Source: g.Traits.OwnInput, Lockstep: g.Kind.Lockstep,
		Timeout: g.Supervise.Timeout, StartTimeout: g.Supervise.StartTimeout, MaxMessage: options.MaxMessage,
	}
	g.Process, g.Transport = plain.Unbuffered(g.Process), plain.Transport()
	g.FramesPerWindow, g.FrameBytes = 2, burstBytes // One burst at the command, and the next to hand.
	return nil
}

func (g *Gear) refuse(key, text, cure string) scenario.Problems {
	return scenario.Problems{g.Problem(key, text, cure)}
}

func (g *Gear) refuseFor(key string, err error) scenario.Problems {
	text, cure := hint.Split(err)
	return g.refuse(key, text, cure)
}
