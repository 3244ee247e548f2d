package bento

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// The keys of a bento gear's settings in the configure frame.
const (
	settingConfig       = "config"
	settingOnError      = "on_error"
	settingAttempts     = "attempts"
	settingStartTimeout = "start_timeout_ms"
)

// gear is one bento gear inside its worker, or inside a dry run.
//
// The engine's stream holds the resources and runs the output. Input and
// processors sit beneath one input plugin of ours, the host, where the worker
// knows which outputs came of which message.
type gear struct {
	plan    *config.Plan
	onError scenario.OnError
	// limits has the gear's Attempts and StartTimeout, which hold for its subprocesses too.
	limits scenario.Supervise
	// session is nil in a dry run.
	session     *session.Session
	bloblang    *bloblang.Environment
	log         *engineLog
	routes      *routes
	connections *connections
	dynamics    *dynamics
	holdups     *holdups
	// bridge is nil unless the gear names an engine binary.
	bridge *bridge
	// ports holds the deliveries for each port that a plugin in the config reads.
	ports map[string]*queue[*job]

	// The host's constructor fills these in. ownChain is for what the gear read
	// itself, and starts with its input's processors.
	portChain, ownChain *chain
	resources           *service.Resources
	input               *service.OwnedInput
	files               *fileReader

	// metrics is nil in a dry run, and tracer unless spans are sent.
	metrics  *exporter
	standIns standIns
	tracer   *telemetry.Tracer

	pipeline *pipeline
	inline   *inline
	stopped  chan error
	// ready is closed once the supervisor has been told so.
	ready   chan struct{}
	reading sync.WaitGroup
	retries retryMemory
	// partsEnded counts towards plan.OwnParts.
	partsEnded atomic.Int64
	deletions  deletions
}

func newGear(plan *config.Plan, onError scenario.OnError, blobl *bloblang.Environment, log *engineLog) *gear {
	g := &gear{plan: plan, onError: onError, bloblang: blobl, log: log, routes: newRoutes(), ports: map[string]*queue[*job]{}}
	for _, port := range plan.EnginePorts {
		g.ports[port] = newQueue[*job]()
	}
	g.pipeline, g.ready = newPipeline(g), make(chan struct{})
	g.connections, g.bridge, g.dynamics = newConnections(g), newBridge(g), newDynamics(g)
	g.holdups = newHoldups(g)
	log.output = &g.holdups.Output
	return g
}

func configuredGear(s *session.Session) (*gear, error) {
	text, _ := s.Config.Settings[settingConfig].(string)
	onError, _ := s.Config.Settings[settingOnError].(string)
	root, err := tree.Parse(text)
	if err != nil {
		return nil, err
	}
	binary, _ := s.Config.Settings[settingEngine].(string)
	plan := config.New(root, config.Gear{Name: s.Config.Gear, Inputs: s.Config.Inputs, Outputs: s.Config.Outputs, Delegates: binary != ""})
	g := newGear(plan, scenario.OnError(onError), bloblang.GlobalEnvironment(), newEngineLog(os.Stderr, s.Config.LogLevel))
	g.session = s
	attempts, _ := s.Config.Settings[settingAttempts].(uint64)
	startTimeout, _ := s.Config.Settings[settingStartTimeout].(uint64)
	g.limits = scenario.Supervise{Attempts: int(attempts), StartTimeout: time.Duration(startTimeout) * time.Millisecond}
	if len(plan.Endpoints) > 0 {
		syscall.CloseOnExec(engine.ListenerFD)
	}
	if plan.Stdin == engine.StdinRaw {
		syscall.CloseOnExec(engine.StdinFD)
		os.Stdin = os.NewFile(engine.StdinFD, "stdin")
	}
	return g, nil
}

// environment returns the engine's components, with ours added or put in their place.
func (g *gear) environment() (*service.Environment, error) {
	env := service.NewEnvironment()
	env.UseBloblangEnvironment(g.bloblang)
	return env, errors.Join(g.registerHost(env), g.registerInputs(env), g.registerOutputs(env), g.registerGuards(env),
		g.registerSubprocess(env), registerPolicy(env), g.registerObserver(env), g.log.registerCrash(env), g.bridge.register(env),
		g.dynamics.register(env), g.registerReplacements(env), g.registerFileOutput(env))
}

// build runs the constructors of the stream, and returns once all have succeeded.
func (g *gear) build() error {
	env, err := g.environment()
	if err != nil {
		return err
	}
	if g.session == nil {
		if err := registerInert(env); err != nil {
			return err
		}
	}
	root := g.plan.Stream(config.Run{Dry: g.session == nil, SourceEnded: g.sourceEnded(), PassesFailures: g.onError == scenario.Pass})
	if g.session != nil {
		g.plan.Observe(g.tracer != nil)
	}
	if err := g.bridge.start(); err != nil {
		return err
	}
	text, err := tree.Render(root)
	if err != nil {
		return err
	}
	builder := env.NewStreamBuilder()
	builder.DisableLinting() // The user's own text has been linted, where the lines mean something.
	builder.SetLogger(slog.New(endWatcher{Handler: g.log, connections: g.connections}))
	builder.SetHTTPMux(g.routes)
	if err := builder.SetYAML(text); err != nil {
		return err
	}
	stream, err := builder.Build()
	if err != nil {
		return err
	}
	g.stopped = make(chan error, 1)
	go func() { g.stopped <- stream.Run(context.Background()) }()
	select {
	case <-g.routes.constructed:
		// These come last, as only a stream that has started will close them again.
		return g.buildResources("output_resources")
	case err := <-g.stopped:
		g.stopped = nil
		return err
	}
}

// start does all of the set-up that can fail.
func (g *gear) start() error {
	if err := g.startObserving(); err != nil {
		return err
	}
	if err := g.build(); err != nil {
		return errors.New(explain(err))
	}
	if g.standIns = g.newStandIns(); g.servesInline() {
		g.inline = newInline(g)
	}
	if err := g.dynamics.start(); err != nil {
		return err
	}
	return g.routes.listen(g.plan, g.maxMessage(), g.dynamics.before)
}

// run works until the supervisor says that it is finished.
func (g *gear) run() error {
	s := g.session
	source := g.input != nil || g.files != nil
	g.connections.report()
	s.Post(&proto.Ready{
		Source: source && g.plan.OwnInput && !s.Config.SourceEnded, Lines: g.plan.Lines, Awaited: g.plan.Awaited,
		Concurrency: g.plan.Concurrency, HoldMS: (g.plan.Hold + 999_999).Milliseconds(), HoldCount: g.plan.HoldCount,
	})
	close(g.ready)
	g.holdups.start()
	g.pipeline.start()
	if g.files != nil && !s.Config.SourceEnded {
		g.reading.Go(g.emitFiles)
	}
	if g.input != nil {
		if s.Config.Restarted && g.plan.OwnInput && !s.Config.SourceEnded {
			g.log.out.Info().Msg("the gear's input starts over; one that can redeliver may repeat messages")
		}
		g.reading.Go(g.readInput)
	}
	orphaned := make(chan error, 1)
	go func() { orphaned <- s.Listen(g.deliver) }()
	go func() {
		<-s.Working.Done()
		for _, port := range g.ports {
			port.close()
		}
		g.reading.Wait()
		g.pipeline.close()
	}()
	select {
	case err := <-orphaned:
		return err
	case err := <-g.stopped:
		g.dynamics.close()
		g.routes.shutDown()
		g.bridge.close()
		g.deleteDeferred(err)
		s.Flush()
		g.stopObserving()
		if s.Working.Err() == nil {
			return fmt.Errorf("the gear's output closed by itself: %w", errors.Join(err, service.ErrNotConnected))
		}
		return err
	}
}

// deliver takes a batch from the supervisor.
func (g *gear) deliver(batch *proto.Deliver) {
	g.standIns.received.Incr(int64(len(batch.Items)))
	if g.inline != nil {
		g.inline.deliver(batch)
		return
	}
	g.holdups.deliveries.Add(int64(len(batch.Items)))
	for i := range batch.Items {
		j := g.deliveredJob(batch.ID+uint64(i), &batch.Items[i])
		if port := g.ports[batch.Items[i].Port]; port != nil && !j.recalled {
			port.push(j)
		} else {
			g.pipeline.submit(j.pass())
		}
	}
}

// chainFor returns the processors for a message that came in by port.
func (g *gear) chainFor(port string) *chain {
	if port == proto.PortSelf || port == proto.PortStdin {
		return g.ownChain
	}
	return g.portChain
}

func (g *gear) sourceEnded() bool { return g.session != nil && g.session.Config.SourceEnded }

func (g *gear) maxMessage() int {
	if g.session == nil {
		return proto.DefaultMaxMessage
	}
	return g.session.Config.MaxMessage
}
