package benthos_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.After(20 * time.Second); !holds(); {
		select {
		case <-deadline:
			t.Fatalf("waited in vain for %s", what)
		case <-time.After(time.Millisecond):
		}
	}
}

func batchOf(bodies ...string) (batch service.MessageBatch) {
	for _, body := range bodies {
		batch = append(batch, service.NewMessage([]byte(body)))
	}
	return batch
}

func process(t *testing.T, b *benthos.Builder, list string) *service.Message {
	t.Helper()
	return must(service.ExecuteProcessors(t.Context(), must(b.Processors("pipeline.processors", node(list))), batchOf("x")))[0][0]
}

func TestFormsAreWhereTheEngineKeepsABody(t *testing.T) {
	msg := service.NewMessage([]byte(`{"a": 1}`))
	body, value := benthos.Forms(msg)
	if _, has := benthos.Structured(msg); has || string(*body) != `{"a": 1}` {
		t.Fatalf("a new message has %q and %v", *body, *value)
	}
	*value = "ours"
	if _, only := benthos.OnlyStructured(msg); only || must(msg.AsStructured()) != "ours" || string(must(msg.AsBytes())) != `{"a": 1}` {
		t.Error("the engine does not take a value that is put beside the bytes")
	}
	msg.SetStructuredMut(true)
	if got, only := benthos.OnlyStructured(msg); !only || got != true {
		t.Errorf("a value that was set is %v", got)
	}
	body, _ = benthos.Forms(msg)
	*body = []byte("ours")
	if string(must(msg.AsBytes())) != "ours" || must(msg.AsStructured()) != true {
		t.Error("the engine does not take bytes that are put beside the value")
	}
	_, value = benthos.Forms(msg.Copy())
	*value = nil
	if _, has := benthos.Structured(msg); !has {
		t.Error("a copy shares its forms with the original")
	}
	if !benthos.KeepsDigits {
		t.Error("the engine does not keep a number's digits")
	}
}

func TestOnlyACallersMessageTakesAResponse(t *testing.T) {
	plain := service.NewMessage(nil)
	awaited, _ := plain.WithSyncResponseStore()
	if benthos.TakesResponse(plain) || !benthos.TakesResponse(awaited.Copy()) {
		t.Error("the two cannot be told apart")
	}
}

func TestAFailedMessageNamesItsProcessor(t *testing.T) {
	b := open(t, `{}`, slog.DiscardHandler)
	msg := process(t, b, `[{noop: {}}, {try: [{mapping: 'root = throw("no")'}]}]`)
	const path = "pipeline.processors.1.try.0"
	if got := benthos.FailedAt(msg); got != "input."+benthos.Host+"."+path || benthos.BuiltPathOfError(msg) != path {
		t.Errorf("it failed at %q, built as %q", got, benthos.BuiltPathOfError(msg))
	}
	if got := benthos.FailedAt(service.NewMessage(nil)); got != "" {
		t.Errorf("a good message failed at %q", got)
	}
}

type (
	single  struct{ service.Processor }
	batched struct{ service.BatchProcessor }
)

// A plugin is an output that refuses the message "bad" alone, all of a batch that starts with "all", and never ends one that starts with "hang".
type plugin struct {
	down, closed, hanging atomic.Bool
}

func (p *plugin) Connect(context.Context) error {
	if p.down.Load() {
		return errors.New("no way there")
	}
	return nil
}

func (p *plugin) Close(context.Context) error {
	p.closed.Store(true)
	return nil
}

func (p *plugin) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	for i, msg := range batch {
		switch string(must(msg.AsBytes())) {
		case "all":
			return errors.New("all")
		case "bad":
			return service.NewBatchError(batch, errors.New("some")).Failed(i, errors.New("bad"))
		case "vague":
			return service.NewBatchError(batch, errors.New("some"))
		case "hang":
			p.hanging.Store(true)
			<-ctx.Done()
			return ctx.Err()
		}
	}
	return nil
}

func (p *plugin) build(t *testing.T, log slog.Handler) *benthos.Output {
	t.Helper()
	env := service.NewEnvironment()
	must(0, env.RegisterBatchOutput("scripted", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			return p, service.BatchPolicy{}, 1, nil
		}))
	output := must(openIn(t, env, `{}`, log).Output("output", node(`{scripted: {}}`)))
	t.Cleanup(func() { output.Close(context.Background(), true) })
	return output
}

func TestAPluginThatGetsOneMessageIsKnown(t *testing.T) {
	env := service.NewEnvironment()
	must(0, errors.Join(
		env.RegisterProcessor("single", service.NewConfigSpec(),
			func(*service.ParsedConfig, *service.Resources) (service.Processor, error) { return single{}, nil }),
		env.RegisterBatchProcessor("batched", service.NewConfigSpec(),
			func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) { return batched{}, nil }),
	))
	list := must(openIn(t, env, `{}`, slog.DiscardHandler).Processors("pipeline.processors", node(`[{single: {}}, {batched: {}}]`)))
	if !benthos.GetsOneMessage(list[0]) || benthos.GetsOneMessage(list[1]) {
		t.Error("the two cannot be told apart")
	}
}

func TestAnOutputSaysWhichMessagesItRefused(t *testing.T) {
	output := new(plugin).build(t, slog.DiscardHandler)
	output.Start(1)
	for bodies, want := range map[string]string{
		"a b": "[]", "all b": "[all all]", "a bad c": "[<nil> bad <nil>]", "bad": "[some]", "a vague": "[some some]",
	} {
		ended := make(chan []error)
		output.Write(batchOf(strings.Fields(bodies)...), func(refusals []error) { ended <- refusals })
		if got := fmt.Sprint(<-ended); got != want {
			t.Errorf("%s: got %s, want %s", bodies, got, want)
		}
	}
}

func TestAnOutputSaysWhetherItIsConnected(t *testing.T) {
	p := new(plugin)
	p.down.Store(true)
	output := p.build(t, slog.DiscardHandler)
	if connected, err := output.Connection(); connected || err != nil {
		t.Errorf("before its start: %v, %v", connected, err)
	}
	output.Start(3)
	var ended atomic.Int64
	for range 3 {
		output.Write(batchOf("a"), func([]error) { ended.Add(1) }) // There is room, though nothing takes them yet.
	}
	eventually(t, "a failure", func() bool {
		connected, err := output.Connection()
		return !connected && err != nil && err.Error() == "no way there"
	})
	p.down.Store(false)
	eventually(t, "the writes", func() bool {
		connected, _ := output.Connection()
		return connected && ended.Load() == 3
	})
}

func TestAnOutputClosesInEveryState(t *testing.T) {
	for _, state := range []string{"unstarted", "idle", "down", "hanging"} {
		t.Run(state, func(t *testing.T) {
			p := new(plugin)
			p.down.Store(state == "down")
			output := p.build(t, slog.DiscardHandler)
			if state != "unstarted" {
				output.Start(1)
				eventually(t, "a try to connect", func() bool {
					connected, err := output.Connection()
					return connected || err != nil
				})
			}
			if state == "hanging" {
				output.Write(batchOf("hang"), func([]error) {})
				eventually(t, "the write", p.hanging.Load)
			}
			go output.Close(context.Background(), state == "hanging")
			eventually(t, "its end", p.closed.Load)
			output.Wait()
		})
	}
}

func TestABadResourceFailsAtItsOwnPath(t *testing.T) {
	const root = `{processor_resources: [{label: a, noop: {}}, {label: b, cache: {resource: gone, operator: get, key: k}}]}`
	err := benthos.BuildResources(open(t, root, slog.DiscardHandler).Resources(), node(root), "processor_resources")
	if err == nil {
		t.Fatal("it was built")
	}
	if path, text := benthos.SplitBuildError(err); path != "root.processor_resources.1" || text != "cache resource 'gone' was not found" {
		t.Errorf("%q was split into %q and %q", err, path, text)
	}
}
