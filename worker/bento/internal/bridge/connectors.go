package bridge

import (
	"context"
	"errors"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// remoteInput is an input that the binary runs. One that comes too late to read has no Input.
type remoteInput struct {
	*stock.Input
	release func()
}

func (b *Bridge) newInput(conf *service.ParsedConfig, _ *service.Resources) (service.BatchInput, error) {
	index, err := conf.FieldInt("part")
	if err != nil || b.env.Session.Reading.Err() != nil {
		return remoteInput{}, err
	}
	held := 1
	if b.env.Config.Holds {
		held = b.env.Config.HoldCount
	}
	input, err := b.engine.NewInput(b.Parts[index], held)
	if err != nil {
		return nil, err
	}
	forget := b.follow(input.ID(), b.Parts[index].Path)
	// What it has read ahead may be nowhere else, so a drain takes that in too.
	cancel := context.AfterFunc(b.env.Session.Reading, input.Stop)
	b.inputs.Store(input, nil)
	return remoteInput{Input: input, release: func() {
		cancel()
		forget()
		b.inputs.Delete(input)
	}}, nil
}

// StopInputs returns once the binary's inputs have stopped, with all that they had read acknowledged.
func (b *Bridge) StopInputs() {
	for input := range b.inputs.Range {
		input.(*stock.Input).Stop()
	}
}

func (remoteInput) Connect(context.Context) error { return nil }

func (in remoteInput) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	if in.Input == nil {
		return nil, nil, service.ErrEndOfInput
	}
	messages, ack, err := in.Read(ctx)
	if errors.Is(err, io.EOF) {
		return nil, nil, service.ErrEndOfInput
	} else if err != nil {
		return nil, nil, err
	}
	batch := make(service.MessageBatch, len(messages))
	for i, m := range messages {
		if batch[i] = fromBridge(m); m.Failure != nil {
			batch[i].SetError(view.PlacedError{Text: m.Failure.Text, Path: in.Place(m.Failure)})
		}
	}
	return batch, func(_ context.Context, nack error) error {
		ack(nack)
		return nil
	}, nil
}

func (in remoteInput) Close(context.Context) error {
	if in.Input != nil {
		in.Input.Close()
		in.release()
	}
	return nil
}

// remoteOutput is an output that the binary runs.
type remoteOutput struct {
	*stock.Output
	forget func()
}

func (b *Bridge) newOutput(conf *service.ParsedConfig, _ *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
	index, err := conf.FieldInt("part")
	if err != nil {
		return nil, service.BatchPolicy{}, 1, err
	}
	part := b.Parts[index]
	output, err := b.engine.NewOutput(part)
	return remoteOutput{Output: output, forget: b.follow(output.ID(), part.Path)}, service.BatchPolicy{}, part.InFlight, err
}

func (remoteOutput) Connect(context.Context) error { return nil }

func (o remoteOutput) WriteBatch(_ context.Context, batch service.MessageBatch) error {
	return o.Write(toBridge(batch))
}

func (o remoteOutput) Close(context.Context) error {
	o.forget()
	go o.Stop() // One that has never connected would keep us waiting.
	return nil
}
