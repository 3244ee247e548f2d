package supervisor

import (
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/proto"
)

// minInbox keeps a few messages in front of even the slowest gear.
const minInbox = 8

// gear is one gear of a running scenario. All of it is guarded by the ledger's lock.
type gear struct {
	sup  *Supervisor
	name string
	plan *plan.Gear
	log  zerolog.Logger
	// noisyLog is for what can happen to every message, and drops what would be a flood.
	noisyLog zerolog.Logger
	// wake is signalled whenever one of the gear's goroutines may have something to do.
	wake *sync.Cond

	inbox inbox
	feeder
	backlog
	ports []outputPort
	taps  []*tap
	// vet, if set, may fail an answer that the gear took for good.
	vet func(*task) *Failure

	slots   []*slot
	workers []*worker
	// sourceOpen is set until the gear is known to have nothing more to emit of its own accord.
	sourceOpen bool
	// kept is what its workers have asked to pass on to the next.
	kept  map[string][]byte
	saved savedValue
	// These count the unsettled and the refused emits of all its workers, dead ones too.
	emitting, refusedEmits int
	// stopped is by command. gone is for good: it died, and restart is never.
	stopped, gone bool
	// unfit is set if it is gone because it can never work.
	unfit bool
	// A reload sets swapping while it replaces the gear's workers, and leaving once it has removed the gear.
	swapping, leaving bool
	// everReady and everWorked are set once any worker has been ready, or has answered or emitted.
	everReady, everWorked bool
	// hinted is set once the log has said that none ever has.
	hinted bool

	posted       postedLetters
	counts       Counts
	meters       meters
	failedInARow int
	// doubted counts the messages that may have got the wrong replies since it was last restarted or changed.
	doubted   int
	refusedBy string
	movedAt   time.Time
	startTime time.Duration
	deaths    []Death

	inRate, outRate rateMeter
}

func (s *Supervisor) newGear(p *plan.Gear) *gear {
	g := &gear{sup: s, name: p.Name, plan: p, wake: sync.NewCond(&s.ledger), sourceOpen: true}
	g.log = s.options.Log.With().Str("gear", g.name).Logger()
	g.noisyLog = g.log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Second})
	g.inbox = inbox{name: "gear " + g.name, capacity: minInbox, arrived: g.wake}
	g.room, g.meters = g.wake, newMeters(g.name)
	g.kept = map[string][]byte{}
	return g
}

// undeliverable dead-letters an output that cannot go on from its port.
func (g *gear) undeliverable(port string, p parcel, kind Kind, reason string) {
	if p.receipt.blankLine {
		return
	}
	g.counts.Failed++
	p.port = port
	g.deadLetter(p, &Failure{Gear: g.name, Kind: kind, Reason: reason, output: true})
}

// doubt records that the answers to n messages, which have gone on, may be wrong.
func (g *gear) doubt(n int) {
	g.doubted += n
	g.sup.failed += n
}

func unwiredReason(gear, port string) string {
	return fmt.Sprintf("output port %q has no wire\nhint: add a wire from %s.%s", port, gear, port)
}

// tightest returns the inbox with the least room that the gear's outputs lead to, or nil.
func (g *gear) tightest() *inbox {
	var tightest *inbox
	for to := range g.routes {
		if tightest == nil || to.inbox.room() < tightest.room() {
			tightest = to.inbox
		}
	}
	return tightest
}

// blockedOn names what keeps the gear from taking on more work, if anything does.
func (g *gear) blockedOn() string {
	if g.posted.count > 0 {
		if reason := g.sup.letters.holdsBack(g); reason != "" {
			return reason
		}
	}
	if in := g.tightest(); in != nil && in.room() == 0 {
		return in.name
	}
	if lane := g.sup.lane; lane != nil && lane.heldBack[g] {
		return "a cycle of wires that fills the stream"
	}
	return ""
}

// overflows reports whether the gear's workers must not even be read for now.
func (g *gear) overflows() bool {
	for to := range g.routes {
		if to.inbox.overflows() {
			return true
		}
	}
	return g.posted.bytes > overflowBytes
}

// emitRoom is how many more emits w may be granted.
func (g *gear) emitRoom(w *worker) int {
	if g.retrying > 0 || g.blockedOn() != "" {
		return 0
	}
	// A source may be about to emit to itself. Any other worker has to emit before its inbox can shrink.
	if w.emitsToSelf || (w.nextEmit == 0 && w.ready.Source) {
		return g.inbox.room()
	}
	if in := g.tightest(); in != nil {
		return in.room()
	}
	return pace.MaxWindow
}

// windows is how many messages the gear's workers may hold together.
func (g *gear) windows() int {
	total := 0
	for _, w := range g.workers {
		total += w.window.Size()
	}
	return total
}

// fitInbox keeps the queue in step with the gear's speed, so that a slow gear has little to drain.
func (g *gear) fitInbox() {
	capacity := min(max(minInbox, 2*g.windows()), 2*pace.MaxWindow)
	grew := capacity > g.inbox.capacity
	if g.inbox.capacity = capacity; grew {
		g.inbox.shrunk()
	}
}

// isDraining reports whether the gear's source is to stop for good.
func (g *gear) isDraining() bool { return g.sup.draining || g.leaving }

// exhausted reports whether the gear has no work and can expect none.
func (g *gear) exhausted() bool {
	return g.held == 0 && !g.sourceOpen && g.inbox.exhausted()
}

// review acts on a change that may have given the gear work, or ended it.
func (g *gear) review() {
	g.wake.Broadcast()
	finished := g.exhausted() && !g.hasProcess()
	if finished == g.finished {
		return
	}
	g.finished = finished
	for to := range g.routes {
		if to.gear != nil {
			to.gear.review()
		}
	}
	g.sup.overall.Broadcast()
}

func (g *gear) wakeAfter(delay time.Duration) {
	time.AfterFunc(delay, func() {
		g.sup.Lock()
		defer g.sup.Unlock()
		g.wake.Broadcast()
	})
}

func (g *gear) logFailure(failure *Failure, p parcel) *zerolog.Event {
	event := g.noisyLog.Warn().Str("kind", string(failure.Kind)).Stringer(proto.MetaID, p.ID)
	if failure.At != "" {
		event = event.Str("at", failure.At)
	}
	return event
}
