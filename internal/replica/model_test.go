package replica_test

import (
	"errors"
	"flag"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/replica"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

func TestMain(m *testing.M) {
	// The command line, parsed later, can override these.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1000")
	_ = flag.Set("rapid.steps", "80")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

const (
	timeout, startTimeout = 3 * time.Second, 4 * time.Second
	tickPeriod            = 250 * time.Millisecond
)

// A world is one gear's replicas, with fake processes and a simulated clock.
type world struct {
	*rapid.T
	now      time.Time
	net      *flow.Net
	gear     *flow.Gear
	in       *flow.Inlet
	out      *flow.Outlet
	set      *replica.Set
	plan     *plan.Gear
	isSource bool
	replicas []*replica.Replica
	workers  []*worker
	// stopped is set once an exit has stopped the run.
	stopped bool
}

// TestModel plays random steps, faults and commands against a Set. The gear must then be able to finish.
func TestModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		t.Repeat(map[string]func(*rapid.T){
			"":         func(*rapid.T) { w.check() },
			"start":    func(*rapid.T) { w.startWorkers() },
			"put":      func(*rapid.T) { w.put() },
			"step":     w.withWorker((*worker).step),
			"all step": func(*rapid.T) { w.round() },
			"rounds":   func(*rapid.T) { w.round(); w.round(); w.round() },
			"read":     w.withWorker((*worker).read),
			"go wrong": w.withWorker((*worker).goWrong),
			"wait":     func(t *rapid.T) { w.wait(rapid.SampledFrom([]int{1, 9, 13, 17}).Draw(t, "ticks")) },
			"command":  w.command,
		})
		w.finish()
	})
}

func newWorld(t *rapid.T) *world {
	w := &world{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), isSource: rapid.Bool().Draw(t, "source")}
	limits := scenario.Supervise{
		Replicas: 1, Attempts: 2, Timeout: timeout, StartTimeout: startTimeout,
		Restart: rapid.SampledFrom([]scenario.Restart{scenario.RestartOnFailure, scenario.RestartAlways, scenario.RestartNever}).Draw(t, "restart"),
	}
	if !w.isSource {
		limits.Replicas = rapid.IntRange(1, 2).Draw(t, "replicas")
	}
	w.plan = &plan.Gear{Gear: &scenario.Gear{Supervise: limits}, Kind: &plan.GearType{MustSayHello: true}, FramesPerWindow: 4, FrameBytes: proto.BatchBytes}
	w.net = flow.NewNet(flow.Config{MaxMessage: 100, Wake: func() {}})
	policy := flow.Policy{Replicas: limits.Replicas, Attempts: limits.Attempts, Timeout: timeout, RepeatsSource: limits.Restart == scenario.RestartAlways}
	w.gear = w.net.AddGear("g", policy, ignore{}, func() {})
	w.in, w.out = w.gear.NewInlet(func() {}), w.net.NewOutlet("stdout", func() {})
	w.gear.Connect(proto.PortOut, &w.out.Queue, proto.PortIn)
	w.set = replica.NewSet(w.gear, replica.Config{Log: zerolog.Nop(), NoisyLog: zerolog.Nop(), DrainTimeout: time.Minute, Wake: func() {}})
	w.addReplicas(replica.Active)
	w.net.Tick(w.now)
	return w
}

func (w *world) addReplicas(role replica.Role) {
	for range w.plan.Supervise.Replicas {
		w.replicas = append(w.replicas, w.set.Add(w.plan, role))
	}
}

func (w *world) has(role replica.Role) bool {
	return slices.ContainsFunc(w.replicas, func(r *replica.Replica) bool { return r.Role() == role })
}

func (w *world) put() {
	if !w.in.Closed() {
		w.in.Put(proto.PortIn, &proto.Message{}, &flow.Receipt{Source: ignore{}}, w.now)
	}
}

func (w *world) withWorker(act func(*worker)) func(*rapid.T) {
	return func(t *rapid.T) {
		if len(w.workers) > 0 {
			act(w.workers[rapid.IntRange(0, len(w.workers)-1).Draw(t, "worker")])
		}
	}
}

func (w *world) startWorkers() {
	for _, r := range w.replicas {
		wanted, notBefore := r.WantsWorker()
		if notBefore.Sub(w.now) > pace.MaxDelay {
			w.Fatalf("a replica waits %s", notBefore.Sub(w.now))
		}
		// Back-offs have a random part, which must not change what a seed does. So they are not waited for.
		if wanted && r.Life() == nil {
			life, configure := r.Begin(w.now)
			p := &process{isSource: w.isSource && !configure.SourceEnded, unread: 3}
			w.workers = append(w.workers, &worker{world: w, replica: r, life: life, process: p, bornAt: w.now})
		}
	}
}

func (w *world) round() {
	w.startWorkers()
	for _, k := range slices.Clone(w.workers) {
		k.step()
		k.read()
		w.check()
	}
	w.out.Wrote(len(w.out.Take()))
}

func (w *world) wait(ticks int) {
	for range ticks {
		w.now = w.now.Add(tickPeriod)
		w.net.Tick(w.now)
		for _, k := range w.workers {
			k.checkDeadlines()
		}
	}
}

func (w *world) command(t *rapid.T) {
	switch rapid.SampledFrom([]string{"restart", "reserve", "promote", "roll back", "close"}).Draw(t, "command") {
	case "restart":
		w.noteRetired(replica.Active)
		w.set.Retire(w.now)
	case "reserve":
		if !w.has(replica.Reserve) {
			w.addReplicas(replica.Reserve)
		}
	case "promote":
		w.promote()
	case "roll back":
		w.remove(replica.Reserve)
	case "close":
		w.in.Close()
	}
}

func (w *world) noteRetired(role replica.Role) {
	for _, k := range w.workers {
		if k.replica.Role() == role {
			k.noteRetired()
		}
	}
}

func (w *world) remove(role replica.Role) {
	w.noteRetired(role)
	w.set.Remove(role, w.now)
}

func (w *world) promote() {
	if !w.has(replica.Reserve) || w.stopped || w.gear.Gone() {
		return
	}
	w.remove(replica.Active)
	for _, r := range w.replicas {
		if r.Role() == replica.Reserve {
			r.Promote()
		}
	}
}

func (w *world) check() {
	lives := slices.Collect(w.set.Lives)
	if len(lives) != len(w.workers) || w.gear.HasWorkers() != (len(lives) > 0) {
		w.Fatalf("the set has %d workers, want %d", len(lives), len(w.workers))
	}
	for _, k := range w.workers {
		k.check()
	}
}

// finish lets all go well, and drains. The clock stands still, so no deadline helps the gear to its end.
func (w *world) finish() {
	w.remove(replica.Reserve)
	w.in.Close()
	w.net.Drain()
	for range 500 {
		if w.net.IsOver() || (w.stopped && len(w.workers) == 0) {
			return
		}
		w.round()
		w.net.Tick(w.now)
	}
	w.Fatalf("the gear does not finish: %d workers, %d messages unsettled", len(w.workers), w.net.Unsettled())
}

// goWrong has the worker fail in one of the ways that the protocol lists.
func (k *worker) goWrong() {
	p := k.process
	if p.exit != nil {
		return
	}
	way := rapid.SampledFrom([]string{"exit 1", "signal", "exit 0", "fatal", "lasting", "hung", "second ready", "stray answer"}).Draw(k.world.T, "way")
	if !k.launched {
		k.failToLaunch(errors.New("no such file"))
		return
	}
	k.wentWrong = true
	switch way {
	case "exit 1":
		p.exit = &proc.Exit{Code: 1}
	case "signal":
		p.exit = &proc.Exit{Code: -1, Signal: syscall.SIGKILL}
	case "exit 0":
		p.exit = &proc.Exit{}
	case "fatal", "lasting", "hung":
		p.say(&proto.Fault{Text: "no", Fatal: way != "hung", Lasting: way == "lasting", Hung: way == "hung"})
	case "second ready":
		p.say(&proto.Ready{Source: p.isSource})
	case "stray answer":
		p.say(&proto.Result{ID: 1000, Answers: []proto.Answer{{}}})
	}
}
