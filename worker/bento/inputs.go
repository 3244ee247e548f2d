package bento

import (
	"context"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// inputFunc is an input with nothing to connect to or close.
type inputFunc func(ctx context.Context) (service.MessageBatch, service.AckFunc, error)

func (inputFunc) Connect(context.Context) error { return nil }
func (inputFunc) Close(context.Context) error   { return nil }

func (f inputFunc) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	return f(ctx)
}

// registerInputs adds the plugin that reads a port, and replaces the engine's
// file, stdin, lines and csv with ours, which lose nothing to a long or bad record.
func (g *gear) registerInputs(env *service.Environment) error {
	portSpec := service.NewConfigSpec().Field(service.NewStringField("name").Default(""))
	err := errors.Join(
		env.RegisterBatchInput(g.plan.InputPlugin(), portSpec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchInput, error) {
			name, err := conf.FieldString("name")
			return g.portInput(g.plan.PortName(name, g.plan.Inputs, proto.PortIn)), err
		}),
		env.RegisterBatchInput(config.Ended, service.NewConfigSpec(), func(*service.ParsedConfig, *service.Resources) (service.BatchInput, error) {
			return inputFunc(func(context.Context) (service.MessageBatch, service.AckFunc, error) {
				g.endIfAllPartsHave(g.partsEnded.Add(1))
				return nil, nil, service.ErrEndOfInput
			}), nil
		}),
		env.RegisterBatchInput("file", service.NewConfigSpec().Fields(fileFields()...), g.newFileInput),
		env.RegisterBatchScannerCreator("lines", linesSpec(), g.newLinesScanner),
		env.RegisterBatchScannerCreator("csv", csvSpec(), g.newCSVScanner),
	)
	stdinSpec := service.NewConfigSpec().Fields(enginecodec.DeprecatedCodecFields("lines")...).Field(service.NewAutoRetryNacksToggleField())
	return errors.Join(err, env.RegisterBatchInput("stdin", stdinSpec, func(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
		if g.plan.Stdin == engine.StdinLines {
			return g.portInput(proto.PortStdin), nil
		}
		return g.newFileInput(conf, resources)
	}))
}

func (g *gear) endIfAllPartsHave(ended int64) {
	if ended == int64(g.plan.OwnParts) {
		g.deletions.inputExhausted.Store(true)
		<-g.ready
		g.session.Post(&proto.End{})
	}
}

func (g *gear) portInput(port string) inputFunc {
	return func(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
		deliveries := g.ports[port]
		if deliveries == nil {
			return nil, nil, service.ErrEndOfInput
		}
		j, err := deliveries.pop(ctx)
		if err != nil {
			return nil, nil, err
		}
		return j.batch(), func(_ context.Context, nack error) error {
			j.answer(nack)
			return nil
		}, nil
	}
}

// registerInert adds the stand-ins for a dry run.
func registerInert(env *service.Environment) error {
	spec := func() *service.ConfigSpec { return service.NewConfigSpec() }
	return errors.Join(
		env.RegisterBatchInput(config.Inert, spec(), func(*service.ParsedConfig, *service.Resources) (service.BatchInput, error) {
			return inputFunc(func(context.Context) (service.MessageBatch, service.AckFunc, error) {
				return nil, nil, service.ErrEndOfInput
			}), nil
		}),
		registerOutput(env, config.Inert, service.NewStringField("name").Default(""), func(*service.ParsedConfig) (outputFunc, error) {
			return func(context.Context, service.MessageBatch) error { return errRefused }, nil
		}),
		env.RegisterBatchProcessor(config.Inert, spec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
			return processorFunc(func(context.Context, service.MessageBatch) (service.MessageBatch, error) { return nil, nil }), nil
		}),
	)
}
