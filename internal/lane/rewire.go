package lane

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// CheckClaim refuses a scenario that may not follow ours on an outside server. The lock must not be held.
func (l *Lane) CheckClaim(next *plan.Plan) error {
	if l.bus.IsEmbedded() || len(next.Audiences) == 0 {
		return nil
	}
	if next.Name != l.config.Scenario {
		return hint.New(fmt.Sprintf("a reload cannot rename scenario %q, by which name the NATS server knows its wires", l.config.Scenario),
			"keep meta.name, or let the wires run empty and start a new run")
	}
	ctx, cancel := context.WithTimeout(l.host.Life(), claimPatience)
	defer cancel()
	return l.bus.WouldRefuse(ctx, next.Audiences)
}

// CheckHandover refuses a change that needs a handover on an outside server. Other
// supervisors may share the wire there, and we would pass over their messages.
func (l *Lane) CheckHandover(next plan.Wiring) error {
	if l.bus.IsEmbedded() {
		return nil
	}
	changed := map[string]scenario.Wire{}
	for _, f := range l.fetchers {
		if f.Local {
			changed[f.Consumer] = f.Wire
		}
	}
	for _, wire := range next.Fetched {
		if _, stays := changed[wire.Consumer]; stays {
			delete(changed, wire.Consumer)
		} else if wire.Local && l.storers[wire.Subject] != nil {
			changed[wire.Consumer] = wire.Wire
		}
	}
	for _, wire := range changed {
		return hint.New(fmt.Sprintf("a reload cannot add or remove the guaranteed wire %s on an outside server, where other supervisors may share it", wire),
			"start a new run")
	}
	return nil
}

// Rewire makes the guaranteed wires those of w. The gears that stay have been disconnected.
func (l *Lane) Rewire(w plan.Wiring, gears map[string]Gear) {
	inUse := maps.Clone(l.storers)
	for from, subject := range w.Stored {
		if l.storers[subject] == nil {
			l.storers[subject] = l.newStorer(subject)
		}
		st := l.storers[subject]
		st.from, st.port = gears[from.Gear], from.Port
		st.from.Connect(from.Port, &st.outlet.Queue, from.Port)
	}
	for _, f := range l.fetchers {
		f.leaving = true
	}
	for _, wire := range w.Fetched {
		to := gears[wire.To.Gear].Gear
		i := slices.IndexFunc(l.fetchers, func(f *fetcher) bool { return f.Consumer == wire.Consumer && f.inlet.Gear() == to && !f.stopped })
		if i >= 0 {
			l.fetchers[i].FetchedWire, l.fetchers[i].leaving = wire, false
			continue
		}
		f := l.newFetcher(wire, to, w.Audiences[wire.Subject].ForeignSource)
		f.excluded = wire.Local && (inUse[wire.Subject] != nil || l.dropped[wire.Subject])
	}
	for _, f := range l.fetchers {
		if !f.leaving {
			f.makeWay()
		} else if !f.Local {
			f.stop() // It has no end to be read to.
		}
	}
	for _, subject := range w.Stored {
		l.storers[subject].planHandover()
	}
	l.setCycleFeeders(w, gears)
	l.reviewInlets()
	l.audiences = w.Audiences
	l.bus.SetRacks(w.Racks)
	l.publishAudiences()
	l.rewired.Wake()
	l.startFetchers()
}

func (l *Lane) setCycleFeeders(w plan.Wiring, gears map[string]Gear) {
	for g := range l.cycleFeeders {
		g.HoldBack("")
	}
	l.cycleFeeders = map[*flow.Gear][]string{}
	for name, subjects := range w.CycleFeeders {
		if g, isHere := gears[name]; isHere {
			l.cycleFeeders[g.Gear] = subjects
		}
	}
	l.reviewCycles()
}

// publishAudiences tells the bus whose messages it must keep. A wire that has left is read to its end first.
func (l *Lane) publishAudiences() {
	audiences := maps.Clone(l.audiences)
	for _, f := range l.fetchers {
		if f.leaving && f.Local {
			audience := audiences[f.Subject]
			audience.Consumers = append(slices.Clip(audience.Consumers), f.Consumer)
			audiences[f.Subject] = audience
		}
	}
	l.bus.SetAudiences(audiences)
}

// QueueFor returns where a hot wire is to put its messages. For one that has just
// left the guaranteed lane, that is behind those which are still stored.
func (l *Lane) QueueFor(wire scenario.Wire, to *flow.Gear) *flow.Queue {
	for _, f := range l.fetchers {
		sameEnds := f.inlet.Gear() == to && f.To.Port == wire.To.Port && f.From.Gear == wire.From.Gear && f.From.Port == wire.From.Port
		if !f.leaving || !f.Local || !sameEnds {
			continue
		}
		if f.siding == nil {
			f.siding = to.NewSiding()
		}
		return f.siding
	}
	return to.Queue()
}

// IsRewiring reports whether the last reload's changes are still under way.
func (l *Lane) IsRewiring() bool {
	return l.forgetting > 0 || slices.ContainsFunc(l.fetchers, func(f *fetcher) bool { return f.leaving || f.handovers > 0 })
}
