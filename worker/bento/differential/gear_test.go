package differential

import (
	"context"
	"flag"
	"os"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento"
)

var builtIn *supervisor.Engine

func TestMain(m *testing.M) {
	builtIn = bento.Init()
	// The command line, parsed later, can override these.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "30")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// patience bounds one run of a config. Only a failing test takes that long.
const patience = time.Minute

// object is a piece of config.
type object = map[string]any

func gearOf(config, supervise object) supervisor.GearConfig {
	return supervisor.GearConfig{Name: "g", Type: "bento", Config: object{"bento": config}, Supervise: supervise}
}

// throughGear submits all inputs at once to a real worker. It returns what left by a port, and each input's error.
func throughGear(t rapid.TB, config supervisor.GearConfig, inputs []proto.Message) (outputs []proto.Message, errs []error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var mu sync.Mutex
	gear, err := supervisor.NewGear(config, supervisor.Options{Engine: builtIn}, func(_ string, messages []proto.Message) error {
		mu.Lock()
		defer mu.Unlock()
		outputs = append(outputs, messages...)
		return nil
	})
	must(t, err)
	defer func() { _ = gear.Stop() }()
	must(t, gear.Start(ctx))
	settled := make(chan []error, 1)
	gear.Submit(ctx, proto.PortIn, inputs, func(errs []error) { settled <- errs })
	if err := gear.Drain(ctx); err != nil {
		t.Fatalf("the gear did not drain: %v\n%+v", err, gear.Status())
	}
	if status := gear.Status(); status.Restarts > 0 {
		t.Fatalf("a worker died: %+v", status.Deaths)
	}
	errs = make([]error, len(inputs))
	copy(errs, <-settled)
	return outputs, errs
}

func yamlOf(t rapid.TB, config object) string {
	text, err := yaml.Marshal(config)
	must(t, err)
	return string(text)
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dice draws the choices of a generator. Each shrinks towards its first option.
type dice struct{ t *rapid.T }

// roll returns a number below n. It is made of single bits, since rapid's own numbers favour the small.
func (d dice) roll(n int) int {
	return rapid.Custom(func(t *rapid.T) (bits int) {
		for range 10 {
			bits *= 2
			if rapid.Bool().Draw(t, "bit") {
				bits++
			}
		}
		return bits * n >> 10
	}).Draw(d.t, "roll")
}

func (d dice) oneIn(n int) bool { return d.roll(n) == n-1 }

func pick[T any](d dice, options ...T) T { return options[d.roll(len(options))] }

// several makes between least and most values.
func several[T any](d dice, least, most int, next func() T) []T {
	values := make([]T, least+d.roll(most-least+1))
	for i := range values {
		values[i] = next()
	}
	return values
}
