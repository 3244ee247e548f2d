// Package lane runs a supervisor's guaranteed wires: it stores what leaves a port
// on the bus, fetches it for the gear at the other end, finds the wires that have
// ended, and changes them under traffic. Methods need the host's lock, unless they say otherwise.
package lane

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/plan"
)

const (
	// refreshPeriod is how often backlogs are asked for, and settled messages removed.
	refreshPeriod = 500 * time.Millisecond
	// endPeriod is how often we look whether a wire that could have ended has, and watchPeriod whether any could.
	endPeriod, watchPeriod = 10 * time.Millisecond, 50 * time.Millisecond
	// claimPatience is how long a start or a reload waits to hear whether an outside server refuses the scenario.
	claimPatience = 5 * time.Second
)

// Config is what a lane needs of its run.
type Config struct {
	// Scenario is the name that the run began with.
	Scenario string
	// ReadsStdin reports whether standard input may bring more.
	ReadsStdin func() bool
}

// Gear is one end of a guaranteed wire.
type Gear struct {
	*flow.Gear
	// SendsData is set if its JSON objects go on the bus as data.
	SendsData bool
	Log       zerolog.Logger
}

// Lane is the guaranteed wires of one run.
type Lane struct {
	host    *host.Host
	bus     *bus.Bus
	config  Config
	started bool
	// storers are by subject.
	storers map[string]*storer
	// dropped are the subjects in the embedded store whose storers have gone. Settled messages may linger on them.
	dropped  map[string]bool
	fetchers []*fetcher
	// moves changes whenever a message enters or leaves the bus here.
	moves uint64
	// rewired wakes a lane that had no wires.
	rewired *host.Signal
	// cycleFeeders has the subjects of the cycles that each gear feeds from outside.
	cycleFeeders map[*flow.Gear][]string
	// audiences are those of the scenario as it is now. forgetting counts the wires that are being cleared away.
	audiences  map[string]bus.Audience
	forgetting int
}

// New returns a lane with no wires, which owns b. It needs no lock.
func New(h *host.Host, b *bus.Bus, config Config) *Lane {
	return &Lane{host: h, bus: b, config: config, storers: map[string]*storer{}, dropped: map[string]bool{}, rewired: h.NewSignal()}
}

// Claim finds out before any input is taken whether an outside server refuses the
// scenario. If the server does not answer now, the run halts later. The lock must not be held.
func (l *Lane) Claim(w plan.Wiring) error {
	ctx, cancel := context.WithTimeout(l.host.Life(), claimPatience)
	defer cancel()
	l.bus.SetRacks(w.Racks)
	l.bus.SetAudiences(w.Audiences)
	l.bus.Claim(ctx)
	return l.bus.Refused()
}

// Start sets the wires going.
func (l *Lane) Start() {
	l.started = true
	for _, st := range l.storers {
		st.outlet.Start()
	}
	l.startFetchers()
	l.host.Go(l.watch)
}

// Drain reads no more. What is on the wires stays stored.
func (l *Lane) Drain() {
	for _, f := range l.fetchers {
		f.stop()
	}
}

// MayHoldMessages reports whether any wire that ends here is not known to have been read to its end.
func (l *Lane) MayHoldMessages() bool {
	return slices.ContainsFunc(l.fetchers, func(f *fetcher) bool { return !f.emptied })
}

// Close frees the space of the last settled messages, if that is quick. The lock must not be held.
func (l *Lane) Close() {
	if l.started {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		l.bus.TidyAtLast(ctx)
	}
	l.bus.Close()
}

// watch keeps the backlogs fresh, frees the space of what is settled, and finds the wires that have ended.
func (l *Lane) watch() {
	h := l.host
	h.Lock()
	defer h.Unlock()
	for refreshAt := time.Now(); !h.Halted(); {
		candidates, moves, fetchers := l.mayHaveEnded(), l.moves, slices.Clone(l.fetchers)
		empty, dry := map[*fetcher]bool{}, l.mayBeDry(time.Now())
		h.Unlocked(func() {
			dry = l.refreshed(dry)
			for _, f := range candidates {
				empty[f] = f.reader.IsEmpty(h.Life())
			}
			if !time.Now().Before(refreshAt) {
				l.refresh(fetchers)
				refreshAt = time.Now().Add(refreshPeriod)
			}
		})
		if err := l.bus.Refused(); err != nil {
			h.Halt(err)
		}
		l.markDry(dry, moves)
		l.closeEnded(candidates, empty, moves)
		l.removeLeft()
		l.removeUnusedStorers()
		l.reviewCycles()
		l.reviewInlets()
		switch {
		case len(l.fetchers)+len(l.storers) == 0 && !h.Halted():
			l.rewired.Wait()
		case len(candidates) > 0:
			h.Pause(endPeriod)
		default:
			h.Pause(watchPeriod)
		}
	}
}

// refresh drops its errors: whatever stands in its way shows on the wires themselves.
func (l *Lane) refresh(fetchers []*fetcher) {
	for _, f := range fetchers {
		_ = f.reader.Refresh(l.host.Life())
	}
	_ = l.bus.Tidy(l.host.Life())
}

// reviewCycles holds back the gears that feed a cycle while it fills the stream, for the cycle itself cannot wait.
func (l *Lane) reviewCycles() {
	for g, subjects := range l.cycleFeeders {
		reason := ""
		if slices.ContainsFunc(subjects, l.bus.Crowds) {
			reason = "a cycle of wires that fills the stream"
		}
		g.HoldBack(reason)
	}
}

// Bus returns the bus that the lane is on. It needs no lock.
func (l *Lane) Bus() *bus.Bus { return l.bus }
