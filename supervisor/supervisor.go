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
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/checkpoint"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/lane"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/stdio"
	"github.com/gearbox-project/gearbox/proto"
)

var (
	// ErrStopped refuses the messages that were unsettled when a supervisor stopped, and any that come later.
	ErrStopped = flow.ErrStopped
	// ErrMessagesFailed is returned, wrapped, by a run that reached its end with some messages
	// dead-lettered, refused or passed over, and by a drained one if nothing has kept them.
	ErrMessagesFailed = errors.New("some messages failed")
)

// mode is what a supervisor serves as.
type mode int

const (
	ofScenario mode = iota
	// In the other two, one caller feeds one gear and is told of each failure.
	ofGear
	ofPipe
)

// Supervisor runs one scenario, once.
type Supervisor struct {
	options Options
	mode    mode
	host    *host.Host
	keeper  *proc.Keeper
	sockets gearSockets
	// stores is nil without a state directory, and lane without that or an outside server.
	stores *stores
	lane   *lane.Lane
	stdin  *stdio.Source
	// outlets are stdout, which is the first, and that of a Gear's host.
	outlets []*host.Outlet
	// swapping lets one reload or restart run at a time.
	swapping   *semaphore.Weighted
	generation atomic.Uint64
	// end settles the affairs of a run that has halted, once, and returns its outcome.
	end func() error

	// These are guarded by the host's lock.
	name        string
	checkpoints *checkpoint.Run
	gears       []*gear
	exporters   exporters
	// startedAt is zero until Run.
	startedAt time.Time
	// needsMending is set once a gear has shown that it cannot work.
	needsMending bool
	// drained is set if the workers ended by themselves, with all settled.
	drained bool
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
	s, err := newSupervisor(p, options, ofScenario, codec.Lines)
	if err != nil {
		return nil, err
	}
	if err := s.openLane(p.Wiring); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.host.Lock()
	for _, g := range s.gears {
		if g.plan.Traits.Stdin == engine.StdinLines {
			s.readStdin(g, stdio.SourceConfig{Port: proto.PortStdin, Codec: codec.Lines})
		}
	}
	s.rewire(p.Wiring)
	s.host.Unlock()
	s.warnOfStranded()
	return s, nil
}

func newSupervisor(p *plan.Plan, options Options, mode mode, stdoutCodec codec.Codec) (*Supervisor, error) {
	s := &Supervisor{options: options, mode: mode, name: p.Name, swapping: semaphore.NewWeighted(1)}
	s.host = host.New(flow.Config{MaxMessage: options.MaxMessage, StoresLetters: options.StateDir != "", CallerSeesFailures: mode != ofScenario})
	s.end = sync.OnceValue(s.settleAffairs)
	if options.ReplayOnly && (options.StateDir == "" || options.FromStart || mode != ofScenario) {
		return nil, errors.New("ReplayOnly needs a scenario and a StateDir, and cannot go with FromStart")
	}
	if options.StateDir != "" {
		var err error
		if s.stores, err = s.openStores(); err != nil {
			return nil, err
		}
		s.sockets.dir = s.stores.dir
	}
	if err := s.openCheckpoints(p); err != nil {
		return nil, errors.Join(err, s.stores.close())
	}
	s.keeper = proc.NewKeeper()
	s.outlets = append(s.outlets, stdio.NewOutput(s.host, options.Stdout, stdoutCodec, s.checkpoints.OwnStdout()))
	s.warn(p.Warnings)
	for _, gp := range p.Gears {
		s.gears = append(s.gears, s.newGear(gp))
	}
	return s, nil
}

func (s *Supervisor) warn(warnings Problems) {
	for _, warning := range warnings {
		hint.Log(s.options.Log.Warn(), warning)
	}
}

// readStdin makes standard input a source of g.
func (s *Supervisor) readStdin(g *gear, config stdio.SourceConfig) {
	config.From, config.MaxMessage, config.Log, config.Broken = s.options.Stdin, s.options.MaxMessage, g.log, s.drain
	s.stdin = stdio.NewSource(s.host, g.flow, config)
}

// Context ends when the run does.
func (s *Supervisor) Context() context.Context { return s.host.Life() }

// Close stops the supervisor if it still runs, and gives up the state directory.
func (s *Supervisor) Close() error {
	s.Stop()
	_ = s.end() // Run has returned that, or was never called.
	s.closeExporters()
	err := s.keeper.Close()
	if s.lane != nil {
		s.lane.Close()
	}
	s.sockets.close()
	if s.stores != nil {
		err = errors.Join(err, s.stores.close())
	}
	return err
}
