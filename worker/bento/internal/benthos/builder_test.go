package benthos_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func node(text string) *yaml.Node { return must(tree.Parse(text)) }

func open(t *testing.T, root string, log slog.Handler) *benthos.Builder {
	t.Helper()
	return openIn(t, service.NewEnvironment(), root, log)
}

func openIn(t *testing.T, env *service.Environment, root string, log slog.Handler) *benthos.Builder {
	t.Helper()
	b, stop, err := benthos.Open(env, node(root), log, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := stop(); err != nil {
			t.Error(err)
		}
	})
	return b
}

func TestComponentsShareTheStreamsResourcesAndKeepTheirPaths(t *testing.T) {
	b := open(t, `{cache_resources: [{label: c, memory: {init_values: {k: v}}}]}`, slog.DiscardHandler)
	input := must(b.Input("input.broker.inputs.1", node(`{generate: {count: 1, interval: "", mapping: 'root = "k"'}}`)))
	list := must(b.Processors("output.switch.cases.0.output.processors", node(`[{cache: {resource: c, operator: get, key: '${! content() }'}},
  {mapping: 'root = throw("no")'}, {mapping: 'root = content().string() + " " + error_source_path()'}]`)))
	batch, ack, err := input.ReadBatch(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = ack(context.Background(), nil)
	got := string(must(must(service.ExecuteProcessors(t.Context(), list, batch))[0][0].AsBytes()))
	if !strings.HasPrefix(got, "v ") || !strings.HasSuffix(got, ".output.switch.cases.0.output.processors.1") {
		t.Errorf("got %q", got)
	}
}

func TestFieldsGetTheirDefaults(t *testing.T) {
	b := open(t, `{}`, slog.DiscardHandler)
	conf := must(b.Fields("input.generate", node(`{a: 1}`), service.NewIntField("a"), service.NewIntField("b").Default(2)))
	must(b.Fields("input.other", nil, service.NewIntField("a").Default(7)))
	if a, b := must(conf.FieldInt("a")), must(conf.FieldInt("b")); a != 1 || b != 2 {
		t.Errorf("got %d and %d", a, b)
	}
}
