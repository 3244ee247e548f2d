package benthos_test

import (
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

// withProbe runs a mapping that may call the method probe, which takes a query.
func withProbe(mapping string, probe func(ctx *bloblang.ExecContext, target, query *bloblang.ExecFunction, value any) (any, error)) (any, error) {
	env := bloblang.NewEnvironment()
	spec := bloblang.NewPluginSpec().Param(bloblang.NewQueryParam("query", true))
	_ = env.RegisterAdvancedMethod("probe", spec, func(args *bloblang.ParsedParams) (bloblang.AdvancedMethod, error) {
		return func(ctx *bloblang.ExecContext, target *bloblang.ExecFunction) (any, error) {
			return probe(ctx, target, must(args.GetQuery("query")), must(ctx.Exec(target)))
		}, nil
	})
	return must(env.Parse(mapping)).Query(map[string]any{"n": int64(1), "s": "text"})
}

func TestAQueryRunsOnAValue(t *testing.T) {
	got, err := withProbe(`root = [2.probe(this), 2.probe(x -> x + this.n), null.probe(this)].string()`,
		func(ctx *bloblang.ExecContext, _, query *bloblang.ExecFunction, value any) (any, error) {
			return benthos.ExecOn(ctx, query, value)
		})
	if got != "[2,3,null]" || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAWrongTypeNamesItsQuery(t *testing.T) {
	for field, want := range map[string]string{
		"n": "expected bool or object value, got number from field `this.n` (1)",
		"s": "expected bool or object value, got string from field `this.s` (\"text\")",
	} {
		_, err := withProbe("root = this."+field+".probe(0)", func(_ *bloblang.ExecContext, target, _ *bloblang.ExecFunction, value any) (any, error) {
			return nil, benthos.WrongType(value, target, "bool", "object")
		})
		if err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
