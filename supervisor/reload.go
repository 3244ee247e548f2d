package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/plan"
)

// Changes names the gears that a reload touched.
type Changes struct {
	Added    []string `json:"added"`
	Replaced []string `json:"replaced"`
	Removed  []string `json:"removed"`
}

// A swap gives one gear, new or old, a new plan, or none if it is to leave.
type swap struct {
	gear *gear
	plan *plan.Gear
	// added is set for a gear that the old scenario lacks.
	added bool
	// inTheWay is set if its old workers must be gone before some new one starts.
	inTheWay bool
	// startsLate is set if its new workers wait for that.
	startsLate bool
	// standby is its new slots, and vacated is set once its old ones have been given up.
	standby []*slot
	vacated bool
}

// Reload makes a running supervisor follow another scenario, and loses no
// message. Gears that are unchanged keep their workers. If the scenario is bad,
// or a new worker does not come up, the old scenario runs on.
func (s *Supervisor) Reload(next *Scenario) (Changes, error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	p, err := plan.Make(next, s.options.forPlan())
	if err == nil {
		err = s.sockets.check(p)
	}
	if err == nil && s.lane != nil {
		err = s.lane.checkClaim(p)
	}
	if err != nil {
		return Changes{}, err
	}
	s.Lock()
	defer s.beginChore()()
	defer s.Unlock()
	if !s.started || s.draining || s.halted {
		return Changes{}, errors.New("only a running supervisor can reload")
	}
	if s.callerSeesFailures {
		return Changes{}, errors.New("a pipe cannot reload")
	} else if s.lane == nil && len(p.Audiences) > 0 {
		return Changes{}, errNoBus
	}
	if s.lane != nil {
		if err := s.lane.checkHandover(p.Wiring); err != nil {
			return Changes{}, err
		}
	}
	swaps, err := s.compare(p)
	if err != nil {
		return Changes{}, err
	}
	if err := s.bringUpStandby(swaps); err != nil {
		s.rollBack(swaps)
		return Changes{}, fmt.Errorf("%w\nthe old scenario runs on", err)
	}
	s.vacate(swaps, func(sw *swap) bool { return sw.plan != nil })
	for _, sw := range swaps {
		if sw.gear.stopped {
			s.awaitEmpty(sw.gear.removeSlots(true))
		}
	}
	changes, leaving := s.commit(p, swaps)
	s.seeOff(leaving)
	return changes, nil
}

func (s *Supervisor) compare(next *plan.Plan) (swaps []*swap, err error) {
	var old []*plan.Gear
	for _, g := range s.gears {
		old = append(old, g.plan)
	}
	changes, err := plan.Diff(old, next)
	for _, change := range changes {
		sw := &swap{plan: change.New, added: change.Old == nil, startsLate: change.StartsLate, inTheWay: change.InTheWay}
		if sw.added {
			sw.gear, sw.vacated = s.newGear(change.New), true
		} else {
			sw.gear = s.gears[slices.Index(old, change.Old)]
		}
		swaps = append(swaps, sw)
	}
	return swaps, err
}

// bringUpStandby starts the new workers beside the old, wherever that can be done, and gives them no traffic.
func (s *Supervisor) bringUpStandby(swaps []*swap) error {
	var early, late []*swap
	for _, sw := range swaps {
		if sw.added {
			s.gears = append(s.gears, sw.gear)
		}
		switch {
		case sw.plan == nil || sw.gear.stopped:
		case sw.startsLate:
			late = append(late, sw)
		default:
			early = append(early, sw)
		}
	}
	if err := s.startStandby(early, swaps); err != nil {
		return err
	}
	s.vacate(swaps, func(sw *swap) bool { return sw.inTheWay })
	return s.startStandby(late, swaps)
}

// startStandby starts the workers of some swaps, and waits until those of all have come up.
func (s *Supervisor) startStandby(some, all []*swap) error {
	for _, sw := range some {
		sw.standby = sw.gear.addSlots(sw.plan, true)
	}
	for _, sw := range all {
		for _, slot := range sw.standby {
			for !slot.hasComeUp() {
				if s.halted || s.draining {
					return ErrStopped
				} else if slot.removed {
					return fmt.Errorf("gear %q did not come up: %s", sw.gear.name, slot.failure)
				}
				s.pause(probationPeriod)
			}
		}
	}
	return nil
}

func (s *slot) hasComeUp() bool {
	i := slices.IndexFunc(s.gear.workers, func(w *worker) bool { return w.slot == s })
	return i >= 0 && s.gear.workers[i].hasComeUp()
}

// vacate ends the old workers of the chosen swaps, once they have answered what they hold.
func (s *Supervisor) vacate(swaps []*swap, chosen func(*swap) bool) {
	var old []*slot
	for _, sw := range swaps {
		if !sw.vacated && chosen(sw) {
			sw.vacated, sw.gear.swapping = true, true
			old = append(old, sw.gear.removeSlots(false)...)
		}
	}
	s.awaitEmpty(old)
}

// removeSlots gives up the gear's standby slots, or its others, and returns them.
func (g *gear) removeSlots(standby bool) (removed []*slot) {
	for _, slot := range g.slots {
		if slot.standby == standby {
			slot.removed, removed = true, append(removed, slot)
		}
	}
	for _, w := range g.workers {
		if w.slot.removed {
			w.retire()
		}
	}
	g.wake.Broadcast()
	return removed
}

func (s *Supervisor) awaitEmpty(slots []*slot) {
	_ = s.await(context.Background(), s.overall, func() bool {
		return !slices.ContainsFunc(slots, func(slot *slot) bool { return slot.filled })
	})
}

func (s *Supervisor) rollBack(swaps []*swap) {
	for _, sw := range swaps {
		s.awaitEmpty(sw.gear.removeSlots(true))
		if sw.gear.swapping = false; sw.added {
			s.dropGear(sw.gear)
		} else if sw.vacated && !s.halted {
			sw.gear.addSlots(sw.gear.plan, false)
		}
		sw.gear.review()
	}
}

// promote gives the gear's traffic to its new workers.
func (sw *swap) promote() {
	g := sw.gear
	g.plan, g.retryAt, g.retryRounds, g.failedInARow, g.doubted = sw.plan, time.Time{}, 0, 0, 0
	missing := sw.plan.Supervise.Replicas
	for _, slot := range sw.standby {
		// One may have died while the old workers were finishing.
		if !slot.removed {
			slot.standby = false
			missing--
		}
	}
	g.sourceOpen = missing == sw.plan.Supervise.Replicas ||
		slices.ContainsFunc(g.workers, func(w *worker) bool { return w.ready == nil || w.ready.Source })
	for range missing {
		g.addSlot(sw.plan, false)
	}
	if g.stopped {
		g.retireAll()
	}
}

func (s *Supervisor) commit(p *plan.Plan, swaps []*swap) (changes Changes, leaving []*gear) {
	for _, sw := range swaps {
		g := sw.gear
		switch g.swapping = false; {
		case sw.plan == nil:
			if g.leaving, g.stopped = true, false; sw.vacated {
				g.addSlots(g.plan, false) // They stay empty unless it has messages left, and open no input.
			}
			g.inbox.shrunk() // A replay that waits for room there has to give up.
			changes.Removed, leaving = append(changes.Removed, g.name), append(leaving, g)
		case sw.added:
			sw.promote()
			changes.Added = append(changes.Added, g.name)
		default:
			sw.promote()
			changes.Replaced = append(changes.Replaced, g.name)
		}
	}
	s.name = p.Name
	order := map[string]int{}
	for i, gp := range p.Gears {
		order[gp.Name] = i - len(p.Gears)
	}
	slices.SortStableFunc(s.gears, func(a, b *gear) int { return order[a.name] - order[b.name] })
	s.rewire(p.Wiring)
	s.generation.Add(1)
	s.overall.Broadcast()
	for _, warning := range p.Warnings {
		s.options.Log.Warn().Msg(warning.Error())
	}
	return changes, leaving
}

// seeOff waits for removed gears to empty themselves. What one still has at the deadline is dead-lettered.
func (s *Supervisor) seeOff(leaving []*gear) {
	haveFinished := func() bool { return !slices.ContainsFunc(leaving, func(g *gear) bool { return !g.finished }) }
	deadline, cancel := context.WithTimeout(s.life, s.options.DrainTimeout)
	defer cancel()
	if s.await(deadline, s.overall, haveFinished) != nil {
		for _, g := range leaving {
			g.gone, g.sourceOpen = true, false
		}
		if s.await(s.life, s.overall, haveFinished) != nil {
			return
		}
	}
	for _, g := range leaving {
		g.removeSlots(false)
		s.dropGear(g)
	}
	if s.lane != nil {
		// A wire that is slower than this goes on being read; there is no need to wait for it.
		_ = s.await(deadline, s.overall, func() bool { return !s.lane.isRewiring() })
	}
}

func (s *Supervisor) dropGear(g *gear) {
	g.disconnect()
	g.leaving, g.finished = true, true
	for _, t := range g.taps {
		close(t.removed)
	}
	s.gears = slices.DeleteFunc(s.gears, func(other *gear) bool { return other == g })
	s.generation.Add(1)
}

// Generation changes whenever the set of gears or their config does.
func (s *Supervisor) Generation() uint64 { return s.generation.Load() }
