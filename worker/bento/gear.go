package bento

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/bridge"
	"github.com/gearbox-project/gearbox/worker/bento/internal/check"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic"
	"github.com/gearbox-project/gearbox/worker/bento/internal/holdup"
	"github.com/gearbox-project/gearbox/worker/bento/internal/inside"
	"github.com/gearbox-project/gearbox/worker/bento/internal/line"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/observe"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
	"github.com/gearbox-project/gearbox/worker/bento/internal/serve"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/repeat"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// gear is the parts of one bento worker. assemble.go puts them together, and none of them sees this type.
type gear struct {
	session  *session.Session
	settings check.Settings
	config   *rewrite.Config

	log     *observe.Log
	metrics *observe.Metrics
	// tracer is nil unless spans are sent.
	tracer *observe.Tracer
	watch  holdup.Watch
	routes *serve.Routes
	// bridge is nil unless the gear names an engine binary.
	bridge     *bridge.Bridge
	stopStream func() error

	loop    *loop.Loop
	runs    *run.Env
	answers *run.Answers
	line    *line.Line
	entry   *run.Entry
	layout  source.Layout
	sources *source.Set
	inside  *inside.Watch
	poison  func() *repeat.Poison
	// firstInputs counts the engine's inputs that connect at the start.
	firstInputs int
	dynamics    *dynamic.Sets
	bloblang    *bloblang.Environment

	// holds is set once it batches or windows, and acknowledged once its sources have heard the fate of all that they read.
	holds, acknowledged atomic.Bool
	// ready is closed once the supervisor has been told so. broken takes what ends the worker before its time.
	ready  chan struct{}
	broken chan error
}

// startGear does all of the set-up that can fail.
func startGear(s *session.Session) (*gear, error) {
	g := &gear{session: s, settings: check.SettingsOf(s.Config.Settings), ready: make(chan struct{}), broken: make(chan error, 1)}
	root, err := tree.Parse(g.settings.Config)
	if err != nil {
		return nil, err
	}
	plan := analyse.New(root, analyse.Gear{Name: s.Config.Gear, Inputs: s.Config.Inputs, Outputs: s.Config.Outputs, Delegates: g.settings.Engine != ""})
	if len(plan.Endpoints) > 0 {
		syscall.CloseOnExec(engine.ListenerFD)
	}
	if plan.Stdin == engine.StdinRaw {
		syscall.CloseOnExec(engine.StdinFD)
		os.Stdin = os.NewFile(engine.StdinFD, "stdin")
	}
	if err := g.assemble(plan); err != nil {
		if path, _ := benthos.SplitBuildError(err); path != "" {
			_, text := rewrite.Explain(err)
			return nil, errors.New(text)
		}
		return nil, err
	}
	return g, g.routes.Listen(plan, g.dynamics.Before)
}

// run works until the supervisor says that it is finished.
func (g *gear) run() error {
	s, plan := g.session, g.config.Plan
	g.metrics.Connections.Report(s, g.firstInputs, g.unconnected)
	s.Post(&proto.Ready{
		Source: g.layout.HasOwn() && !s.Config.SourceEnded, Eager: g.layout.Eager(), Lines: plan.Lines, Awaited: plan.Awaited,
		Concurrency: plan.Concurrency, HoldMS: (plan.Hold + 999_999).Milliseconds(), HoldCount: plan.HoldCount,
		Flushes: plan.Holds, Windows: plan.Windows,
	})
	g.runs.Memos.ForgetEarlier()
	close(g.ready)
	go g.reportWaits()
	s.OnFlush = func(flush *proto.Flush) { g.loop.Post(func() { g.answers.Flush(g.loop, flush.Full) }) }
	go func() { g.fail(s.Listen(g.entry.Deliver)) }()
	finished := make(chan error, 1)
	go func() {
		g.sources.Run()
		g.acknowledged.Store(true)
		<-s.Working.Done()
		finished <- g.close()
	}()
	select {
	case err := <-g.broken:
		return err
	case err := <-finished:
		return err
	}
}

func (g *gear) fail(err error) {
	select {
	case g.broken <- err:
	default:
	}
}

func (g *gear) outputEnded(path string) { g.fail(fmt.Errorf("the gear's %s closed by itself", path)) }

// close comes when all is answered and acknowledged. It ends well before the supervisor would kill a worker that is slow to exit.
func (g *gear) close() error {
	g.dynamics.Close()
	g.line.Tree.Close(context.Background())
	g.routes.ShutDown()
	err := g.stopStream()
	if g.bridge != nil {
		g.bridge.Close()
	}
	g.session.Flush()
	g.metrics.Stop()
	if g.tracer != nil {
		g.tracer.Stop(link.Grace * 3 / 4)
	}
	return err
}

// beforeStop lets the inputs that can take in what they have been sent do so.
func (g *gear) beforeStop() {
	g.loop.Post(func() {}) // A turn finds the batches in which only callers wait.
	if !g.config.ServesOutput() && !g.dynamics.NeedHTTP() {
		g.routes.CloseDoor()
	}
	if g.bridge != nil {
		g.bridge.StopInputs()
	}
}

func (g *gear) unconnected() []string {
	down, _ := g.line.Tree.Unconnected()
	down = slices.Concat(down, g.dynamics.Down(), g.watch.Outages.Unconnected())
	if g.bridge != nil {
		down = append(down, g.bridge.Unconnected()...)
	}
	return down
}

// reportWaits runs for the rest of the worker's life.
func (g *gear) reportWaits() {
	for now := range time.Tick(g.watch.Period()) {
		facts := holdup.Facts{Processed: g.runs.Processed(), Stuck: g.runs.Stuck(now), Inside: g.inside.Stuck(now), Member: g.dynamics.WaitingOn()}
		facts.Busy, facts.Serving = g.answers.Busy()
		if g.bridge != nil && facts.Busy {
			g.bridge.AskConnections() // An engine binary that hangs stops the alive frames here.
		}
		alive, hung := g.watch.Look(now, facts)
		switch {
		case hung:
			g.session.Post(&proto.Fault{Text: "a message of its own input made no progress within timeout", Hung: true})
			return
		case alive != nil:
			g.session.Post(alive)
		case g.session.Working.Err() != nil && !g.acknowledged.Load():
			g.session.Post(&proto.Alive{}) // What it has read is still on its way, further down.
		}
	}
}
