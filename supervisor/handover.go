package supervisor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// This file is how a reload changes guaranteed wires under traffic.

// A handover changes who reads a subject at one exact message. All wires from a port share its subject,
// so a wire that has left would otherwise go on getting messages, and a new one would get old ones.
// It goes through the storer's outlet like a parcel, behind all that the old wiring has put there.
type handover struct {
	leaving, joining []*fetcher
}

func (*handover) settled(*receipt) {}

// checkClaim refuses a scenario that may not follow ours on an outside server. The lock must not be held.
func (l *lane) checkClaim(next *plan.Plan) error {
	if l.bus.IsEmbedded() || len(next.Audiences) == 0 {
		return nil
	}
	if next.Name != l.scenario {
		return fmt.Errorf("a reload cannot rename scenario %q, by which name the NATS server knows its wires\n"+
			"hint: keep meta.name, or let the wires run empty and start a new run", l.scenario)
	}
	ctx, cancel := context.WithTimeout(l.sup.life, claimPatience)
	defer cancel()
	return l.bus.WouldRefuse(ctx, next.Audiences)
}

// checkHandover refuses a change that needs a handover on an outside server. Other
// supervisors may share the wire there, and we would pass over their messages.
func (l *lane) checkHandover(next plan.Wiring) error {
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
		return fmt.Errorf("a reload cannot add or remove the guaranteed wire %s on an outside server, where other supervisors may share it\n"+
			"hint: start a new run", wire)
	}
	return nil
}

// planHandover queues a handover if the readers of the storer's subject have changed.
func (st *storer) planHandover() {
	h, s := &handover{}, st.lane.sup
	for _, f := range st.lane.fetchers {
		switch {
		case f.Subject != st.subject || !f.Local || f.leaving == f.excluded:
			continue
		case f.leaving:
			h.leaving = append(h.leaving, f)
		default:
			h.joining = append(h.joining, f)
		}
		f.excluded = f.leaving
		f.handovers++
	}
	if h.leaving != nil || h.joining != nil {
		r := &receipt{origin: h}
		s.open(r)
		st.outlet.put(parcel{receipt: r})
		s.release(r)
	}
}

// writeAll stores parcels, and carries out the handovers among them.
func (st *storer) writeAll(parcels []parcel) error {
	for i, p := range parcels {
		if h, ok := p.receipt.origin.(*handover); ok {
			if err := st.write(parcels[:i]); err != nil {
				return err
			} else if err := st.handOver(h); err != nil {
				return err
			}
			return st.writeAll(parcels[i+1:])
		}
	}
	return st.write(parcels)
}

func (st *storer) handOver(h *handover) error {
	s := st.lane.sup
	s.Lock()
	defer s.Unlock()
	for failures := 1; ; failures++ {
		s.Unlock()
		last, err := st.lane.bus.LastSequence(s.life, st.subject)
		s.Lock()
		if s.halted {
			return ErrStopped
		} else if err != nil {
			st.trouble = "cannot reach " + st.subject + ": " + oneLine(err)
			s.pause(min(pace.Delay(failures), lanePeriod))
			continue
		}
		for _, f := range h.leaving {
			f.reader.LeaveAfter(last)
			f.handovers--
		}
		for _, f := range h.joining {
			f.reader.JoinAfter(last)
			f.handovers--
		}
		st.trouble = ""
		st.lane.startFetchers()
		s.overall.Broadcast()
		return nil
	}
}

// publishAudiences tells the bus whose messages it must keep. A wire that has left is read to its end first.
func (l *lane) publishAudiences() {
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

// forget clears away a wire that has left and been read to its end.
func (l *lane) forget(f *fetcher) {
	s := l.sup
	l.forgetting++
	s.goroutines.Go(func() {
		// Its messages go first: once its consumer has, nothing shows that they were settled.
		_ = l.bus.Tidy(s.life)
		_ = f.reader.Forget(s.life)
		s.Lock()
		defer s.Unlock()
		l.forgetting--
		l.publishAudiences()
		s.overall.Broadcast()
	})
}

// isRewiring reports whether the last reload's changes are still under way.
func (l *lane) isRewiring() bool {
	return l.forgetting > 0 || slices.ContainsFunc(l.fetchers, func(f *fetcher) bool { return f.leaving || f.handovers > 0 })
}

// inboxFor returns where a hot wire is to put its messages. For one that has just
// left the guaranteed lane, that is behind those which are still stored.
func (l *lane) inboxFor(wire scenario.Wire, to *gear) *inbox {
	for _, f := range l.fetchers {
		if f.leaving && f.Local && f.gear == to && f.To.Port == wire.To.Port && f.From.Gear == wire.From.Gear && f.From.Port == wire.From.Port {
			f.behind.name, f.behind.capacity, f.behind.arrived = to.inbox.name, minInbox, to.wake
			return &f.behind
		}
	}
	return &to.inbox
}

// makeWay lets in what a hot wire has put behind f, and leads that wire straight to the gear.
func (f *fetcher) makeWay() {
	to := f.gear
	for f.behind.parcels.Len() > 0 {
		p := f.behind.take()
		to.inbox.put(p)
		f.sup.release(p.receipt)
	}
	for _, g := range f.sup.gears {
		for route := range g.routes {
			if route.inbox == &f.behind {
				route.inbox = &to.inbox
			}
		}
	}
	f.behind.shrunk()
	to.review()
}
