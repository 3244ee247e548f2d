package bento

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
)

// settingEngine is the key of the path of the gear's engine binary among its settings.
const settingEngine = "engine"

// bridge is a gear's way to the binary that supervise.engine names. Its
// methods that the rest of the worker calls do nothing on a nil one.
type bridge struct {
	gear *gear
	*config.Delegation
	// engine is nil in a dry run.
	engine *stock.Engine
	// stages has an entry for each part that is processors.
	stages []*stage
	// sharedBloblang is the Bloblang that the binary and the worker have in common, once a mapping has needed it.
	sharedBloblang *bloblang.Environment
	// pace is how many batches go in one request.
	pace atomic.Int64

	mu sync.Mutex
	// connectors are the running inputs and outputs, by their IDs.
	connectors map[string]*connector
	added      chan struct{}
	// inputs is a set of *stock.Input.
	inputs sync.Map

	relaying sync.Mutex
	relayed  map[string]*relayedSeries
}

type connector struct {
	path string
	down bool
}

type relayedSeries struct {
	*series
	last float64
}

func newBridge(g *gear) *bridge {
	if !g.plan.Delegates {
		return nil
	}
	return &bridge{gear: g, connectors: map[string]*connector{}, added: make(chan struct{}, 1), relayed: map[string]*relayedSeries{}}
}

func (b *bridge) register(env *service.Environment) error {
	if b == nil {
		return nil
	}
	spec := func() *service.ConfigSpec { return service.NewConfigSpec().Field(service.NewIntField("")) }
	return errors.Join(env.RegisterBatchInput(config.Remote, spec(), b.newInput), env.RegisterBatchOutput(config.Remote, spec(), b.newOutput),
		env.RegisterBatchProcessor(config.Remote, spec(), b.newProcessor), b.registerAsk())
}

// start takes the binary's share out of the gear's stream and, but for a dry run, starts the binary with its processors.
func (b *bridge) start() (err error) {
	if b == nil {
		return nil
	}
	g := b.gear
	b.Delegation = g.plan.Delegate(func(mapping string) bool {
		_, err := g.bloblang.Parse(mapping)
		return err == nil
	})
	if b.stages = make([]*stage, len(b.Parts)); g.session == nil {
		return nil
	}
	level := min(max(g.log.out.GetLevel(), zerolog.DebugLevel), zerolog.ErrorLevel)
	b.engine, err = stock.Start(stock.Options{
		Path: b.path(), Resources: b.Resources, LogLevel: strings.ToUpper(level.String()), Metrics: b.needsMetrics(), Log: b.log, Died: dieLike,
	})
	for i, part := range b.Parts {
		if part.Processors != nil && err == nil {
			b.stages[i], err = b.newStage(part)
		}
	}
	if err == nil {
		go b.watch()
	}
	return err
}

func (b *bridge) path() string {
	path, _ := b.gear.session.Config.Settings[settingEngine].(string)
	return path
}

// dieLike ends the worker as its engine has ended.
func dieLike(engine *os.ProcessState) {
	fmt.Fprintln(os.Stderr, "the gear's engine has ended:", engine)
	status := engine.Sys().(syscall.WaitStatus)
	if status.Signal() == syscall.SIGKILL {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	if status.Signaled() {
		os.Exit(128 + int(status.Signal()))
	}
	os.Exit(max(1, status.ExitStatus()))
}

// close stops the binary, well before the supervisor would kill a worker that is slow to exit.
func (b *bridge) close() {
	if b != nil {
		b.relayMetrics()
		b.engine.Close(link.Grace / 2)
	}
}

// log gives a line of the binary's to the handler that redacts those of the built-in engine.
func (b *bridge) log(line stock.Line) {
	attrs := []slog.Attr{slog.String("path", b.gear.plan.WrittenPath(line.Path))}
	handler := b.gear.log.WithAttrs(attrs)
	if line.Spoken {
		handler = handler.WithAttrs([]slog.Attr{slog.Bool(customLogKey, true)})
	}
	for _, key := range slices.Sorted(maps.Keys(line.Fields)) {
		handler = handler.WithAttrs([]slog.Attr{slog.Any(key, line.Fields[key])})
	}
	_ = handler.Handle(context.Background(), slog.Record{Level: line.Level, Message: line.Text})
}

// follow has a connector count as down until the binary says otherwise, and returns what ends that.
func (b *bridge) follow(id, path string) (forget func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.connectors[id] = &connector{path: b.gear.plan.WrittenPath(path), down: true}
	select {
	case b.added <- struct{}{}:
	default:
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.connectors, id)
	}
}

// unconnected returns the paths of the binary's connectors that are down and start with prefix.
func (b *bridge) unconnected(prefix string) (paths []string) {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.connectors {
		if c.down && strings.HasPrefix(c.path, prefix) {
			paths = append(paths, c.path)
		}
	}
	slices.Sort(paths)
	return paths
}

// watch asks the binary for what it does not tell by itself.
func (b *bridge) watch() {
	const soon, seldom = time.Millisecond, time.Second
	for delay := seldom; ; {
		select {
		case <-b.added:
			delay = soon
		case <-time.After(delay):
			delay = min(2*delay, seldom)
		}
		if b.askConnections(); b.unconnected("") == nil || delay == seldom {
			delay = seldom
			b.relayMetrics()
		}
	}
}

func (b *bridge) askConnections() {
	b.mu.Lock()
	asked := maps.Clone(b.connectors)
	b.mu.Unlock()
	if len(asked) == 0 {
		return
	}
	down := b.engine.Unconnected()
	b.mu.Lock()
	for id, c := range asked {
		c.down = slices.Contains(down, id)
	}
	b.mu.Unlock()
	b.gear.connections.wake()
}

// needsMetrics holds for a gear with a rate limit too, as only a counter tells of a wait on one.
func (b *bridge) needsMetrics() bool { return !b.gear.metrics.off || len(b.gear.holdups.Limits) > 0 }

func (b *bridge) relayMetrics() {
	if !b.needsMetrics() {
		return
	}
	b.relaying.Lock()
	defer b.relaying.Unlock()
	for _, sample := range b.engine.Samples() {
		kind := proto.Counter
		if sample.Quantile || slices.Contains(b.Gauges, sample.Name) {
			kind = proto.Gauge
		}
		s := b.relayed[sample.Series]
		if s == nil {
			s = &relayedSeries{series: b.gear.metrics.fromEngine(kind, sample.Name, sample.Keys, sample.Values)}
			b.relayed[sample.Series] = s
		} else if s.last == sample.Value {
			continue
		}
		if kind == proto.Gauge {
			s.SetFloat64(sample.Value)
		} else if sample.Value > s.last {
			s.IncrFloat64(sample.Value - s.last)
		}
		s.last = sample.Value
	}
}

// ServeAsEngine does not return if the program was started as a gear's supervise.engine:
// it then runs the engine's own command, with the components that the program has registered.
func ServeAsEngine() {
	if stock.IsCall(os.Args[1:]) {
		service.RunCLI(context.Background())
		os.Exit(0)
	}
}
