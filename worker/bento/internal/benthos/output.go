package benthos

import (
	"context"
	"errors"
	"reflect"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"
)

// Output is one of the engine's, which connects once it is started.
type Output struct {
	owned   *service.OwnedOutput
	running runningOutput
}

// runningOutput is the part of the engine's own type that an OwnedOutput does not offer.
type runningOutput interface {
	TriggerCloseNow()
	WaitForClose(context.Context) error
}

// Output makes an output.
func (b *Builder) Output(path string, node *yaml.Node) (*Output, error) {
	owned, err := build(b, path, node, service.NewOutputField(""), b.host.FieldOutput)
	if err != nil {
		return nil, err
	}
	// The results of these methods are of types that the engine keeps internal, so only reflection can call them.
	running := reflect.ValueOf(owned.XUnwrapper()).MethodByName("Unwrap").Call(nil)[0].Interface().(runningOutput)
	return &Output{owned: owned, running: running}, nil
}

// Start lets it connect, and gives it room for so many writes. Only the first call counts.
func (o *Output) Start(room int) { _ = o.owned.PrimeBuffered(room) }

// Write needs there to be room. Later it calls done with an error for each message, or with nil if all were written.
func (o *Output) Write(batch service.MessageBatch, done func([]error)) {
	var index *service.Indexer
	if len(batch) > 1 {
		batch = batch.Copy()
		index = batch.Index()
	}
	ack := func(_ context.Context, nack error) error {
		done(refusalsOf(nack, index, len(batch)))
		return nil
	}
	if err := o.owned.WriteBatchNonBlocking(batch, ack); err != nil {
		panic(err)
	}
}

func refusalsOf(nack error, index *service.Indexer, count int) []error {
	if nack == nil {
		return nil
	}
	errs, written, named := make([]error, count), make([]bool, count), false
	if some, ok := errors.AsType[*service.BatchError](nack); ok && index != nil {
		some.WalkMessagesIndexedBy(index, func(i int, _ *service.Message, err error) bool {
			if i >= 0 && i < count && errs[i] == nil {
				errs[i], written[i], named = err, err == nil, named || err != nil
			}
			return true
		})
	}
	for i := range errs {
		if errs[i] == nil && (!written[i] || !named) {
			errs[i] = nack
		}
	}
	return errs
}

// Connection reports whether it is connected, and if not, why its last try failed. One that has yet to try has no error.
func (o *Output) Connection() (connected bool, err error) {
	for _, status := range reflect.ValueOf(o.running).MethodByName("ConnectionStatus").Call(nil)[0].Seq2() {
		if !status.IsNil() && !status.Elem().FieldByName("Connected").Bool() {
			err, _ = status.Elem().FieldByName("Err").Interface().(error)
			return false, err
		}
	}
	return true, nil
}

// Wait returns once it has closed, which it may do by itself.
func (o *Output) Wait() { _ = o.running.WaitForClose(context.Background()) }

// Close ends it, and waits for that until ctx ends. With abandon, the writes that are under way are cut short.
func (o *Output) Close(ctx context.Context, abandon bool) {
	if connected, _ := o.Connection(); abandon || !connected {
		o.running.TriggerCloseNow()
	}
	o.Start(0) // Only one that has been started closes what it holds.
	_ = o.owned.Close(ctx)
	o.running.TriggerCloseNow()
}
