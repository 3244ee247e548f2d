// Package supervisor runs gears, each in its own process, and loses no message
// when one of them dies.
//
// A [Supervisor] runs a whole scenario. A [Gear] is one supervised gear inside
// another program, and [Pipe] is one as a Unix filter.
//
// The supervisor owns every message until it is settled: written by a sink,
// filtered on purpose, or stored. What a dead worker held is replayed to the
// next, and a source is acknowledged last.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/state"
	"github.com/gearbox-project/gearbox/proto"
)

var (
	// ErrStopped refuses the messages that were unsettled when a supervisor stopped, and any that come later.
	ErrStopped = errors.New("the supervisor has stopped")
	// ErrMessagesFailed is returned, wrapped, by a run that reached its end with
	// some messages dead-lettered, refused or passed over.
	ErrMessagesFailed = errors.New("some messages failed")
)

// Supervisor runs one scenario, once.
type Supervisor struct {
	options Options
	name    string
	keeper  *proc.Keeper
	sockets gearSockets
	store   *embedded.Server
	// life ends when the supervisor halts.
	life       context.Context
	endLife    context.CancelFunc
	goroutines sync.WaitGroup
	reloading  sync.Mutex

	ledger
	exporters
	gears   []*gear
	stdin   *stdin
	stdout  *outlet
	outlets []*outlet
	// letters is nil without a state directory, and lane without that or an outside server.
	letters *letters
	lane    *lane
	// chores counts the replays and reloads under way, which a run waits for.
	chores     int
	generation atomic.Uint64
	// waiters is every condition, other than the gears' own, that a halt must signal.
	waiters []*sync.Cond
	// callerSeesFailures is set where one caller feeds one gear and is told of each failure.
	callerSeesFailures bool
	// piped is set for a Pipe, which ends where a run would go on trying.
	piped bool

	startedAt                 time.Time
	started, draining, halted bool
	// failed counts the messages that make a finished run a failed one.
	failed int
	err    error
}

// New checks a scenario and takes the state directory. It starts nothing. A bad
// scenario gives [Problems]. Call Close when done.
func New(scenario *Scenario, options Options) (*Supervisor, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	p, err := plan.Make(scenario, options.forPlan())
	if err != nil {
		return nil, err
	}
	if len(p.Audiences) > 0 && options.StateDir == "" && options.NATS.URL == "" {
		return nil, errNoBus
	}
	s, err := newSupervisor(p, options)
	if err != nil {
		return nil, err
	}
	if err := s.openLane(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.claimWires(p.Wiring); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Lock()
	defer s.Unlock()
	s.stdout = s.newStdout(codec.Lines)
	for _, g := range s.gears {
		if g.plan.Traits.Stdin == engine.StdinLines {
			s.stdin = &stdin{inlet: s.newInlet(g), port: proto.PortStdin, codec: codec.Lines}
		}
	}
	if s.rewire(p.Wiring); s.lane != nil {
		s.lane.warnOfStranded()
	}
	return s, nil
}

func newSupervisor(p *plan.Plan, options Options) (*Supervisor, error) {
	s := &Supervisor{options: options, name: p.Name}
	s.overall = sync.NewCond(&s.ledger)
	s.sockets.files = map[string]*os.File{}
	if options.StateDir != "" {
		dir, err := state.Open(options.StateDir)
		if err != nil {
			return nil, err
		}
		s.sockets.dir = dir
		s.store = embedded.New(dir.Path(), embedded.Options{Key: options.StateKey, Log: options.Log})
		s.letters = newLetters(s)
		s.waiters = append(s.waiters, s.letters.arrived)
	}
	s.keeper = proc.NewKeeper()
	s.life, s.endLife = context.WithCancel(context.Background())
	for _, warning := range p.Warnings {
		options.Log.Warn().Msg(warning.Error())
	}
	for _, gp := range p.Gears {
		s.gears = append(s.gears, s.newGear(gp))
	}
	if err := s.openStores(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Run starts the gears, and returns when their processes are gone: because
// every source has finished and all is settled, because a Drain has ended, or
// because of Stop. The end of ctx is a Stop.
func (s *Supervisor) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.Stop)()
	s.Lock()
	if s.started {
		s.Unlock()
		return errors.New("a supervisor runs only once")
	}
	s.start()
	for !s.halted && !s.isOver() {
		s.overall.Wait()
	}
	s.halt(s.outcome())
	s.Unlock()

	s.goroutines.Wait()
	s.Lock()
	defer s.Unlock()
	s.abandon()
	if errors.Is(s.err, errStdoutClosed) {
		return nil
	}
	return s.err
}

func (s *Supervisor) start() {
	s.started, s.startedAt = true, time.Now()
	if s.halted {
		return
	}
	s.startExporters()
	for _, g := range s.gears {
		g.addSlots(g.plan, false)
	}
	for _, out := range s.outlets {
		go s.pour(out)
	}
	if s.stdin != nil {
		go s.stdin.read(s.options.Stdin)
	}
	if s.letters != nil {
		s.goroutines.Go(s.letters.run)
	}
	if s.letters != nil && s.letters.store.Exists() {
		end := s.beginChore()
		s.goroutines.Go(func() {
			defer end()
			s.replayQueued()
		})
	}
	if s.lane != nil {
		s.lane.startFetchers()
		s.goroutines.Go(s.lane.watch)
	}
	s.goroutines.Go(s.patrol)
}

func (s *Supervisor) isOver() bool {
	for _, g := range s.gears {
		if !g.finished {
			return false
		}
	}
	return s.unsettled == 0 && s.chores == 0
}

func (s *Supervisor) outcome() error {
	if s.failed == 0 || s.draining {
		return nil
	}
	return fmt.Errorf("%w: %d", ErrMessagesFailed, s.failed)
}

// Drain stops the sources and returns at once. Run returns nil when all that
// they had handed over is settled, or an error after Options.DrainTimeout.
func (s *Supervisor) Drain() {
	s.Lock()
	defer s.Unlock()
	s.drain(nil)
}

// drain begins a drain. If a fault is the reason, Run will return it.
func (s *Supervisor) drain(reason error) {
	s.spoil(reason)
	if s.draining || s.halted {
		return
	}
	s.draining = true
	if s.piped && s.gears[0].hinted && !s.gears[0].everWorked && s.gears[0].counts.Out == 0 && s.unsettled > 0 && !s.gears[0].hasProcess() {
		s.halt(fmt.Errorf("the command never worked, and %d messages are unsettled", s.unsettled))
		return
	}
	if s.stdin != nil && !s.stdin.admitting {
		s.stdin.close()
	}
	if s.lane != nil {
		for _, f := range s.lane.fetchers {
			f.stop()
		}
	}
	for _, g := range s.gears {
		g.inbox.shrunk() // Whoever waits for room there may have to give up.
		g.review()
	}
	deadline := time.AfterFunc(s.options.DrainTimeout, func() {
		s.stop(fmt.Sprintf("the drain took more than %s", s.options.DrainTimeout))
	})
	context.AfterFunc(s.life, func() { deadline.Stop() })
}

// Stop kills the workers and returns at once. Unsettled messages are never
// acknowledged, so a source that can redeliver them will.
func (s *Supervisor) Stop() { s.stop("stopped") }

func (s *Supervisor) stop(why string) {
	s.Lock()
	defer s.Unlock()
	s.halt(stopError(fmt.Sprintf("%s, with %d messages unsettled", why, s.unsettled)))
}

// stopError is ErrStopped in words of its own.
type stopError string

func (e stopError) Error() string { return string(e) }
func (stopError) Unwrap() error   { return ErrStopped }

// spoil makes Run return err, once it ends. The first error stands.
func (s *Supervisor) spoil(err error) {
	if s.err == nil {
		s.err = err
	}
}

// halt ends everything now.
func (s *Supervisor) halt(err error) {
	if s.halted {
		return
	}
	s.halted = true
	s.spoil(err)
	s.endLife()
	for _, g := range s.gears {
		for _, w := range g.workers {
			w.retire()
		}
		g.wake.Broadcast()
	}
	for _, waiter := range s.waiters {
		waiter.Broadcast()
	}
	s.overall.Broadcast()
}

// abandon refuses all that is still unsettled once the workers are gone.
func (s *Supervisor) abandon() {
	for _, g := range s.gears {
		g.inbox.abandon(&s.ledger, ErrStopped)
		unordered := slices.DeleteFunc(g.replay, func(t *task) bool { return t.ordered })
		for _, t := range g.inOrder.AppendToSlice(unordered) {
			t.receipt.refuse(ErrStopped)
			s.release(t.receipt)
		}
		g.backlog = backlog{}
	}
	for _, out := range s.outlets {
		out.abandon(&s.ledger, ErrStopped)
		out.finishWrite(&s.ledger, ErrStopped)
	}
	if s.letters != nil {
		s.letters.finish(len(s.letters.queue), ErrStopped)
	}
}

// Context ends when the run does.
func (s *Supervisor) Context() context.Context { return s.life }

// pause lets go of the lock for a while, or until the supervisor halts.
func (s *Supervisor) pause(d time.Duration) {
	s.Unlock()
	defer s.Lock()
	select {
	case <-time.After(d):
	case <-s.life.Done():
	}
}

// Close stops the supervisor if it still runs, and gives up the state directory.
func (s *Supervisor) Close() error {
	s.Stop()
	s.goroutines.Wait()
	s.Lock()
	s.abandon()
	s.Unlock()
	s.closeExporters()
	err := s.keeper.Close()
	if s.lane != nil {
		s.lane.close()
	}
	if s.sockets.dir == nil {
		return err
	}
	s.store.Close()
	s.sockets.close()
	return errors.Join(err, s.sockets.dir.Close())
}
