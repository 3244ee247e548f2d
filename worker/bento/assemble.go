package bento

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"go.opentelemetry.io/otel/trace"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/bloblextra"
	"github.com/gearbox-project/gearbox/worker/bento/internal/bridge"
	"github.com/gearbox-project/gearbox/worker/bento/internal/builtin"
	"github.com/gearbox-project/gearbox/worker/bento/internal/check"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dedupe"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic"
	"github.com/gearbox-project/gearbox/worker/bento/internal/holdup"
	"github.com/gearbox-project/gearbox/worker/bento/internal/inside"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/line"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/observe"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/bento/internal/purity"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
	"github.com/gearbox-project/gearbox/worker/bento/internal/serve"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/repeat"
	"github.com/gearbox-project/gearbox/worker/bento/internal/steps"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// assemble picks the gear's source, its runner and its sink.
func (g *gear) assemble(plan *analyse.Plan) error {
	sight, seesAll := plan.Sight()
	isFixed := len(plan.Dynamics) == 0 // A posted member may have any processor.
	rules := &job.Rules{
		Gear: plan.Name, Passes: g.settings.OnError == scenario.Pass,
		View: &view.View{
			Sight: sight, SeesAllMeta: seesAll, SeesAllFields: seesAll || plan.ReadsWholeDocuments(),
			KnowsBytes: isFixed && plan.KnowsBytes(), KeepsDocuments: isFixed && plan.KeepsDocuments(),
		},
	}
	if !g.session.Config.SourceEnded {
		g.firstInputs = plan.FirstInputs()
	}
	g.holds.Store(plan.Holds)
	g.watchWaits(plan)
	g.poison = sync.OnceValue(func() *repeat.Poison { return repeat.WatchForPoison(g.session) })
	g.inside = &inside.Watch{
		Session: g.session, Rules: rules, Attempts: g.settings.Attempts,
		Catches: !isFixed || plan.LooksAtFailures(), Merges: !isFixed || plan.Known.HoldsMerge(plan.All.Processors...),
		AwaitVerdicts: func(ctx context.Context) { g.poison().AwaitVerdicts(ctx) },
	}
	options := rewrite.Options{PassesFailures: rules.Passes}
	g.config = rewrite.ForWorker(plan, options)
	rules.UserPath = g.config.WrittenPath
	builder, err := g.startEngine(rules)
	if err != nil {
		return err
	}

	parts := g.lineParts(builder, rules)
	g.dynamics = dynamic.New(dynamic.Env{
		Session: g.session, Config: g.config, Options: options, Text: g.settings.Config, Check: check.Gear, Loop: g.loop, SinksOf: parts.SinksOf,
		Sources: func() source.Env { return g.sourceEnv(builder) }, Routes: g.routes, Log: g.log.Out, Ready: g.ready,
		Hold: func() { g.holds.Store(true) }, Changed: g.metrics.Connections.Changed,
	})
	parts.Sinks.Dynamic = g.dynamics.Output
	if g.line, err = parts.Build(plan, g.layout); err != nil {
		return err
	}
	g.line.Routes.More = func(name string) *run.Route {
		if route := g.dynamics.Route(name); route != nil {
			return route
		}
		if now, ok := g.layout.Successor(name); ok {
			return g.line.Routes.Own[now]
		}
		return nil
	}
	// The goroutine that reads frames may work only where no answer and no read can depend on a later frame.
	waits := g.layout.HasOwn() || plan.Holds || plan.Delegates || !isFixed
	g.entry = g.runs.NewEntry(g.line.Routes, g.line.Threads, waits, g.answers, parts.Sinks.Emitter)
	g.line.Tree.Start(g.outputEnded)
	if err := g.dynamics.Start(g.line); err != nil {
		return err
	}
	g.sources, err = source.New(g.layout, g.sourceEnv(builder))
	return err
}

func (g *gear) watchWaits(plan *analyse.Plan) {
	g.watch.Timeout = time.Duration(g.session.Config.TimeoutMS) * time.Millisecond
	g.watch.Output.Count = func(messages int) { g.session.Count(0, messages) }
	for _, limit := range plan.RateLimits() {
		// An engine binary's counters do not say whose they are, so there all limits are one.
		if len(g.watch.Limits) == 0 || !plan.Delegates {
			g.watch.Limits = append(g.watch.Limits, &holdup.Limit{CountsLate: plan.Delegates})
		}
		l := g.watch.Limits[len(g.watch.Limits)-1]
		l.Labels, l.Interval = append(l.Labels, limit.Label), max(l.Interval, limit.Interval)
		l.OfInputs, l.OfWork = l.OfInputs || limit.OfInputs, l.OfWork || limit.OfWork
	}
}

// startEngine starts the stream that holds the resources, and the engine binary if there is one.
func (g *gear) startEngine(rules *job.Rules) (builder *benthos.Builder, err error) {
	s, plan, blobl, caches := g.session, g.config.Plan, bloblang.GlobalEnvironment(), new(bloblextra.Caches)
	if !plan.Delegates {
		blobl = bloblextra.ForGear(blobl, os.ReadFile, caches)
	}
	g.bloblang = blobl
	g.log, g.routes = observe.NewLog(os.Stderr, s.Config.LogLevel), serve.NewRoutes(s.Config.MaxMessage)
	g.log.Connections, g.log.Unreachable = observe.NewConnections(), g.watch.Output.Unreachable
	g.metrics = &observe.Metrics{Session: s, Log: g.log.Out, Connections: g.log.Connections, UserPath: rules.UserPath, Listener: g.watch.Listener}
	if s.Config.Traced {
		g.tracer = observe.NewTracer(plan.Name, g.log.Out)
	}
	isPure := func(mapping string) bool {
		if g.bridge != nil {
			return g.bridge.IsPure(mapping)
		}
		return purity.IsPure(mapping, blobl)
	}
	env, err := builtin.Environment(builtin.Settings{Plan: plan, Bloblang: blobl, MaxMessage: s.Config.MaxMessage, Routes: g.routes, Inside: g.inside, Steps: steps.Env{
		Session: s, Rules: rules, Log: g.log.Out, Attempts: g.settings.Attempts, StartTimeout: g.settings.StartTimeout, IsPure: isPure,
	}})
	err = errors.Join(err, g.metrics.Start(g.settings.Metrics),
		env.RegisterMetricsExporter(rewrite.Observer, service.NewConfigSpec(),
			func(*service.ParsedConfig, *service.Logger) (service.MetricsExporter, error) { return g.metrics, nil }),
		env.RegisterOtelTracerProvider(rewrite.Observer, service.NewConfigSpec(),
			func(*service.ParsedConfig) (trace.TracerProvider, error) { return g.tracer, nil }),
		sink.RegisterForward(env, rewrite.Forward, func() *sink.Tree { return g.line.Tree }),
	)
	if err == nil && plan.Delegates {
		g.bridge, err = bridge.Start(bridge.Env{
			Path: g.settings.Engine, Session: s, Config: g.config, Bloblang: blobl, Log: g.log, Metrics: g.metrics, StartTimeout: g.settings.StartTimeout,
		}, env)
	}
	if err != nil {
		return nil, err
	}
	g.layout = source.Survey(plan.Root, plan.InputPlugin(), plan.Stdin == engine.StdinLines)
	stream := g.layout.Watched(g.config.Stream(g.layout.Opened, g.tracer != nil))
	if builder, g.stopStream, err = benthos.Open(env, stream, g.log, g.routes.Add); err != nil {
		return nil, err
	}
	g.watch.Outages.Changed = g.log.Connections.Changed
	builder.Resources().SetGeneric(linked.WorkerKey{}, &linked.Worker{
		Reading: s.Reading, MaxMessage: s.Config.MaxMessage, Patience: g.settings.Patience, Outages: &g.watch.Outages,
		PassOver: func(err error) { s.Report(err, proto.Fault{}) }, Kept: s.Config.Kept, Keep: s.Keep,
		Warn: func(name, text string) { g.log.Out.Warn().Str("connector", name).Msg(text) },
	})
	caches.Open(builder.Resources())
	return builder, benthos.BuildResources(builder.Resources(), stream, "cache_resources", "rate_limit_resources", "processor_resources")
}

func (g *gear) lineParts(builder *benthos.Builder, rules *job.Rules) *line.Env {
	s, plan := g.session, g.config.Plan
	g.answers = run.NewAnswers(s, plan.Holds)
	g.loop = loop.New(func() { g.answers.EndTurn(g.loop, g.runs.Stuck) })
	s.OnForget = func(memos [][]byte) { dedupe.Forget(builder.Resources(), memos) }
	g.runs = &run.Env{Loop: g.loop, Rules: rules, Memos: &run.Memos{Answers: g.answers, Lasting: plan.DedupesAcrossRestarts, Forget: s.OnForget}}
	rules.Memos = g.runs.Memos
	if g.tracer != nil {
		g.runs.Tracer = g.tracer
	}
	emit := func(ctx context.Context, items []proto.Item, settled func(bool)) error {
		return s.EmitWithin(ctx, session.CreditOnly, items, nil, settled)
	}
	keep := func(change cursor.Kept) { feed.Keep(s, change) }
	parts := &line.Env{Run: g.runs, Bloblang: g.bloblang, Sinks: sink.Env{
		Loop: g.loop, Emitter: sink.NewEmitter(g.loop, rules, emit), Rules: rules, Builder: builder, Bloblang: g.bloblang,
		Watch: &g.watch.Output, Starts: paths.NewStarts(s.Config.Kept, keep), Log: g.log.Out, MaxMessage: s.Config.MaxMessage,
		Resources: map[string]tree.Component{}, Stdout: plan.Stdout, PortOf: plan.PortOf, Holds: g.holds.Load, Counter: g.counter,
	}}
	for label, resource := range plan.OutputResources {
		parts.Sinks.Resources[label] = tree.At(resource.Node, resource.Path) // A rewriting may have changed its type.
	}
	if g.bridge != nil {
		parts.Bulk = g.bridge.Bulk
		parts.Sinks.RemoteIsDown = func(path string) bool { return slices.Contains(g.bridge.Unconnected(), path) }
	}
	return parts
}

func (g *gear) counter(name string, of tree.Component, labels ...string) sink.Counter {
	return g.metrics.Counter(name, observe.Place{Path: of.Path, Label: tree.Text(of.Node, "label")}, labels...)
}

func (g *gear) sourceEnv(builder *benthos.Builder) source.Env {
	plan := g.config.Plan
	direct := func(route string) *sink.Port {
		if r := g.line.Routes.Own[route]; r != nil && plan.BufferBytes == 0 {
			return r.Direct()
		}
		return nil
	}
	var received sync.Map // path → sink.Counter
	return source.Env{
		Session: g.session, Builder: builder, Log: g.log.Out, Inside: g.inside, Poison: g.poison,
		Direct: func(route string) string {
			if port := direct(route); port != nil {
				return port.Name()
			}
			return ""
		},
		Counted: func(at tree.Component, count, sentDirect int) {
			if count > 0 {
				counter, known := received.Load(at.Path)
				if !known {
					counter, _ = received.LoadOrStore(at.Path, g.counter("input_received", at))
				}
				counter.(sink.Counter).Incr(int64(count))
			}
			if sentDirect > 0 {
				g.line.Routes.Other.Direct().Count(sentDirect)
			}
		},
		Awaited: func(msg *service.Message) bool { return g.dynamics.Responds() && benthos.TakesResponse(msg) },
		Serve:   g.entry.Serve, BeforeStop: g.beforeStop, Ended: g.metrics.Connections.Ended, Dynamic: g.dynamics.Input,
		Down: g.metrics.Connections.SetDown,
	}
}
