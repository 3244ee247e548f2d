package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/host"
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

// planSingle checks the config of a gear that runs by itself.
func planSingle(config GearConfig, options Options) (p *plan.Plan, err error) {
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
	return &plan.Plan{Name: gear.Name, Gears: []*plan.Gear{gp}}, err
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
	gear  *gear
	inlet *flow.Inlet
	room  *host.Signal
	// submitting counts the calls that have messages still to admit. Guarded by the host's lock.
	submitting int
	// calls counts the accepted calls to Submit whose done has not yet returned.
	calls sync.WaitGroup

	start, stop sync.Once
	ended       chan struct{}
	err         error
}

// NewGear checks a gear's config, and starts nothing. Without declared ports it
// has "in" and "out". Call Stop when done.
func NewGear(config GearConfig, options Options, emit EmitFunc) (*Gear, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	p, err := planSingle(config, options)
	if err != nil {
		return nil, err
	}
	s, err := newSupervisor(p, options, ofGear, codec.Lines)
	if err != nil {
		return nil, err
	}
	g := &Gear{sup: s, gear: s.gears[0], room: s.host.NewSignal(), ended: make(chan struct{})}
	g.inlet = g.gear.flow.NewInlet(g.room.Wake)
	g.inlet.WantsAck = true
	g.inlet.SetPatience(flow.MayWait)
	s.connectStdout(g.gear)
	if emit != nil {
		outlet := s.host.NewOutlet("its host", writeTo(emit, s.host))
		s.outlets = append(s.outlets, outlet)
		for _, port := range g.gear.plan.Outputs {
			g.gear.flow.Connect(port, &outlet.Queue, port)
		}
	}
	return g, nil
}

// writeTo calls emit with each run of parcels that are for one port.
func writeTo(emit EmitFunc, h *host.Host) host.WriteFunc {
	var run []proto.Message
	return func(parcels []flow.Parcel) (written int) {
		for written < len(parcels) && h.Life().Err() == nil {
			rest := parcels[written:]
			for i := 0; i < len(rest) && rest[i].Port == rest[0].Port; i++ {
				run = append(run, rest[i].Message)
			}
			if err := emit(rest[0].Port, run); err != nil {
				h.Locked(func() {
					for i := range run {
						rest[i].Receipt.Refuse(err)
					}
				})
			}
			written += len(run)
			clear(run)
			run = run[:0]
		}
		return written
	}
}

// Start launches the gear's workers, and returns once one is ready or ctx ends.
func (g *Gear) Start(ctx context.Context) error {
	g.launch()
	h := g.sup.host
	h.Lock()
	defer h.Unlock()
	err := h.Changed.Await(ctx, func() bool { return g.gear.replicas.EverReady && !h.Halted() })
	if errors.Is(err, ErrStopped) {
		return cmp.Or(h.Err(), err)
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

// submission is the source of the messages of one call.
type submission struct {
	gear       *Gear
	open, size int
	errs       []error
	done       func(errs []error)
	// accepted is set if the gear's end waits for done.
	accepted bool
	// oneReceipt saves the usual call an allocation.
	oneReceipt [1]flow.Receipt
}

// Settled implements flow.Source.
func (b *submission) Settled(r *flow.Receipt) {
	if err := r.Refusal(); err != nil {
		b.refuse(int(r.ID), err)
	}
	b.close(1)
}

func (b *submission) refuse(index int, err error) {
	if b.errs == nil {
		b.errs = make([]error, b.size)
	}
	b.errs[index] = err
}

func (b *submission) close(count int) {
	b.open -= count
	if b.open == 0 && b.done != nil {
		b.gear.sup.host.AfterUnlock(b)
	}
}

// Call implements host.Callback.
func (b *submission) Call() {
	if b.accepted {
		defer b.gear.calls.Done()
	}
	b.done(b.errs)
}

// Submit queues messages at an input port, waiting only while the gear has no
// room for them. It may keep the bodies until they are settled, but not the slice.
//
// When all are settled, done is called once, and must not block. Its errs is
// nil if all went through. Otherwise it has an entry for each message: nil, a
// *[Failure], an error from the EmitFunc, ctx's error for what was never queued,
// or [ErrStopped].
func (g *Gear) Submit(ctx context.Context, port string, messages []proto.Message, done func(errs []error)) {
	h := g.sup.host
	// The call itself keeps the batch open, until it has queued all that it can.
	batch := &submission{gear: g, open: len(messages) + 1, size: len(messages), done: done}
	receipts := slices.Grow(batch.oneReceipt[:0], len(messages))[:len(messages)]
	h.Lock()
	defer h.Unlock()
	queued, err := 0, g.refusal(ctx, port)
	if err == nil {
		if done != nil {
			g.calls.Add(1)
			batch.accepted = true
		}
		queued, err = g.queue(ctx, port, messages, receipts, batch)
	}
	for i := queued; i < len(messages); i++ {
		batch.refuse(i, err)
	}
	batch.close(len(messages) - queued + 1)
}

// refusal says why a call's messages cannot be taken, if they cannot.
func (g *Gear) refusal(ctx context.Context, port string) error {
	switch h := g.sup.host; {
	case !slices.Contains(g.gear.plan.Inputs, port):
		return fmt.Errorf("gear %q has no input port %q", g.gear.plan.Name, port)
	case ctx.Err() == nil && (h.Net.Draining() || h.Halted()):
		return ErrStopped
	}
	return ctx.Err()
}

// queue puts messages in as the gear makes room for them, and returns how many it has.
func (g *Gear) queue(ctx context.Context, port string, messages []proto.Message, receipts []flow.Receipt, source flow.Source) (int, error) {
	h, now := g.sup.host, time.Now()
	g.submitting++
	defer func() {
		g.submitting--
		g.closeIfDrained()
	}()
	for i := range messages {
		if g.inlet.Room() == 0 {
			if err := g.room.Await(ctx, func() bool { return !h.Halted() && g.inlet.Room() > 0 }); err != nil {
				return i, err
			}
			now = time.Now()
		}
		r := &receipts[i]
		r.Source, r.ID, r.Returnable = source, uint64(i), true
		g.inlet.Put(port, &messages[i], r, now)
	}
	return len(messages), nil
}

func (g *Gear) closeIfDrained() {
	if g.submitting == 0 && g.sup.host.Net.Draining() {
		g.inlet.Close()
	}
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
	g.sup.host.Locked(func() {
		g.sup.drain(nil)
		g.closeIfDrained()
	})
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
