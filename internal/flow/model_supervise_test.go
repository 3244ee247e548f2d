package flow_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// A gear is a flow.Gear, its supervisor, and what the checks know of it.
type gear struct {
	world   *world
	flow    *flow.Gear
	name    string
	number  int
	program program
	wires   []wire

	awake   bool
	workers []*worker
	started int
	swap    *swap
	// Each of these is zero unless the thing is pending.
	startAt, restartAt, giveUpAt, mergeAt time.Time
	downUntil                             time.Time
	// older stands for the inlet whose messages go before those of the siding.
	older *flow.Inlet

	queue, siding *queue
	routes        []route
	// deliveries are the open ones, oldest first.
	deliveries []*delivery
	// retryAt is the end of the wait that the Net last reported.
	retryAt time.Time
	sizes
	deaths deaths
	stall  stall
	places places
	// hadCallers is set once a worker has emitted what a caller awaits, which is never stored.
	hadCallers bool
	// starved is set once a batch has been cut because nothing more could come.
	starved bool
}

// A swap is a restart or a reload: standby workers start, the old ones retire, and the new ones serve.
type swap struct {
	// next is nil for a restart.
	next     *program
	retiring bool
}

func (w *world) addGear(number int, s gearScript) *gear {
	g := &gear{world: w, name: fmt.Sprint("g", number), number: number, program: s.Program, wires: s.Wires, awake: true}
	g.flow = w.net.AddGear(g.name, s.Program.policy(), g, g.wake)
	g.flow.Watch(g)
	g.queue = newQueue("gear "+g.name, g.flow.Queue())
	g.queue.allowed += proto.EmitBytes // What it emits to itself.
	w.gears = append(w.gears, g)
	if s.Inlet.Messages > 0 {
		g.addInlet(s.Inlet)
	}
	return g
}

func (g *gear) wake() {
	g.awake = true
	for _, k := range g.workers {
		k.mayWrite, k.mayRead = true, true
	}
}

// Disposed implements flow.Reporter.
func (g *gear) Disposed(flow.Fate, *flow.Failure, proto.UUID) {}

// Retrying implements flow.Reporter.
func (g *gear) Retrying(_ string, delay time.Duration, _ bool) {
	g.retryAt = g.world.now.Add(delay)
	g.world.stir()
	g.deaths.excused += g.program.Replicas // Older messages go first, so poison behind a retry finds no fresh worker.
}

func (g *gear) outputIsDown() bool { return g.world.now.Before(g.downUntil) }

// connect gives the gear the routes that its wires come to among the present gears.
func (g *gear) connect() {
	w := g.world
	g.flow.Disconnect()
	g.routes = nil
	later := slices.DeleteFunc(slices.Clone(w.gears), func(other *gear) bool { return other.number <= g.number || other.flow.Leaving() })
	for i, wire := range g.wires {
		q := w.outlets[wire.Ahead%len(w.outlets)].queue
		if wire.Ahead <= len(later) {
			q = later[wire.Ahead-1].entrance()
		}
		r := route{from: wire.Port, to: fmt.Sprintf("%s.%d", g.name, i), queue: q}
		g.routes = append(g.routes, r)
		g.flow.Connect(r.from, q.flow, r.to)
		q.allowed += mostReleased
	}
}

func (g *gear) entrance() *queue {
	if g.siding != nil {
		return g.siding
	}
	return g.queue
}

// rewire connects all gears afresh. Those that are leaving keep their routes.
func (w *world) rewire() {
	for _, g := range w.gears {
		if !g.flow.Leaving() {
			g.connect()
		}
	}
	w.net.Rewired()
}

func (g *gear) supervise() bool {
	switch {
	case g.isDue(&g.startAt):
		g.start()
	case g.isDue(&g.mergeAt):
		g.merge()
	case g.isDue(&g.giveUpAt):
		g.giveUp()
	case g.swap != nil && g.advanceSwap():
	case !g.awake || g.world.now.Before(g.restartAt):
		return false
	case g.lacksWorker():
		g.startWorker(g.program, g.flow.SourceOpen())
	default:
		g.awake = false
		return false
	}
	return true
}

// isDue reports whether a pending time has come, and if so clears it.
func (g *gear) isDue(at *time.Time) bool {
	if at.IsZero() || g.world.now.Before(*at) {
		return false
	}
	*at = time.Time{}
	return true
}

func (g *gear) lacksWorker() bool {
	if !g.flow.NeedsWorkers() || (g.swap != nil && g.swap.retiring) {
		return false
	}
	return len(g.workers)-len(g.standby()) < g.program.Replicas
}

func (g *gear) standby() (workers []*worker) {
	for _, k := range g.workers {
		if k.standby {
			workers = append(workers, k)
		}
	}
	return workers
}

func (g *gear) stop(until time.Time) {
	g.cancelSwap()
	g.startAt = until
	g.flow.SetStopped(true)
	g.retireWorkers()
}

func (g *gear) start() {
	g.retryAt = time.Time{}
	g.flow.SetStopped(false)
}

func (g *gear) retireWorkers() {
	for _, k := range slices.Clone(g.workers) {
		switch {
		case k.standby:
		case k.flow.Stage() == flow.Waiting:
			k.leave(nil)
		default:
			k.retire()
		}
	}
}

func (g *gear) beginSwap(next *program) {
	if g.swap != nil || g.flow.Stopped() || g.flow.Gone() || g.flow.Draining() {
		return
	}
	g.swap = &swap{next: next}
	p, opensSource := g.program, g.flow.SourceOpen()
	if next != nil {
		p, opensSource = *next, true
	}
	for range p.Replicas {
		g.startWorker(p, opensSource).standby = true
	}
}

func (g *gear) advanceSwap() bool {
	standby := g.standby()
	switch {
	case slices.ContainsFunc(standby, func(k *worker) bool { return g.world.now.Before(k.process.readyAt) }):
		return false
	case !g.swap.retiring:
		g.swap.retiring = true
		g.retireWorkers()
		return true
	case len(standby) < len(g.workers):
		return false
	}
	if next := g.swap.next; next != nil {
		g.world.logf("%s is reconfigured", g.name)
		g.program, g.retryAt = *next, time.Time{}
		g.world.stir()
		g.flow.Reconfigure(next.policy())
	}
	for _, k := range standby {
		k.standby = false
	}
	g.swap = nil
	return true
}

func (g *gear) cancelSwap() {
	g.swap = nil
	for _, k := range g.standby() {
		k.leave(nil)
	}
}

func (g *gear) giveUp() {
	g.cancelSwap()
	g.flow.GiveUp("it is gone")
	for _, k := range g.workers {
		k.kill()
	}
}

func (g *gear) remove() {
	g.flow.Remove()
	g.routes = nil
	g.world.gears = slices.DeleteFunc(g.world.gears, func(other *gear) bool { return other == g })
	g.startAt, g.giveUpAt = time.Time{}, time.Time{}
}

func (g *gear) openSiding(until time.Time) {
	if g.siding == nil {
		g.siding, g.older, g.mergeAt = newQueue(g.queue.name, g.flow.NewSiding()), g.flow.NewInlet(func() {}), until
	}
}

func (g *gear) merge() {
	g.world.stir()
	for _, p := range g.siding.parcels {
		g.queue.put(p)
		g.world.release(p.receipt)
	}
	for _, from := range g.world.gears {
		for i := range from.routes {
			if from.routes[i].queue == g.siding {
				from.routes[i].queue = g.queue
			}
		}
	}
	g.queue.allowed += g.siding.allowed
	g.flow.Merge(g.siding.flow)
	g.older.Remove()
	g.siding = nil
}
