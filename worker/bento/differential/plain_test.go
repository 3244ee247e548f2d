package differential

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
)

// A result is a message that reached the end of the plain engine's pipeline.
type result struct {
	proto.Message
	err error
}

// An outcome is what the plain engine made of one input.
type outcome struct {
	results []result
	nack    error
}

// throughPlainEngine gives each input to a stream in this process, as a batch of one.
// If the config has no output, its results are collected, and each input waits for the one before it.
func throughPlainEngine(t rapid.TB, config object, inputs []proto.Message) []outcome {
	ends := &plainEnds{inputs: inputs, outcomes: make([]outcome, len(inputs)), inTurn: config["output"] == nil}
	whole := object{"input": object{"given": object{}}, "output": object{"collected": object{}}}
	maps.Copy(whole, config)
	pipeline := object{}
	if own, found := config["pipeline"].(object); found {
		maps.Copy(pipeline, own)
	}
	pipeline["threads"], whole["pipeline"] = 1, pipeline

	builder := ends.environment(t).NewStreamBuilder()
	builder.SetLogger(slog.New(slog.DiscardHandler))
	must(t, builder.SetYAML(yamlOf(t, whole)))
	stream, err := builder.Build()
	must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := stream.Run(ctx); err != nil {
		t.Fatalf("the plain engine: %v", err)
	}
	must(t, stream.Stop(ctx))
	return ends.outcomes
}

// plainEnds is the input and the output of the plain engine.
type plainEnds struct {
	inputs   []proto.Message
	outcomes []outcome
	inTurn   bool
	read     int
	unacked  sync.WaitGroup
}

// environment is the stream's own, since what is registered globally would be in the workers too.
func (e *plainEnds) environment(t rapid.TB) *service.Environment {
	env := service.NewEnvironment()
	must(t, env.RegisterBatchInput("given", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchInput, error) { return e, nil }))
	must(t, env.RegisterBatchOutput("collected", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			return e, service.BatchPolicy{}, 1, nil
		}))
	return env
}

func (*plainEnds) Connect(context.Context) error { return nil }
func (*plainEnds) Close(context.Context) error   { return nil }

func (e *plainEnds) ReadBatch(context.Context) (service.MessageBatch, service.AckFunc, error) {
	i := e.read
	if e.inTurn || i == len(e.inputs) {
		e.unacked.Wait()
	}
	if i == len(e.inputs) {
		return nil, nil, service.ErrEndOfInput
	}
	e.read++
	e.unacked.Add(1)
	return service.MessageBatch{asDelivered(e.inputs[i])}, func(_ context.Context, nack error) error {
		e.outcomes[i].nack = nack
		e.unacked.Done()
		return nil
	}, nil
}

// asDelivered returns an input with the metadata that a gear's processors see.
func asDelivered(input proto.Message) *service.Message {
	msg := service.NewMessage(bytes.Clone(input.Body))
	for key, value := range input.Meta {
		msg.MetaSetMut(key, value)
	}
	msg.MetaSetMut(proto.MetaID, input.ID.String())
	msg.MetaSetMut(proto.MetaTraceID, input.TraceID())
	msg.MetaSetMut(proto.MetaPort, proto.PortIn)
	return msg
}

func (e *plainEnds) WriteBatch(_ context.Context, batch service.MessageBatch) error {
	current := &e.outcomes[e.read-1]
	for _, msg := range batch {
		body, _ := msg.AsBytes() // It has no errors.
		meta := map[string]string{}
		_ = msg.MetaWalk(func(key, value string) error {
			meta[key] = value
			return nil
		})
		current.results = append(current.results, result{proto.Message{Body: bytes.Clone(body), Meta: meta}, msg.GetError()})
	}
	return nil
}
