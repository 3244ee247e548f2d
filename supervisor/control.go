package supervisor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/internal/pace"
)

// find returns the gear of that name. The caller holds the lock.
func (s *Supervisor) find(name string) (*gear, error) {
	if i := slices.IndexFunc(s.gears, func(g *gear) bool { return g.name == name }); i >= 0 {
		return s.gears[i], nil
	}
	return nil, fmt.Errorf("%w: %q\nhint: gearbox status lists them", ErrNoSuchGear, name)
}

// StateOf returns what one gear is doing, quickly enough to ask for every request. It is "" if there is no such gear.
func (s *Supervisor) StateOf(name string) (state State) {
	s.Lock()
	defer s.Unlock()
	if g, err := s.find(name); err == nil {
		state, _ = g.state(time.Now())
	}
	return state
}

// StopGear ends a gear's workers once they have answered what they hold, and
// returns when they are gone. Its messages wait until StartGear.
func (s *Supervisor) StopGear(ctx context.Context, name string) error {
	s.Lock()
	defer s.Unlock()
	g, err := s.find(name)
	if err != nil {
		return err
	}
	g.stopped = true
	g.retireAll()
	if err := s.await(ctx, s.overall, func() bool { return !g.hasProcess() || !g.stopped }); err != nil || g.stopped {
		return err
	}
	return overtaken(name, "started")
}

// StartGear starts a gear that is stopped or in back-off, and returns when it is ready.
func (s *Supervisor) StartGear(ctx context.Context, name string) error {
	return s.bringUp(ctx, name, false)
}

// RestartGear replaces a gear's workers once they have answered what they hold, and returns when the new ones are ready.
func (s *Supervisor) RestartGear(ctx context.Context, name string) error {
	return s.bringUp(ctx, name, true)
}

func (s *Supervisor) bringUp(ctx context.Context, name string, replace bool) error {
	s.Lock()
	defer s.Unlock()
	g, err := s.find(name)
	if err != nil {
		return err
	} else if g.finished || g.gone {
		return fmt.Errorf("gear %q has ended, and has nothing left to do", name)
	}
	if replace {
		g.retireAll()
		g.doubted = 0
	}
	g.stopped, g.retryAt = false, time.Time{}
	for _, slot := range g.slots {
		slot.restarts, slot.startAt = pace.Restarts{}, time.Time{}
	}
	g.review()
	g.inbox.shrunk()
	s.overall.Broadcast()

	for asked := time.Now(); !g.isUp() && !g.finished; s.pause(probationPeriod) {
		n := len(g.deaths)
		switch {
		case s.halted:
			return ErrStopped
		case ctx.Err() != nil:
			return ctx.Err()
		case g.stopped:
			return overtaken(name, "stopped")
		case n > 0 && g.deaths[n-1].Time.After(asked):
			return fmt.Errorf("gear %q did not come up: %s", name, g.deaths[n-1].withStderr())
		}
	}
	return nil
}

func overtaken(gear, by string) error {
	return fmt.Errorf("gear %q was %s by another command meanwhile", gear, by)
}

func (d Death) withStderr() string {
	return strings.Join(append([]string{d.Summary()}, d.Stderr...), "\n")
}

func (g *gear) retireAll() {
	for _, w := range g.workers {
		if !w.slot.standby {
			w.retire()
		}
	}
	g.wake.Broadcast()
}

// isUp reports whether every replica has a worker that takes messages. It may let go of the lock meanwhile.
func (g *gear) isUp() bool {
	up := 0
	for _, w := range slices.Clone(g.workers) {
		if !w.retiring() && !w.slot.standby && w.hasComeUp() {
			up++
		}
	}
	return up >= g.plan.Supervise.Replicas
}
