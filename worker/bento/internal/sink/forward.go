package sink

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// RegisterForward adds the output by which a plugin reaches an output resource, since the worker runs those. Its value is the label.
func RegisterForward(env *service.Environment, name string, of func() *Tree) error {
	spec := service.NewConfigSpec().Field(service.NewStringField(""))
	return env.RegisterBatchOutput(name, spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
		const inFlight = 64
		label, err := conf.FieldString()
		return forward{label: label, of: of}, service.BatchPolicy{}, inFlight, err
	})
}

type forward struct {
	label string
	of    func() *Tree
}

func (forward) Connect(context.Context) error { return nil }
func (forward) Close(context.Context) error   { return nil }

func (f forward) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	t, ended := f.of(), make(chan error, 1)
	t.env.Loop.Post(func() {
		t.resources[resourceUse{f.label, Place{}}].Write(batch, func(refusals []error) {
			if refusals == nil {
				ended <- nil
			} else {
				ended <- worstOf(refusals)
			}
		})
	})
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// OfferResources builds the output resources for plugins to write to.
func (t *Tree) OfferResources() error {
	for label := range t.env.Resources {
		if _, err := t.resource(label, Place{}); err != nil {
			return err
		}
	}
	return nil
}
