package bento_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
)

// inProcess takes inputs, one at a time, through the engine's own stream. It
// describes each output that has not failed, and says which inputs had one that has.
func inProcess(t *testing.T, config string, inputs []proto.Message) (outputs []string, failed []int) {
	t.Helper()
	builder := service.NewStreamBuilder()
	builder.SetLogger(slog.New(slog.DiscardHandler))
	must(t, builder.SetYAML(config+"\ninput: {generate: {count: 1, mapping: root = deleted()}}\noutput: {drop: {}}"))
	builder.SetThreads(1)
	produce, err := builder.AddProducerFunc()
	must(t, err)
	var current int
	must(t, builder.AddBatchConsumerFunc(func(_ context.Context, batch service.MessageBatch) error {
		for _, msg := range batch {
			if msg.GetError() == nil {
				m := proto.Message{Meta: map[string]string{}}
				m.Body, _ = msg.AsBytes()
				_ = msg.MetaWalk(func(key, value string) error {
					m.Meta[key] = value
					return nil
				})
				outputs = append(outputs, describe(m))
			} else if len(failed) == 0 || failed[len(failed)-1] != current {
				failed = append(failed, current)
			}
		}
		return nil
	}))
	stream, err := builder.Build()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ran := make(chan error, 1)
	go func() {
		ran <- stream.Run(ctx)
		cancel()
	}()
	for i, input := range inputs {
		msg := service.NewMessage(input.Body)
		for key, value := range input.Meta {
			msg.MetaSetMut(key, value)
		}
		msg.MetaSetMut(proto.MetaID, input.ID.String())
		msg.MetaSetMut(proto.MetaTraceID, input.TraceID())
		msg.MetaSetMut(proto.MetaPort, proto.PortIn)
		current = i
		if err := produce(ctx, msg); err != nil {
			t.Fatal(err, <-ran)
		}
	}
	must(t, stream.StopWithin(patience))
	return outputs, failed
}

// describe gives a message's bytes and metadata, less what names it and its parent.
func describe(m proto.Message) string {
	meta := maps.Clone(m.Meta)
	for _, key := range []string{proto.MetaID, proto.MetaRefID, proto.MetaTraceID, proto.MetaPort} {
		delete(meta, key)
	}
	return fmt.Sprintf("%s %v", m.Body, meta)
}

// compareWithEngine sends inputs to a gear all at once, and expects what the engine makes of them one by one.
func compareWithEngine(t *testing.T, config string, inputs []proto.Message) (outputs int) {
	t.Helper()
	inputs = slices.Clone(inputs)
	for i := range inputs {
		inputs[i].ID = proto.NewUUID(time.Now())
	}
	want, wantFailed := inProcess(t, config, inputs)
	r := newRig(t, config).host()
	same(t, "failed inputs", failedOf(r.submit(proto.PortIn, inputs...)()), wantFailed...)
	var got []string
	for _, m := range r.messages(proto.PortOut) {
		got = append(got, describe(m))
	}
	same(t, "outputs", got, want...)
	return len(got)
}
