package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// GearConfig describes one gear, with the keys that it would have in a scenario.
type GearConfig struct {
	Name, Type        string
	Config, Supervise map[string]any

	parsed *scenario.Gear
}

// GearOf returns the config of one gear of a scenario.
func GearOf(s *Scenario, name string) (GearConfig, error) {
	gear := s.Gear(name)
	if gear == nil {
		return GearConfig{}, fmt.Errorf("%s: %w: %q", s.File, ErrNoSuchGear, name)
	}
	return GearConfig{Name: name, Type: string(gear.Type), parsed: gear}, nil
}

// ErrNoSuchGear is returned, wrapped, for a name that is not in the scenario.
var ErrNoSuchGear = errors.New("no such gear")

// newSingle returns a supervisor of one gear, with nothing connected to its ports.
func newSingle(config GearConfig, options Options) (*Supervisor, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	parsed := config.parsed
	if parsed == nil {
		if parsed, err = scenario.FromValues(config.Name, config.Type, config.Config, config.Supervise); err != nil {
			return nil, err
		}
	}
	gear := *parsed
	if !gear.PortsDeclared && len(gear.Inputs)+len(gear.Outputs) == 0 {
		gear.Inputs, gear.Outputs = []string{proto.PortIn}, []string{proto.PortOut}
	}
	gp, err := plan.ForGear(&gear, options.forPlan())
	if err != nil {
		return nil, err
	}
	s, err := newSupervisor(&plan.Plan{Name: gear.Name, Gears: []*plan.Gear{gp}}, options)
	if err == nil {
		s.callerSeesFailures = true
	}
	return s, err
}

// EmitFunc takes a run of a gear's outputs on one port. Calls come one at a
// time and in order, and a slow one slows the gear. It may keep the messages,
// but not the slice. An error refuses the inputs that they came from.
type EmitFunc func(port string, messages []proto.Message) error

// Gear is one supervised gear inside another program. Its methods may be called
// from any goroutine, in any order: messages may come before Start, and Stop
// without Start or Drain.
type Gear struct {
	sup   *Supervisor
	inlet *inlet
	ports []string
	// submitting counts the calls that have messages still to admit. Guarded by the ledger's lock.
	submitting int
	closing    bool
	// calls counts the accepted calls to Submit whose done has not yet returned.
	calls sync.WaitGroup

	start, stop sync.Once
	ended       chan struct{}
	err         error
}

// NewGear checks a gear's config, and starts nothing. Without declared ports it
// has "in" and "out". Call Stop when done.
func NewGear(config GearConfig, options Options, emit EmitFunc) (*Gear, error) {
	s, err := newSingle(config, options)
	if err != nil {
		return nil, err
	}
	g := s.gears[0]
	var run []proto.Message
	host := s.newOutlet("its host", func(parcels []parcel) error {
		for i := range parcels {
			if run = append(run, parcels[i].Message); i+1 < len(parcels) && parcels[i+1].port == parcels[i].port {
				continue
			}
			if s.life.Err() != nil {
				return ErrStopped
			}
			if err := emit(parcels[i].port, run); err != nil {
				s.refuse(parcels[i+1-len(run):i+1], err)
			}
			clear(run)
			run = run[:0]
		}
		return nil
	})
	for _, port := range g.plan.Outputs {
		if emit != nil {
			g.connect(port, route{inbox: &host.inbox, port: port})
		}
	}
	s.stdout = s.newStdout(codec.Lines)
	s.connectStdout(g)
	return &Gear{sup: s, inlet: s.newInlet(g), ports: g.plan.Inputs, ended: make(chan struct{})}, nil
}

func (s *Supervisor) refuse(parcels []parcel, err error) {
	s.Lock()
	defer s.Unlock()
	for i := range parcels {
		parcels[i].receipt.refuse(err)
	}
}

// Start launches the gear's workers, and returns once one is ready or ctx ends.
func (g *Gear) Start(ctx context.Context) error {
	g.launch()
	s := g.sup
	s.Lock()
	defer s.Unlock()
	err := s.await(ctx, s.overall, func() bool { return g.inlet.gear.everReady && !s.halted })
	if errors.Is(err, ErrStopped) {
		return cmp.Or(s.err, err)
	}
	return err
}

func (g *Gear) launch() {
	g.start.Do(func() {
		go func() {
			defer close(g.ended)
			g.err = g.sup.Run(context.Background())
			g.calls.Wait()
		}()
	})
}

// submission is the origin of the messages of one call.
type submission struct {
	sup  *Supervisor
	open int
	errs []error
	size int
	done func(errs []error)
}

func (b *submission) settled(r *receipt) {
	if r.refusal != nil {
		if b.errs == nil {
			b.errs = make([]error, b.size)
		}
		b.errs[r.id] = r.refusal
	}
	if b.open--; b.open == 0 && b.done != nil {
		b.sup.afterUnlock = append(b.sup.afterUnlock, func() { b.done(b.errs) })
	}
}

// Submit queues messages at an input port, waiting only while the gear has no
// room for them. It may keep the bodies until they are settled, but not the slice.
//
// When all are settled, done is called once, and must not block. Its errs is
// nil if all went through. Otherwise it has an entry for each message: nil, a
// *[Failure], an error from the EmitFunc, ctx's error for what was never queued,
// or [ErrStopped].
func (g *Gear) Submit(ctx context.Context, port string, messages []proto.Message, done func(errs []error)) {
	s := g.sup
	batch := &submission{sup: s, open: len(messages) + 1, size: len(messages), done: done}
	receipts := make([]receipt, len(messages))
	for i := range receipts {
		receipts[i] = receipt{origin: batch, id: uint64(i)}
	}
	s.Lock()
	defer s.Unlock()
	admitted, err := 0, ErrStopped
	if !slices.Contains(g.ports, port) {
		err = fmt.Errorf("gear %q has no input port %q", g.inlet.gear.name, port)
	} else if ctx.Err() != nil {
		err = ctx.Err()
	} else if !g.closing && !s.draining && !s.halted {
		if done != nil {
			g.calls.Add(1)
			batch.done = func(errs []error) {
				defer g.calls.Done()
				done(errs)
			}
		}
		g.submitting++
		admitted, err = g.inlet.admit(ctx, port, messages, receipts)
		if g.submitting--; g.closing && g.submitting == 0 {
			g.inlet.close()
		}
	}
	for i := admitted; i < len(receipts); i++ {
		receipts[i].refusal = err
		batch.settled(&receipts[i])
	}
	batch.settled(&receipt{})
}

// Process is Submit for one message, and waits until it is settled: its outputs
// have then been emitted. If ctx ends first, a message that was queued still goes on.
func (g *Gear) Process(ctx context.Context, port string, message proto.Message) error {
	outcome := make(chan []error, 1)
	g.Submit(ctx, port, []proto.Message{message}, func(errs []error) { outcome <- errs })
	select {
	case errs := <-outcome:
		if errs != nil {
			return errs[0]
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Drain refuses further messages, lets those already submitted go through, and
// waits for the workers to exit. If ctx ends first, the drain goes on.
func (g *Gear) Drain(ctx context.Context) error {
	s := g.sup
	s.Lock()
	if g.closing = true; g.submitting == 0 {
		g.inlet.close()
	}
	s.drain(nil)
	s.Unlock()
	g.launch()
	select {
	case <-g.ended:
		return g.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stop kills the workers and frees all that the gear holds. Messages that are
// not yet settled are refused with [ErrStopped].
func (g *Gear) Stop() (err error) {
	g.stop.Do(func() {
		g.sup.Stop()
		g.launch()
		<-g.ended
		err = g.sup.Close()
	})
	return err
}

// Status returns the gear's state.
func (g *Gear) Status() GearStatus { return g.sup.Status().Gears[0] }
