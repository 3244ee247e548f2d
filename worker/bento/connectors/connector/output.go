package connector

import (
	"context"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
)

// A Writer is an output. It connects when it has to, and any goroutine may call it.
type Writer interface {
	// Ping reports whether the server can be reached, for the gear's readiness.
	Ping(ctx context.Context) error
	// Write returns nil if all were written, and otherwise an error for each message, which is nil for those that were.
	// It returns an Outage within some seconds if the server is away or does not answer, so that a fallback gets its turn.
	// To keep their order, it writes none after one that has met an Outage.
	Write(ctx context.Context, batch service.MessageBatch) []error
	Close(ctx context.Context) error
}

// Each returns the result of a Write of count messages, none of which was written. It is nil for nil.
func Each(count int, err error) []error {
	if err == nil {
		return nil
	}
	return slices.Repeat([]error{err}, count)
}

// OrNil returns the result of a Write that has an error or nil for each message.
func OrNil(errs []error) []error {
	if !slices.ContainsFunc(errs, isError) {
		return nil
	}
	return errs
}

func isError(err error) bool { return err != nil }

// RegisterOutput adds an output to the engine. It heeds the fields max_in_flight and batching, if spec has them.
func RegisterOutput(name string, spec *service.ConfigSpec, traits Traits, construct func(*service.ParsedConfig, *Host) (Writer, error)) {
	if _, taken := service.GlobalEnvironment().GetOutputConfig(name); taken {
		return
	}
	linked.Outputs[name] = traits
	mustRegister(service.RegisterBatchOutput(name, spec,
		func(conf *service.ParsedConfig, resources *service.Resources) (_ service.BatchOutput, policy service.BatchPolicy, inFlight int, err error) {
			out := &output{host: hostOf(name, conf, resources), doubted: make(chan struct{}, 1)}
			out.open, out.close = context.WithCancel(context.Background())
			inFlight, _ = conf.FieldMaxInFlight() // Without the field it is one.
			if conf.Contains("batching") {
				policy, err = conf.FieldBatchPolicy("batching")
			}
			if err == nil {
				out.writer, err = construct(conf, out.host)
			}
			return out, policy, max(1, inFlight), out.host.Hide(err)
		}))
}

type output struct {
	host   *Host
	writer Writer
	// doubted asks for pings, until one is answered.
	doubted chan struct{}
	open    context.Context
	close   context.CancelFunc
}

// Connect never fails, since the engine would then hold a write back, and no fallback would get it.
func (out *output) Connect(context.Context) error {
	if !out.host.worker.Dry {
		out.host.worker.Outages.OfOutput(out, out.host.name, service.ErrNotConnected)
		out.doubt()
		go out.watch()
	}
	return nil
}

func (out *output) doubt() {
	select {
	case out.doubted <- struct{}{}:
	default:
	}
}

func (out *output) watch() {
	outages := out.host.worker.Outages
	defer outages.OfOutput(out, out.host.name, nil)
	for period := firstPause; out.open.Err() == nil; {
		select {
		case <-out.doubted:
		case <-out.open.Done():
			return
		}
		err := out.host.Hide(out.writer.Ping(out.open))
		outages.OfOutput(out, out.host.name, err)
		if err == nil {
			period = firstPause
			continue
		}
		pause(out.open, period)
		period = min(2*period, longestPause)
		out.doubt()
	}
}

func (out *output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	errs := out.writer.Write(ctx, batch)
	first := slices.IndexFunc(errs, isError)
	if first < 0 {
		return nil
	}
	if slices.ContainsFunc(errs, IsOutage) {
		out.doubt()
	}
	if len(batch) == 1 {
		return out.refusal(errs[0])
	}
	some := service.NewBatchError(batch, out.refusal(errs[first]))
	for i, err := range errs {
		if err != nil {
			some = some.Failed(i, out.refusal(err))
		}
	}
	return some
}

// refusal keeps the marks of err, but nothing that the engine would take for a cue to stop or to connect again.
func (out *output) refusal(err error) error { return linked.Sealed(out.host.Hide(err)) }

func (out *output) Close(ctx context.Context) error {
	out.close()
	if out.host.worker.Dry {
		return nil
	}
	return out.host.Hide(out.writer.Close(ctx))
}
