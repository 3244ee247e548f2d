package flow

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

const (
	// failingStreak is how many failed messages in a row make a gear unhealthy.
	failingStreak = 100
	// poisonStreak is the same for messages that kill its workers. The cause may well be an outage.
	poisonStreak = 3
	// A busy gear is held up for a moment all the time. It is waiting only after this long.
	waitingAfter = 250 * time.Millisecond
)

// Refusal is what an output said when it would not take a message.
type Refusal struct {
	Time time.Time `json:"time"`
	// At is the path of the step, where the gear names one.
	At string `json:"at,omitempty"`
	// Reason may quote a payload. Keep it out of logs.
	Reason string `json:"reason"`
}

// health is what a gear's messages show of it, over all of its workers.
type health struct {
	// stalledFor is how long it has had work and made no progress, less the time that has an excuse.
	stalledFor time.Duration
	// progressed is set from any progress until the next tick.
	progressed bool
	// hold is that of its latest worker.
	hold    time.Duration
	movedAt time.Time
	refusal Refusal

	failedInARow, convictedInARow int
	// doubted counts the messages that may have got the wrong replies.
	doubted int
}

// wait is a worker's last word on what holds it up.
type wait struct {
	on        string
	onPurpose bool
	// until is when that word is too old to count.
	until time.Time
}

// Alive restarts the worker's hang timer, and notes what it waits on.
func (w *Worker) Alive(alive *proto.Alive, now time.Time) {
	w.progressAt = now
	w.wait = wait{on: string(alive.WaitingOn), onPurpose: alive.OnPurpose, until: now.Add(w.gear.policy.Timeout + w.Hold())}
	if alive.Refusal != "" {
		w.gear.health.refusal = Refusal{Time: now, Reason: string(alive.Refusal)}
	}
}

// answered notes a result. It is progress if any of its answers is final.
func (w *Worker) answered(final bool) {
	w.gear.health.progressed, w.wait = w.gear.health.progressed || final, wait{}
}

// Count adds the messages that the worker has read and written by itself.
func (w *Worker) Count(in, out uint64) {
	w.gear.counts.In += in
	w.gear.counts.Out += out
	if out > 0 {
		w.madeProgressAlone()
	}
}

// madeProgressAlone is for an output that answers no delivery. Where there are deliveries, only their answers count.
func (w *Worker) madeProgressAlone() {
	if w.gear.backlog.open == 0 {
		w.gear.health.progressed, w.wait = true, wait{}
	}
}

// Doubt records that the answers to count messages, which have gone on, may be wrong.
func (g *Gear) Doubt(count int) {
	g.health.doubted += count
	g.net.CountLost(count)
}

// Lost records input of the gear's own that was passed over.
func (g *Gear) Lost() { g.net.CountLost(1) }

func (g *Gear) tickHealth(now time.Time, elapsed time.Duration) {
	h, hasWork := &g.health, g.backlog.open+g.queue.Len() > 0
	for _, w := range g.workers {
		if now.After(w.wait.until) {
			w.wait = wait{}
		}
		hasWork = hasWork || w.wait.on != ""
	}
	switch {
	case h.progressed || !hasWork || g.stopped:
		h.stalledFor, h.progressed = 0, false
	case !g.hasExcuse(now):
		h.stalledFor += elapsed
	}
}

// hasExcuse reports whether the gear is starting, or waits on purpose or for something that answers for itself.
func (g *Gear) hasExcuse(now time.Time) bool {
	waits := func(w *Worker) bool {
		onPurpose := w.wait.onPurpose || (g.retry.open == 0 && (w.rests(now) || (g.backlog.open+g.queue.Len() == 0 && w.waitsForBatch(now))))
		return onPurpose || (w.held.count > 0 && w.waitsForDownstream())
	}
	return g.waitsForStart() || g.BlockedOn() != "" || slices.ContainsFunc(g.workers, waits)
}

// waitsForStart reports whether a worker is starting, and no other could do the next piece of work.
func (g *Gear) waitsForStart() bool {
	replay := g.backlog.replay
	needsFresh := len(replay) > 0 && replay[0].history.diedAlone
	isStarting := func(w *Worker) bool { return w.stage == Waiting }
	couldWork := func(w *Worker) bool { return w.held.count > 0 || (w.stage == Serving && !needsFresh) }
	return slices.ContainsFunc(g.workers, isStarting) && !slices.ContainsFunc(g.workers, couldWork)
}

// WaitingOn names what holds the gear up, if anything has for more than a moment.
func (g *Gear) WaitingOn(now time.Time) (what string) {
	if g.retry.open > 0 {
		return "a retry of " + cmp.Or(g.retry.at, "a refused message")
	}
	if now.Sub(g.health.movedAt) > waitingAfter {
		what = g.BlockedOn()
	}
	for _, w := range g.workers {
		what = cmp.Or(what, w.wait.on)
	}
	return what
}

// OutputTrouble says what is wrong with messages that have left the gear. It can outlast the gear's work.
func (g *Gear) OutputTrouble() string {
	if g.letters.count > 0 && g.net.Letters.trouble != "" {
		return "waiting on " + g.net.Letters.holdsBack(g)
	}
	if g.health.doubted > 0 {
		return fmt.Sprintf("surplus output: up to %d messages got the wrong replies; the log names them", g.health.doubted)
	}
	for _, out := range g.net.outlets {
		if out.writingFor > g.policy.Timeout && slices.Contains(out.feeders, &g.feeder) {
			return fmt.Sprintf("no progress for %s: waiting on %s", out.writingFor.Round(time.Second), out.name)
		}
	}
	return ""
}

// Trouble says why the gear is not getting its messages through, if it is not.
func (g *Gear) Trouble(now time.Time) string {
	switch h := &g.health; {
	case g.IsPoisoned():
		return fmt.Sprintf("its last %d messages each killed its worker; something that it needs may be down", h.convictedInARow)
	case h.stalledFor > g.policy.Timeout+h.hold && !h.progressed:
		text := fmt.Sprintf("no progress for %s", h.stalledFor.Round(time.Second))
		if what := g.WaitingOn(now); what != "" {
			text += ": waiting on " + what
		}
		return text
	case h.failedInARow >= failingStreak:
		return fmt.Sprintf("its last %d messages all failed", h.failedInARow)
	}
	return ""
}

// IsPoisoned reports whether several messages in a row have killed the gear's workers.
func (g *Gear) IsPoisoned() bool { return g.health.convictedInARow >= poisonStreak }

// FailedInARow counts the messages that have failed since the last one that did not.
func (g *Gear) FailedInARow() int { return g.health.failedInARow }

// LastRefusal returns what an output of the gear said last, if any has refused a message.
func (g *Gear) LastRefusal() (Refusal, bool) {
	return g.health.refusal, !g.health.refusal.Time.IsZero()
}
