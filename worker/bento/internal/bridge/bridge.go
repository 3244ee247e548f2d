// Package bridge lets the binary that supervise.engine names run a gear's processors and connectors.
package bridge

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
	"syscall"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/builtin"
	"github.com/gearbox-project/gearbox/worker/bento/internal/observe"
	"github.com/gearbox-project/gearbox/worker/bento/internal/purity"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/steps"
	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Env is what a bridge needs of the worker.
type Env struct {
	// Path is the binary's.
	Path         string
	Session      *session.Session
	Config       *rewrite.Config
	Bloblang     *bloblang.Environment
	Log          *observe.Log
	Metrics      *observe.Metrics
	StartTimeout time.Duration
}

// Bridge is a gear's way to its binary.
type Bridge struct {
	env Env
	*rewrite.Delegation
	engine *stock.Engine
	// stages has an entry for each part that is processors.
	stages []*stage
	// sharedBloblang is the Bloblang that the binary and the worker have in common.
	sharedBloblang func() *bloblang.Environment
	// needsMetrics holds for a gear with a rate limit too, as only a counter tells of a wait on one.
	needsMetrics bool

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
	*observe.Series
	last float64
}

// Start takes the binary's share out of the gear's config, and starts the binary with its processors.
func Start(env Env, components *service.Environment) (b *Bridge, err error) {
	b = &Bridge{env: env, connectors: map[string]*connector{}, added: make(chan struct{}, 1), relayed: map[string]*relayedSeries{}}
	b.needsMetrics = !env.Metrics.Off || len(env.Config.RateLimits()) > 0
	err = errors.Join(
		components.RegisterBatchInput(rewrite.Remote, connectorSpec(), b.newInput), components.RegisterBatchOutput(rewrite.Remote, connectorSpec(), b.newOutput),
		components.RegisterBatchProcessor(rewrite.Remote, processorSpec(), b.newProcessor), b.registerAsk(),
	)
	if err != nil {
		return nil, err
	}
	b.Delegation = delegate(env.Config, env.Bloblang)
	b.stages = make([]*stage, len(b.Parts))
	listing := sync.OnceValue(func() []byte { return stock.List(env.Path, env.StartTimeout) })
	b.sharedBloblang = sync.OnceValue(func() *bloblang.Environment { return purity.SharedWith(listing(), env.Bloblang) })
	if slices.ContainsFunc(b.Parts, func(part rewrite.Part) bool { return part.Mappings != nil && part.Mappings[0] != "" }) {
		go listing() // It takes as long as the binary's start.
	}
	level := min(max(env.Log.Out.GetLevel(), zerolog.DebugLevel), zerolog.ErrorLevel)
	b.engine, err = stock.Start(stock.Options{
		Path: env.Path, Resources: b.Resources, LogLevel: strings.ToUpper(level.String()), Metrics: b.needsMetrics, Log: b.log, Died: dieLike,
	})
	for i, part := range b.Parts {
		if part.Mappings != nil && err == nil {
			b.stages[i], err = b.newStage(part)
		}
	}
	if err == nil {
		go b.watch()
	}
	return b, err
}

// LeaveOut is Start for a dry run: the binary's share is taken out, and what stands for it does nothing.
func LeaveOut(config *rewrite.Config, components *service.Environment, blobl *bloblang.Environment) error {
	b := &Bridge{env: Env{Bloblang: blobl}}
	err := errors.Join(
		builtin.RegisterInertInput(components, rewrite.Remote, connectorSpec()), builtin.RegisterInertOutput(components, rewrite.Remote, connectorSpec()),
		components.RegisterBatchProcessor(rewrite.Remote, processorSpec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
			return steps.Func(func(service.MessageBatch) service.MessageBatch { return nil }), nil
		}), b.registerAsk(),
	)
	delegate(config, blobl)
	return err
}

func processorSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Field(service.NewIntField(""))
}

func connectorSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewIntField("part"), service.NewIntField("max_in_flight").Default(1), service.NewBatchPolicyField("batching").Optional(),
		service.NewStringListField("interpolated"))
}

func delegate(config *rewrite.Config, blobl *bloblang.Environment) *rewrite.Delegation {
	return config.Delegate(func(mapping string) bool {
		_, err := blobl.Parse(mapping)
		return err == nil
	})
}

// Close stops the binary, well before the supervisor would kill a worker that is slow to exit.
func (b *Bridge) Close() {
	b.relayMetrics()
	b.engine.Close(link.Grace / 2)
}

// Unconnected returns the paths of the binary's connectors that are down.
func (b *Bridge) Unconnected() (paths []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.connectors {
		if c.down {
			paths = append(paths, c.path)
		}
	}
	slices.Sort(paths)
	return paths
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

// log gives a line of the binary's to the handler that redacts those of the built-in engine.
func (b *Bridge) log(line stock.Line) {
	attrs := []slog.Attr{slog.String("path", b.env.Config.WrittenPath(line.Path))}
	handler := b.env.Log.WithAttrs(attrs)
	if line.Spoken {
		handler = handler.WithAttrs([]slog.Attr{slog.Bool(benthos.CustomLogKey, true)})
	}
	for _, key := range slices.Sorted(maps.Keys(line.Fields)) {
		handler = handler.WithAttrs([]slog.Attr{slog.Any(key, line.Fields[key])})
	}
	_ = handler.Handle(context.Background(), slog.Record{Level: line.Level, Message: line.Text})
}

// follow has a connector count as down until the binary says otherwise, and returns what ends that.
func (b *Bridge) follow(id, path string) (forget func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.connectors[id] = &connector{path: b.env.Config.WrittenPath(path), down: true}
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

// watch asks the binary for what it does not tell by itself.
func (b *Bridge) watch() {
	const soon, seldom = time.Millisecond, time.Second
	for delay := seldom; ; {
		select {
		case <-b.added:
			delay = soon
		case <-time.After(delay):
			delay = min(2*delay, seldom)
		}
		b.AskConnections()
		if b.Unconnected() == nil || delay == seldom {
			delay = seldom
			b.relayMetrics()
		}
	}
}

// AskConnections brings Unconnected up to date. It does not return if the binary hangs.
func (b *Bridge) AskConnections() {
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
	b.env.Metrics.Connections.Changed()
}

func (b *Bridge) relayMetrics() {
	if !b.needsMetrics {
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
			s = &relayedSeries{Series: b.env.Metrics.FromEngine(kind, sample.Name, sample.Keys, sample.Values)}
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
