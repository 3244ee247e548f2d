package supervisor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/replica"
)

// comeUpPeriod is how often those who wait for a worker look at it.
const comeUpPeriod = 10 * time.Millisecond

// find returns the gear of that name. The caller holds the lock.
func (s *Supervisor) find(name string) (*gear, error) {
	if i := slices.IndexFunc(s.gears, func(g *gear) bool { return g.plan.Name == name }); i >= 0 {
		return s.gears[i], nil
	}
	return nil, hint.Wrap(fmt.Errorf("%w: %q", ErrNoSuchGear, name), "gearbox status lists them")
}

// StateOf returns what one gear is doing, quickly enough to ask for every request. It is "" if there is no such gear.
func (s *Supervisor) StateOf(name string) (state State) {
	s.host.Lock()
	defer s.host.Unlock()
	if g, err := s.find(name); err == nil {
		state, _ = g.state(time.Now())
	}
	return state
}

// StopGear ends a gear's workers once they have answered what they hold, and
// returns when they are gone. Its messages wait until StartGear.
func (s *Supervisor) StopGear(ctx context.Context, name string) error {
	h := s.host
	h.Lock()
	defer h.Unlock()
	g, err := s.find(name)
	if err != nil {
		return err
	}
	g.flow.SetStopped(true)
	g.replicas.Retire(time.Now())
	err = h.Changed.Await(ctx, func() bool { return !g.flow.HasWorkers() || !g.flow.Stopped() })
	if err == nil && !g.flow.Stopped() {
		return overtaken(name, "started")
	}
	return err
}

// StartGear starts a gear that is stopped or in back-off, and returns when it is ready.
func (s *Supervisor) StartGear(ctx context.Context, name string) error {
	s.host.Lock()
	defer s.host.Unlock()
	g, err := s.findUnended(name)
	if err != nil {
		return err
	}
	return g.bringUp(ctx)
}

// RestartGear replaces a gear's workers once they have answered what they hold, and returns when
// the new ones are ready. Those start first, unless the gear has an input or an address of its
// own; if they then do not come up, the old ones run on.
func (s *Supervisor) RestartGear(ctx context.Context, name string) error {
	if err := s.swapping.Acquire(ctx, 1); err != nil {
		return err
	}
	h := s.host
	h.Lock()
	defer h.Unlock()
	g, err := s.findUnended(name)
	if err == nil && g.canOverlap() {
		defer s.swapping.Release(1)
		return s.restartBeside(ctx, g)
	}
	s.swapping.Release(1)
	if err != nil {
		return err
	}
	g.replicas.Retire(time.Now())
	g.flow.Forgive()
	return g.bringUp(ctx)
}

// canOverlap reports whether the gear has workers at work, which new ones would not disturb.
// A source's successor has to know where it ended.
func (g *gear) canOverlap() bool {
	return !g.plan.IsExclusive() && !g.flow.Stopped() && !g.flow.Draining() && !g.flow.SourceOpen() &&
		g.replicas.Has((*replica.Life).Serves) && !g.replicas.Has((*replica.Life).IsSource)
}

func (s *Supervisor) restartBeside(ctx context.Context, g *gear) error {
	s.host.BeginChore()
	defer s.host.EndChore()
	swaps := swaps{{Change: plan.Restart(g.plan), gear: g}}
	if err := swaps.prepare(ctx, s.host); err != nil {
		swaps.rollBack(s)
		return hint.Wrap(fmt.Errorf("%w\nthe old workers run on", err), "if two cannot run side by side, use gearbox stop and then start")
	}
	swaps[0].promote()
	g.flow.Forgive()
	if g.flow.Stopped() {
		return overtaken(g.plan.Name, "stopped")
	}
	g.replicas.Restarts += uint64(g.plan.Supervise.Replicas)
	return nil
}

func (s *Supervisor) findUnended(name string) (*gear, error) {
	g, err := s.find(name)
	if err == nil && (g.flow.Finished() || g.flow.Gone()) {
		err = fmt.Errorf("gear %q has ended, and has nothing left to do", name)
	}
	return g, err
}

// bringUp has every empty replica start a worker now, and waits until all take messages.
func (g *gear) bringUp(ctx context.Context) error {
	h, name := g.sup.host, g.plan.Name
	g.flow.SetStopped(false)
	g.replicas.Forgive()
	for asked := time.Now(); !g.isUp() && !g.flow.Finished(); h.Pause(comeUpPeriod) {
		switch last, _ := g.replicas.LastDeath(); {
		case h.Halted():
			return ErrStopped
		case ctx.Err() != nil:
			return ctx.Err()
		case last.Time.After(asked):
			return didNotComeUp(name, replica.InFull(last))
		case g.flow.Stopped():
			return overtaken(name, "stopped")
		}
	}
	return nil
}

func overtaken(gear, by string) error {
	return fmt.Errorf("gear %q was %s by another command meanwhile", gear, by)
}

func didNotComeUp(gear, why string) error {
	return fmt.Errorf("gear %q did not come up: %s", gear, why)
}

// isUp reports whether every replica has a worker that takes messages. It may let go of the lock meanwhile.
func (g *gear) isUp() bool {
	up := 0
	for _, w := range slices.Clone(g.workers) {
		if w.life.Serves() && w.hasComeUp() {
			up++
		}
	}
	return up >= g.plan.Supervise.Replicas
}

// hasComeUp reports whether the worker has got through its set-up. It may let go of the lock meanwhile.
func (w *worker) hasComeUp() bool {
	var seen replica.Activity
	if w.life.NeedsLook() {
		w.gear.sup.host.Unlocked(func() {
			watch := w.link.Watch()
			defer watch.Close()
			seen = replica.Activity{AwaitsInput: watch.Look().AwaitsInput(), Idle: !watch.Running()}
		})
	}
	return w.life.HasComeUp(seen, time.Now())
}
