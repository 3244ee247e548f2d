package connector

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
)

// A Reader is an input. Its methods are called one at a time.
type Reader interface {
	// Connect makes sure that the server can be read. It is called first, and again after an Outage, with back-off until it succeeds.
	Connect(ctx context.Context) error
	// Read waits for messages, and returns those that are at hand, up to most. It returns service.ErrEndOfInput after the last.
	// While the server is away it must not just wait, but return an Outage within some seconds.
	// It is not called for as long as the gear is held up, which must cost no rebalance or redelivery.
	Read(ctx context.Context, most int) (Messages, error)
	// Close comes after the last Settle, and sends the acknowledgements that are still owed.
	Close(ctx context.Context) error
}

// A Receiver is a Reader that is AtMostOnce, and may receive messages between an Outage and the next Connect.
// Its Connect is called during a drain too, so that it can hand them over.
type Receiver interface {
	Reader
	ReceivesUnasked()
}

// Messages are what one Read returns. Keep them within about ReadBytes, unless there is only one.
type Messages struct {
	Batch service.MessageBatch
	// Joined makes them one batch to the gear, as a batch policy does, and lets them be more than most. Otherwise each goes by itself.
	Joined bool
	// Settle, if set, is called once all are settled, on any goroutine and in no order with those of other reads. refused is nil if
	// all are done with. Otherwise it is set for each that has to stay with the server: its gear rejected it, or stopped first.
	Settle func(refused []bool)
}

// mostAtOnce bounds a Read. The supervisor's credit is checked only between two.
const mostAtOnce = 512

// quietTime with no error after a Connect ends an outage, though nothing has been read.
const quietTime = 3 * time.Second

// RegisterInput adds an input to the engine.
func RegisterInput(name string, spec *service.ConfigSpec, traits Traits, construct func(*service.ParsedConfig, *Host) (Reader, error)) {
	if _, taken := service.GlobalEnvironment().GetInputConfig(name); taken {
		return
	}
	linked.Inputs[name] = traits
	spec = spec.Field(service.NewBoolField(linked.ManyField).Default(false).Advanced())
	mustRegister(service.RegisterBatchInput(name, spec, func(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
		in := &input{host: hostOf(name, conf, resources), most: 1, atMostOnce: traits.AtMostOnce}
		if many, _ := conf.FieldBool(linked.ManyField); many {
			in.most = mostAtOnce
		}
		var err error
		in.reader, err = construct(conf, in.host)
		return in, in.host.Hide(err)
	}))
}

type input struct {
	host       *Host
	reader     Reader
	most       int
	atMostOnce bool
	// recovery is set from an outage until it is over.
	recovery *time.Timer
}

func (in *input) Connect(ctx context.Context) error {
	// At a drain, one that is not connected has nothing to hand over.
	_, receives := in.reader.(Receiver)
	if in.host.worker.Dry || (in.atMostOnce && !receives && in.host.Reading().Err() != nil) {
		return service.ErrEndOfInput
	}
	err := in.host.Hide(in.reader.Connect(ctx))
	switch {
	case err != nil && ctx.Err() == nil && !errors.Is(err, service.ErrEndOfInput):
		in.down(err)
	case in.recovery != nil:
		in.recovery.Reset(quietTime)
	}
	return err
}

func (in *input) down(err error) {
	if in.recovery == nil {
		in.recovery = time.AfterFunc(time.Hour, func() { in.host.worker.Outages.OfInput(in, in.host.name, nil) })
	}
	in.recovery.Stop()
	in.host.worker.Outages.OfInput(in, in.host.name, err)
}

func (in *input) up() {
	if in.recovery != nil {
		in.recovery.Stop()
		in.recovery = nil
		in.host.worker.Outages.OfInput(in, in.host.name, nil)
	}
}

func (in *input) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	read, err := in.reader.Read(ctx, in.most)
	for err == nil && len(read.Batch) == 0 {
		read, err = in.reader.Read(ctx, in.most)
	}
	err = in.host.Hide(err)
	switch {
	case err == nil:
		in.up()
	case IsOutage(err) && ctx.Err() == nil:
		in.down(err)
		in.host.Warn("cannot read: " + err.Error())
		pause(ctx, 10*firstPause) // The engine connects again at once.
		return nil, nil, service.ErrNotConnected
	default:
		return nil, nil, err
	}
	batch := read.Batch
	if !read.Joined && len(batch) > 1 {
		batch[0] = batch[0].WithContext(context.WithValue(batch[0].Context(), linked.Apart{}, true))
	}
	if in.atMostOnce && in.host.Reading().Err() != nil {
		batch[0] = batch[0].WithContext(context.WithValue(batch[0].Context(), linked.Drained{}, true))
	}
	count := len(batch)
	return batch, func(_ context.Context, nack error) error {
		if read.Settle != nil {
			read.Settle(refusedBy(nack, count))
		}
		return nil
	}, nil
}

func refusedBy(nack error, count int) []bool {
	if nack == nil {
		return nil
	}
	if each, ok := errors.AsType[linked.Refusals](nack); ok && len(each) == count {
		return each
	}
	return slices.Repeat([]bool{true}, count)
}

func (in *input) Close(ctx context.Context) error {
	in.up()
	if in.host.worker.Dry {
		return nil
	}
	return in.host.Hide(in.reader.Close(ctx))
}

func pause(ctx context.Context, period time.Duration) {
	select {
	case <-time.After(period):
	case <-ctx.Done():
	}
}
