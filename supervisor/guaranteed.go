package supervisor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/plan"
)

const (
	// lanePeriod is how often backlogs are asked for, and settled messages removed.
	lanePeriod = 500 * time.Millisecond
	// endPeriod is how often we look whether a wire that could have ended has.
	endPeriod = 10 * time.Millisecond
	// claimPatience is how long a start or a reload waits to hear whether an outside server refuses the scenario.
	claimPatience = 5 * time.Second
)

// lane is the supervisor's guaranteed wires. It is guarded by the ledger's lock.
type lane struct {
	sup *Supervisor
	bus *bus.Bus
	// scenario is the name that the run began with.
	scenario string
	// storers are by subject.
	storers map[string]*storer
	// dropped are the subjects in the embedded store whose storers have gone. Settled messages may linger on them.
	dropped  map[string]bool
	fetchers []*fetcher
	// moves changes whenever a message enters or leaves the bus here.
	moves uint64
	// rewired wakes a lane that had no wires.
	rewired      *sync.Cond
	cycleFeeders map[string][]string
	heldBack     map[*gear]bool
	// audiences are those of the scenario as it is now. forgetting counts the wires that are being cleared away.
	audiences  map[string]bus.Audience
	forgetting int
}

// fetcher brings one guaranteed wire's messages to its gear.
type fetcher struct {
	*inlet
	plan.FetchedWire
	reader *bus.Reader
	// These are nil until it has started.
	stopReading, stopAcking context.CancelFunc
	// stopped: it reads no more. emptied: it ended because there was no more to read.
	stopped, emptied bool
	// held counts its unsettled messages. leaving is set once its wire has left the scenario.
	held    int
	leaving bool
	// excluded: what its port puts out now is not for it. handovers counts those that it still waits for.
	excluded  bool
	handovers int
	// behind is what a hot wire that has taken its place may not deliver yet.
	behind inbox
}

// fetched is the origin of one message from the bus.
type fetched struct {
	*bus.Delivery
	fetcher *fetcher
	receipt receipt
}

func (f *fetched) settled(r *receipt) {
	if f.fetcher.held--; !errors.Is(r.refusal, ErrStopped) {
		f.Settle(r.refusal != nil)
	}
}

var errNoBus = errors.New("a guaranteed wire needs Options.StateDir or Options.NATS")

// openLane readies the bus. An embedded server still waits for its first use.
func (s *Supervisor) openLane() error {
	options := s.options
	l := &lane{sup: s, scenario: s.name, storers: map[string]*storer{}, dropped: map[string]bool{}, rewired: sync.NewCond(&s.ledger), heldBack: map[*gear]bool{}}
	s.waiters = append(s.waiters, l.rewired)
	if options.NATS.URL == "" {
		if s.store != nil {
			l.bus, s.lane = bus.Embedded(s.store, options.StreamSize, options.Log), l
		}
		return nil
	}
	var err error
	l.bus, err = bus.Connect(options.NATS, l.scenario, options.StreamSize, options.Log)
	if err != nil {
		return err
	}
	s.lane = l
	return l.bus.AnswerStatus(func() any { return s.Inspect(s.life) })
}

// claimWires finds out before any input is taken whether an outside server
// refuses the scenario. If the server does not answer now, watch finds out later.
func (s *Supervisor) claimWires(w plan.Wiring) error {
	if s.lane == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.life, claimPatience)
	defer cancel()
	s.lane.bus.SetRacks(w.Racks)
	s.lane.bus.SetAudiences(w.Audiences)
	s.lane.bus.Claim(ctx)
	return s.lane.bus.Refused()
}

// close frees the space of the last settled messages, if that is quick.
func (l *lane) close() {
	if l.sup.started {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		l.bus.TidyAtLast(ctx)
	}
	l.bus.Close()
}

func (l *lane) rewire(w plan.Wiring, gears map[string]*gear) {
	inUse := maps.Clone(l.storers)
	for from, subject := range w.Stored {
		g := gears[from.Gear]
		if l.storers[subject] == nil {
			l.storers[subject] = l.newStorer(subject)
		}
		storer := l.storers[subject]
		storer.from, storer.port = g, from.Port
		g.connect(from.Port, route{inbox: &storer.outlet.inbox, port: from.Port})
	}
	for _, f := range l.fetchers {
		f.leaving = true
	}
	for _, wire := range w.Fetched {
		g := gears[wire.To.Gear]
		i := slices.IndexFunc(l.fetchers, func(f *fetcher) bool { return f.Consumer == wire.Consumer && f.gear == g && !f.stopped })
		if i < 0 {
			i = len(l.fetchers)
			reader := l.bus.NewReader(wire.Subject, wire.Consumer, w.Audiences[wire.Subject].ForeignSource)
			l.fetchers = append(l.fetchers, &fetcher{inlet: l.sup.newInlet(g), reader: reader})
			l.fetchers[i].excluded = wire.Local && (inUse[wire.Subject] != nil || l.dropped[wire.Subject])
		}
		l.fetchers[i].FetchedWire, l.fetchers[i].leaving = wire, false
	}
	for _, f := range l.fetchers {
		if !f.leaving && f.behind.parcels.Len() > 0 {
			f.makeWay()
		} else if f.leaving && !f.Local {
			f.stop() // It has no end to be read to.
		}
	}
	for _, subject := range w.Stored {
		l.storers[subject].planHandover()
	}
	l.audiences = w.Audiences
	l.bus.SetRacks(w.Racks)
	l.publishAudiences()
	l.cycleFeeders = w.CycleFeeders
	l.rewired.Broadcast()
	if l.sup.started {
		l.startFetchers()
	}
}

func (l *lane) startFetchers() {
	s := l.sup
	for _, f := range l.fetchers {
		if f.stopReading != nil || f.stopped || f.handovers > 0 {
			continue
		}
		var reading, acking context.Context
		reading, f.stopReading = context.WithCancel(s.life)
		acking, f.stopAcking = context.WithCancel(s.life)
		s.goroutines.Go(func() { f.reader.Acknowledge(acking) })
		s.goroutines.Go(func() {
			f.reader.Read(reading, func() (int, error) { return f.awaitRoom(reading) }, f.deliver)
			s.Lock()
			defer s.Unlock()
			f.close()
		})
	}
}

// stop reads no more. What is left on the wire stays stored.
func (f *fetcher) stop() {
	if f.stopped = true; f.stopReading != nil {
		f.stopReading()
	} else {
		f.close()
	}
}

func (f *fetcher) awaitRoom(ctx context.Context) (int, error) {
	s, in := f.sup, &f.gear.inbox
	s.Lock()
	defer s.Unlock()
	// Half an inbox at a time, or a busy gear would be fed by one request for each message.
	err := s.await(ctx, f.room, func() bool { return in.room() > in.capacity/2 && !f.gear.stopped })
	return in.room(), err
}

// deliver waits for no room: the messages were asked for when there was some.
func (f *fetcher) deliver(deliveries []*bus.Delivery) {
	s, now := f.sup, time.Now()
	s.Lock()
	defer s.Unlock()
	if s.halted {
		return
	}
	s.lane.moves++
	f.held += len(deliveries)
	f.finished, f.emptied = false, false
	for _, delivery := range deliveries {
		origin := &fetched{Delivery: delivery, fetcher: f}
		origin.receipt = receipt{origin: origin, blankLine: delivery.BlankLine, again: delivery.Again}
		f.put(f.To.Port, &delivery.Message, &origin.receipt, now)
	}
}

// watch keeps the backlogs fresh, frees the space of what is settled, and finds the wires that have ended.
func (l *lane) watch() {
	s := l.sup
	s.Lock()
	defer s.Unlock()
	for next := time.Now(); !s.halted; {
		candidates, moves := l.mayHaveEnded(), l.moves
		fetchers := slices.Clone(l.fetchers)
		s.Unlock()
		empty := map[*fetcher]bool{}
		for _, f := range candidates {
			empty[f] = f.reader.IsEmpty(s.life)
		}
		if !time.Now().Before(next) {
			// Whatever stands in the way of these shows on the wires themselves.
			for _, f := range fetchers {
				_ = f.reader.Refresh(s.life)
			}
			_ = l.bus.Tidy(s.life)
			next = time.Now().Add(lanePeriod)
		}
		s.Lock()
		if err := l.bus.Refused(); err != nil {
			s.halt(err)
		}
		l.end(candidates, empty, moves)
		l.dropUnused()
		l.reviewCycles()
		if len(l.fetchers)+len(l.storers) == 0 && !s.halted {
			l.rewired.Wait()
		} else if len(candidates) > 0 {
			s.pause(endPeriod)
		} else {
			s.pause(patrolPeriod)
		}
	}
}

func (l *lane) warnOfStranded() {
	s, inState := l.sup, l.bus
	cure := "put the wires back to read them, unless you have renamed their reader: it gets them too, and they would come twice"
	if !inState.IsEmbedded() {
		inState, cure = bus.Embedded(s.store, s.options.StreamSize, s.options.Log), "run without --nats to read them"
	}
	if stranded := inState.Stranded(s.life); stranded != "" {
		s.options.Log.Warn().Msgf("messages in the state directory wait on wires that this run does not read: %s\nhint: %s", stranded, cure)
	}
}

// reviewCycles holds back the gears that feed a cycle while it fills the stream, for the cycle itself cannot wait.
func (l *lane) reviewCycles() {
	if len(l.cycleFeeders)+len(l.heldBack) == 0 {
		return
	}
	for _, g := range l.sup.gears {
		if slices.ContainsFunc(l.cycleFeeders[g.name], l.bus.Crowds) {
			l.heldBack[g] = true
		} else if l.heldBack[g] {
			delete(l.heldBack, g)
			g.wake.Broadcast()
		}
	}
}

// mayHaveEnded returns the open wires that nothing more will be put on.
func (l *lane) mayHaveEnded() (wires []*fetcher) {
	atRest := l.isAtRest()
	for _, f := range l.fetchers {
		if f.Local && !f.finished && !f.stopped && f.held+f.handovers == 0 && (atRest || l.isCutOff(f)) {
			wires = append(wires, f)
		}
	}
	return wires
}

func (l *lane) isCutOff(f *fetcher) bool {
	storer := l.storers[f.Subject]
	// A gear that a reload has removed keeps its routes until it is empty.
	fed := len(storer.outlet.feeders) > 0 && !storer.from.finished
	return f.excluded || (!fed && storer.outlet.isIdle())
}

// isAtRest reports whether only the local guaranteed wires could still bring
// anything. In a cycle no gear finishes before the wire into it, so this ends one.
func (l *lane) isAtRest() bool {
	s := l.sup
	if s.unsettled > 0 || s.chores > 0 || (s.stdin != nil && !s.stdin.finished) {
		return false
	}
	for _, f := range l.fetchers {
		if !f.Local && !f.finished {
			return false
		}
	}
	return !slices.ContainsFunc(s.gears, func(g *gear) bool { return g.sourceOpen })
}

func (l *lane) end(candidates []*fetcher, empty map[*fetcher]bool, moves uint64) {
	allEmpty := !slices.ContainsFunc(candidates, func(f *fetcher) bool { return !empty[f] })
	atRest := allEmpty && moves == l.moves && l.isAtRest()
	for _, f := range candidates {
		if empty[f] && f.held+f.handovers == 0 && (atRest || f.excluded || (l.isCutOff(f) && l.storers[f.Subject].lastMove <= moves)) {
			f.emptied = true
			f.close()
		}
	}
	l.fetchers = slices.DeleteFunc(l.fetchers, func(f *fetcher) bool {
		if !f.leaving || !f.finished || f.held > 0 {
			return false
		}
		if f.stop(); f.stopAcking != nil {
			f.stopAcking()
		}
		f.makeWay()
		if f.remove(); f.emptied && !l.sup.halted {
			l.forget(f)
		}
		l.sup.overall.Broadcast()
		return true
	})
}

// dropUnused lets go of the storers and gears that reloads have removed, once nothing more can pass through them.
func (l *lane) dropUnused() {
	maps.DeleteFunc(l.heldBack, func(g *gear, _ bool) bool { return g.leaving && g.finished })
	for subject, st := range l.storers {
		if len(st.outlet.feeders) > 0 || !st.outlet.isIdle() || slices.ContainsFunc(l.fetchers, func(f *fetcher) bool { return f.Subject == subject }) {
			continue
		}
		l.sup.removeOutlet(st.outlet)
		delete(l.storers, subject)
		if l.bus.IsEmbedded() {
			l.dropped[subject] = true
		}
	}
}

// troubleOf says why a gear's guaranteed wires do not work, if they do not.
func (l *lane) troubleOf(g *gear) string {
	uses, trouble := false, ""
	for _, storer := range l.storers {
		if storer.from == g {
			uses, trouble = true, cmp.Or(trouble, storer.trouble)
		}
	}
	for _, f := range l.fetchers {
		if _, err := f.reader.State(); f.gear == g && !f.stopped {
			if uses = true; err != nil {
				trouble = cmp.Or(trouble, "cannot read "+f.Subject+": "+oneLine(err))
			}
		}
	}
	if err := l.bus.Disconnected(); err != nil && uses {
		return err.Error()
	}
	return trouble
}

// oneLine is an error and its hint as a status shows them.
func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// WireStatus is the state of a guaranteed wire that ends on this rack.
type WireStatus struct {
	From    string `json:"from"`
	To      string `json:"to"`
	Rack    string `json:"rack,omitempty"`
	Subject string `json:"subject"`
	// Backlog counts its messages that are stored and not yet settled.
	Backlog uint64 `json:"backlog"`
}

func (l *lane) status() (wires []WireStatus) {
	for _, f := range l.fetchers {
		backlog, _ := f.reader.State()
		wires = append(wires, WireStatus{From: f.From.String(), To: f.To.String(), Rack: l.sup.options.Rack, Subject: f.Subject, Backlog: backlog})
	}
	slices.SortFunc(wires, func(a, b WireStatus) int { return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.To, b.To)) })
	return wires
}
