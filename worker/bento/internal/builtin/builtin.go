// Package builtin makes the set of components that a gear's config may name: the engine's and the program's, with ours added or put in their place.
package builtin

import (
	"context"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dedupe"
	"github.com/gearbox-project/gearbox/worker/bento/internal/inside"
	"github.com/gearbox-project/gearbox/worker/bento/internal/memorycache"
	"github.com/gearbox-project/gearbox/worker/bento/internal/processors"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
	"github.com/gearbox-project/gearbox/worker/bento/internal/serve"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sockets"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/steps"
)

// Settings are those of one gear, in its worker or in a check.
type Settings struct {
	Plan       *analyse.Plan
	Bloblang   *bloblang.Environment
	MaxMessage int
	Routes     *serve.Routes
	Steps      steps.Env
	Inside     *inside.Watch
}

// Environment returns the components.
func Environment(s Settings) (*service.Environment, error) {
	env := service.NewEnvironment()
	env.UseBloblangEnvironment(s.Bloblang)
	reading := context.Background()
	if s.Steps.Session != nil {
		reading = s.Steps.Session.Reading
	}
	passOver := func(err error) {
		if s.Steps.Session != nil {
			s.Steps.Session.Report(err, proto.Fault{})
		}
	}
	return env, errors.Join(
		memorycache.Register(env), dedupe.Register(env), s.Steps.Register(env), s.Inside.Register(env), s.Routes.RegisterOutput(env),
		scanners.Register(env, s.MaxMessage), sockets.Register(env, reading, s.MaxMessage, passOver),
		source.Register(env, s.Steps.Session, s.Steps.Log, s.Plan.Stdin == engine.StdinRaw),
		processors.Register(env, s.Bloblang, s.MaxMessage), registerInert(env, s.Plan.Gear),
	)
}

// registerInert adds what the engine only lints and tries: the worker runs these itself, or a dry run has left them out.
func registerInert(env *service.Environment, gear analyse.Gear) error {
	spec := service.NewConfigSpec
	name, codec := service.NewStringField("name").Default(""), service.NewStringField("codec").Default("lines")
	return errors.Join(
		RegisterInertInput(env, gear.InputPlugin(), spec().Field(name)), RegisterInertInput(env, rewrite.Inert, spec()),
		RegisterInertOutput(env, gear.OutputPlugin(), spec().Field(name)), RegisterInertOutput(env, rewrite.Inert, spec()),
		RegisterInertOutput(env, "stdout", spec().Field(codec)),
		RegisterInertOutput(env, "file", spec().Fields(service.NewInterpolatedStringField("path"), codec)),
	)
}

// inert reads nothing, and refuses all.
type inert struct{}

func (inert) Connect(context.Context) error { return nil }
func (inert) Close(context.Context) error   { return nil }

func (inert) ReadBatch(context.Context) (service.MessageBatch, service.AckFunc, error) {
	return nil, nil, service.ErrEndOfInput
}

func (inert) WriteBatch(context.Context, service.MessageBatch) error {
	return errors.New("this output cannot stand inside a plugin; name it in output_resources")
}

// RegisterInertInput adds an input that ends at once.
func RegisterInertInput(env *service.Environment, name string, spec *service.ConfigSpec) error {
	return env.RegisterBatchInput(name, spec, func(*service.ParsedConfig, *service.Resources) (service.BatchInput, error) { return inert{}, nil })
}

// RegisterInertOutput adds an output that only checks its codec and its path, if it has them.
func RegisterInertOutput(env *service.Environment, name string, spec *service.ConfigSpec) error {
	return env.RegisterBatchOutput(name, spec, func(conf *service.ParsedConfig, _ *service.Resources) (_ service.BatchOutput, _ service.BatchPolicy, _ int, err error) {
		if codec, missing := conf.FieldString("codec"); missing == nil {
			_, err = sink.Suffix(codec)
		}
		if conf.Contains("path") && err == nil {
			_, err = conf.FieldInterpolatedString("path")
		}
		return inert{}, service.BatchPolicy{}, 1, err
	})
}
