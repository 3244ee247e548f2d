package supervisor_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

// rackGear has the shape of a gear in a fluxrig Rack, and runs its pipeline in a supervised process.
type rackGear struct {
	// Emit is the Rack's way onward.
	Emit func(port string, e *proto.Envelope) error
	gear *supervisor.Gear
}

func (r *rackGear) Init(name string, config map[string]any) (err error) {
	// engine is what bento.Init returned, first thing in main.
	options := supervisor.Options{Engine: engine}
	r.gear, err = supervisor.NewGear(supervisor.GearConfig{Name: name, Type: "bento", Config: config}, options, r.emitAll)
	return err
}

func (r *rackGear) emitAll(port string, messages []proto.Message) error {
	for _, m := range messages {
		if err := r.Emit(port, m.Envelope(false)); err != nil {
			return err
		}
	}
	return nil
}

func (r *rackGear) ProcessPort(ctx context.Context, port string, e *proto.Envelope) error {
	if e.Flags&proto.FlagProbe != 0 {
		return nil
	}
	m, err := e.Message()
	if err != nil {
		return err
	}
	return r.gear.Process(ctx, port, m)
}

func (r *rackGear) Start(ctx context.Context) error { return r.gear.Start(ctx) }
func (r *rackGear) Drain(ctx context.Context) error { return r.gear.Drain(ctx) }
func (r *rackGear) Stop() error                     { return r.gear.Stop() }

// One supervised gear, wrapped as a fluxrig Rack would wrap it.
func Example() {
	masker := &rackGear{Emit: func(port string, e *proto.Envelope) error {
		fmt.Printf("%s: data %v, raw %q\n", port, e.Data, e.Raw)
		return nil
	}}
	err := masker.Init("mask", map[string]any{"bento": map[string]any{"pipeline": map[string]any{
		"processors": []any{map[string]any{"mapping": `root = this.assign({"card": "****" + this.card.slice(-4)})`}},
	}}})
	if err != nil {
		panic(err)
	}
	defer func() { _ = masker.Stop() }()

	ctx := context.Background()
	if err := masker.Start(ctx); err != nil {
		panic(err)
	}
	for _, e := range []*proto.Envelope{
		{Data: map[string]any{"card": "4111111111111111", "amount": 250}, Raw: []byte("0200 4111111111111111")},
		{Raw: []byte("4111111111111111 is no JSON")},
	} {
		err := masker.ProcessPort(ctx, "in", e)
		if failure, ok := errors.AsType[*supervisor.Failure](err); ok {
			fmt.Println(failure.Kind, "at", failure.At) // Its Reason may quote the card.
		} else if err != nil {
			panic(err)
		}
	}
	if err := masker.Drain(ctx); err != nil {
		panic(err)
	}
	// Output:
	// out: data map[amount:250 card:****1111], raw ""
	// failed at pipeline.processors.0
}
