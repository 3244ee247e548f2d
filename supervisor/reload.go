package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// A plain command cannot say that it is ready. It has come up if it lives this long.
const commandProbation = 300 * time.Millisecond

// Changes names the gears that a reload touched.
type Changes struct {
	Added    []string `json:"added"`
	Replaced []string `json:"replaced"`
	Removed  []string `json:"removed"`
}

// A swap gives one gear, new or old, a new plan.
type swap struct {
	gear *gear
	plan *gearPlan
	// added is set for a gear that the old scenario lacks.
	added bool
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
	p, err := makePlan(next, s.options)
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
	} else if s.lane == nil && len(p.audiences) > 0 {
		return Changes{}, errNoBus
	}
	swaps, leaving, err := s.compare(p)
	if err != nil {
		return Changes{}, err
	}
	if err := s.bringUpStandby(swaps); err != nil {
		s.rollBack(swaps)
		return Changes{}, fmt.Errorf("%w\nthe old scenario runs on", err)
	}
	s.vacate(swaps, func(*swap) bool { return true })
	changes := s.commit(p, swaps, leaving)
	s.seeOff(leaving)
	return changes, nil
}

func (s *Supervisor) compare(p plan) (swaps []*swap, leaving []*gear, err error) {
	old := map[string]*gear{}
	for _, g := range s.gears {
		old[g.name] = g
	}
	for _, gp := range p.gears {
		g, before := old[gp.Name], engine.NoStdin
		if delete(old, gp.Name); g != nil {
			before = g.plan.traits.Stdin
		}
		if g != nil && g.plan.Equal(gp.Gear) {
			continue
		}
		if before != gp.traits.Stdin || before == engine.StdinRaw {
			return nil, nil, Problems{gp.Problem("config.bento.input", "a reload cannot change how stdin is read", "start a new run")}
		}
		if g == nil {
			swaps = append(swaps, &swap{gear: s.newGear(gp), plan: gp, added: true, vacated: true})
		} else {
			swaps = append(swaps, &swap{gear: g, plan: gp})
		}
	}
	for _, g := range s.gears {
		if old[g.name] != nil && g.plan.traits.Stdin != engine.NoStdin {
			return nil, nil, fmt.Errorf("gear %q reads stdin, so a reload cannot remove it\nhint: start a new run", g.name)
		} else if old[g.name] != nil {
			leaving = append(leaving, g)
		}
	}
	return swaps, leaving, nil
}

// isExclusive reports whether two workers of the gear would get in each other's way.
func (p *gearPlan) isExclusive() bool {
	return p.traits.OwnInput || len(p.traits.Endpoints) > 0 || len(p.traits.Addresses) > 0
}

// bringUpStandby starts the new workers beside the old, wherever that can be done, and gives them no traffic.
func (s *Supervisor) bringUpStandby(swaps []*swap) error {
	mustWait := func(sw *swap) bool { return !sw.added && sw.gear.plan.isExclusive() }
	for _, sw := range swaps {
		if sw.added {
			s.gears = append(s.gears, sw.gear)
		}
	}
	for _, late := range []bool{false, true} {
		if late {
			s.vacate(swaps, mustWait)
		}
		for _, sw := range swaps {
			if mustWait(sw) == late {
				sw.standby = sw.gear.addSlots(sw.plan, true)
			}
		}
		for _, sw := range swaps {
			if err := s.awaitStandby(sw); err != nil {
				return fmt.Errorf("gear %q did not come up: %w", sw.gear.name, err)
			}
		}
	}
	return nil
}

func (s *Supervisor) awaitStandby(sw *swap) error {
	for _, slot := range sw.standby {
		for !slot.hasComeUp() {
			if slot.removed {
				return errors.New(slot.failure)
			} else if s.halted || s.draining {
				return ErrStopped
			}
			s.pause(time.Millisecond)
		}
	}
	return nil
}

func (s *slot) hasComeUp() bool {
	i := slices.IndexFunc(s.gear.workers, func(w *worker) bool { return w.slot == s })
	if i < 0 {
		return false
	}
	w := s.gear.workers[i]
	if w.dead {
		return w.hasEndedWell() // A source may be done before we have even let it speak.
	}
	plain := s.plan.Type == scenario.Exec || s.plan.Type == scenario.Subprocess
	return w.ready != nil && w.cause == nil && (!plain || time.Since(w.startedAt) > commandProbation)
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

func (s *Supervisor) commit(p plan, swaps []*swap, leaving []*gear) (changes Changes) {
	for _, sw := range swaps {
		g := sw.gear
		g.plan, g.swapping, g.retryAt, g.failedInARow = sw.plan, false, time.Time{}, 0
		for _, slot := range sw.standby {
			slot.standby = false
		}
		g.sourceOpen = slices.ContainsFunc(g.workers, func(w *worker) bool { return w.ready == nil || w.ready.Source })
		for _, slot := range sw.standby {
			if slot.removed && !s.halted { // It died while the old workers were finishing.
				g.addSlot(sw.plan, false)
				g.sourceOpen = true
			}
		}
		if g.stopped {
			g.retireAll()
		}
		if sw.added {
			changes.Added = append(changes.Added, g.name)
		} else {
			changes.Replaced = append(changes.Replaced, g.name)
		}
	}
	for _, g := range leaving {
		g.leaving, g.stopped = true, false
		g.inbox.shrunk() // A replay that waits for room there has to give up.
		changes.Removed = append(changes.Removed, g.name)
	}
	order := map[string]int{}
	for i, gp := range p.gears {
		order[gp.Name] = i - len(p.gears)
	}
	slices.SortStableFunc(s.gears, func(a, b *gear) int { return order[a.name] - order[b.name] })
	s.rewire(p.wiring)
	s.generation++
	s.overall.Broadcast()
	for _, warning := range p.warnings {
		s.options.Log.Warn().Msg(warning.Error())
	}
	return changes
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
}

func (s *Supervisor) dropGear(g *gear) {
	g.disconnect()
	s.gears = slices.DeleteFunc(s.gears, func(other *gear) bool { return other == g })
	s.generation++
}

// Generation changes whenever the set of gears or their config does.
func (s *Supervisor) Generation() uint64 {
	s.Lock()
	defer s.Unlock()
	return s.generation
}
