package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/replica"
)

// Changes names the gears that a reload touched.
type Changes struct {
	Added    []string `json:"added"`
	Replaced []string `json:"replaced"`
	Removed  []string `json:"removed"`
}

// Reload makes a running supervisor follow another scenario, and loses no
// message. Gears that are unchanged keep their workers. If the scenario is bad,
// or a new worker does not come up, the old scenario runs on.
func (s *Supervisor) Reload(next *Scenario) (Changes, error) {
	if s.options.ReplayOnly {
		return Changes{}, errors.New("a run that only replays dead letters cannot be reloaded")
	}
	h := s.host
	_ = s.swapping.Acquire(context.Background(), 1) // That context never ends.
	defer s.swapping.Release(1)
	p, err := s.planReload(next)
	if err != nil {
		return Changes{}, err
	}
	h.Lock()
	defer h.Unlock()
	h.BeginChore()
	defer h.EndChore()
	swaps, err := s.swapsFor(p)
	if err != nil {
		return Changes{}, err
	}
	if err := swaps.prepare(h.Life(), h); err != nil {
		swaps.rollBack(s)
		return Changes{}, fmt.Errorf("%w\nthe old scenario runs on", err)
	}
	changes, leaving := s.commit(p, swaps)
	s.awaitLeaving(leaving)
	return changes, nil
}

// planReload is the part of a reload that may take long, and needs no lock.
func (s *Supervisor) planReload(next *Scenario) (*plan.Plan, error) {
	options := s.options.forPlan()
	options.Context = s.host.Life()
	s.host.Locked(func() { options.Running = s.plans() })
	p, err := plan.Make(next, options)
	if err == nil {
		err = s.sockets.check(p)
	}
	if err == nil && s.lane != nil {
		err = s.lane.CheckClaim(p)
	}
	return p, err
}

func (s *Supervisor) plans() []*plan.Gear {
	plans := make([]*plan.Gear, len(s.gears))
	for i, g := range s.gears {
		plans[i] = g.plan
	}
	return plans
}

// swapsFor returns what it takes to follow next. It adds the new gears, with no workers and no wires.
func (s *Supervisor) swapsFor(next *plan.Plan) (all swaps, err error) {
	switch {
	case !s.started() || s.host.Net.Draining() || s.host.Halted():
		return nil, errors.New("only a running supervisor can reload")
	case s.mode != ofScenario:
		return nil, errors.New("a pipe cannot reload")
	case s.lane == nil && len(next.Audiences) > 0:
		return nil, errNoBus
	case s.lane != nil:
		if err := s.lane.CheckHandover(next.Wiring); err != nil {
			return nil, err
		}
	}
	changes, err := plan.Diff(s.plans(), next)
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		if change.Old == nil {
			added := s.newGear(change.New)
			added.onTrial, s.gears = true, append(s.gears, added)
		}
		g, _ := s.find(change.Name) // It was there, or is now.
		if change.New != nil && g.replicas.Has((*replica.Life).IsSource) {
			change.StartsLate, change.InTheWay = true, true // Only its worker has said so. The next has to know where it ended.
		}
		all = append(all, &swap{Change: change, gear: g})
	}
	return all, nil
}

func (s *Supervisor) commit(p *plan.Plan, all swaps) (changes Changes, leaving []*gear) {
	for _, sw := range all {
		switch {
		case sw.New == nil:
			sw.gear.flow.Leave()
			if sw.vacated {
				sw.gear.addReplicas(sw.Old, replica.Active) // They stay empty unless it has messages left, and open no input.
			}
			changes.Removed, leaving = append(changes.Removed, sw.Name), append(leaving, sw.gear)
		case sw.Old == nil:
			sw.promote()
			sw.gear.onTrial = false
			changes.Added = append(changes.Added, sw.Name)
		default:
			sw.promote()
			changes.Replaced = append(changes.Replaced, sw.Name)
		}
	}
	s.name = p.Name
	s.checkpoints.Reloaded(p)
	order := map[string]int{}
	for i, gp := range p.Gears {
		order[gp.Name] = i - len(p.Gears)
	}
	slices.SortStableFunc(s.gears, func(a, b *gear) int { return order[a.plan.Name] - order[b.plan.Name] })
	s.rewire(p.Wiring)
	s.generation.Add(1)
	s.warn(p.Warnings)
	return changes, leaving
}

// awaitLeaving waits for removed gears to empty themselves. What one still has at the deadline is dead-lettered.
func (s *Supervisor) awaitLeaving(leaving []*gear) {
	h := s.host
	haveFinished := func() bool { return !slices.ContainsFunc(leaving, func(g *gear) bool { return !g.flow.Finished() }) }
	deadline, cancel := context.WithTimeout(h.Life(), s.options.DrainTimeout)
	defer cancel()
	_ = h.Changed.Await(deadline, haveFinished)
	if !haveFinished() && !h.Halted() {
		for _, g := range leaving {
			g.flow.GiveUp("a reload removed the gear, and it had not dealt with the message by the drain timeout")
			g.replicas.Retire(time.Now())
		}
	}
	_ = h.Changed.Await(context.Background(), haveFinished)
	if h.Halted() {
		return
	}
	for _, g := range leaving {
		s.dropGear(g)
	}
	if s.lane != nil {
		// A wire that is slower than this goes on being read; there is no need to wait for it.
		_ = h.Changed.Await(deadline, func() bool { return !s.lane.IsRewiring() })
	}
}

func (s *Supervisor) dropGear(g *gear) {
	g.replicas.Remove(replica.Active, time.Now())
	g.flow.Remove()
	for _, t := range g.watcher.taps {
		close(t.removed)
	}
	s.gears = slices.DeleteFunc(s.gears, func(other *gear) bool { return other == g })
	s.generation.Add(1)
}

// Generation changes whenever the set of gears or their config does.
func (s *Supervisor) Generation() uint64 { return s.generation.Load() }
