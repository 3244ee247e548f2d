// Package flow makes every decision about messages: where each waits, what a
// worker is given, how much it may emit, what is retried, who is to blame for a
// death, and when a source is acknowledged.
//
// It has no lock, clock or I/O. Its caller reports events, one at a time and with
// the time of each. It answers with frames to send and batches to write, which the
// caller fetches when a wake function says that there may be some.
//
// docs/architecture.md has the glossary.
package flow

import (
	"errors"
	"slices"
	"time"
)

// ErrStopped refuses the messages that were unsettled when a run stopped, and any that come later.
var ErrStopped = errors.New("the supervisor has stopped")

// Config is what holds for a whole Net.
type Config struct {
	// MaxMessage is the largest body.
	MaxMessage int
	// StoresLetters is set if someone empties Letters. Otherwise a failed message is refused at its source.
	StoresLetters bool
	// CallerSeesFailures is set where one caller feeds one gear, and is told of each failure.
	CallerSeesFailures bool
	// Wake is called when the run may be over, or a gear has finished.
	Wake func()
}

// Failures counts what went wrong in a run.
type Failures struct {
	All int
	// Unstored are those that no dead letter, source or caller has kept.
	Unstored int
}

// Net is the gears of one run, the wires between them, and all messages on their way.
type Net struct {
	Letters Letters

	config  Config
	gears   []*Gear
	outlets []*Outlet
	// flushers are the workers that take flushes.
	flushers  []*Worker
	unsettled int
	lettered  int
	failures  Failures
	draining  bool
	// rejects is set once any gear has had OnError Reject.
	rejects bool
	// remembering counts the receipts that have had memos.
	remembering uint64
	tickedAt    time.Time
}

// NewNet returns a Net with no gears.
func NewNet(config Config) *Net {
	n := &Net{config: config}
	n.Letters = Letters{net: n, Wake: func() {}}
	return n
}

// Unsettled counts the open receipts.
func (n *Net) Unsettled() int { return n.unsettled }

// Failures returns the counts so far.
func (n *Net) Failures() Failures { return n.failures }

// Lettered counts those of the failures that became dead letters.
func (n *Net) Lettered() int { return n.lettered }

// CountLost records failures that leave no message to store: input that was passed over, or wrong answers.
func (n *Net) CountLost(count int) {
	n.failures.All += count
	n.failures.Unstored += count
}

// Drain stops the gears' own sources for good. Inlets are closed by their owners.
func (n *Net) Drain() {
	n.draining = true
	for _, g := range n.gears {
		g.beginDrain()
	}
}

// Draining reports whether Drain has been called.
func (n *Net) Draining() bool { return n.draining }

// IsOver reports whether every gear has finished and every message is settled.
func (n *Net) IsOver() bool {
	return n.unsettled == 0 && !slices.ContainsFunc(n.gears, func(g *Gear) bool { return !g.finished })
}

// GearsAreReading reports whether any gear may still emit of its own accord.
func (n *Net) GearsAreReading() bool {
	return slices.ContainsFunc(n.gears, func(g *Gear) bool { return g.sourceOpen })
}

// longestTick is the longest gap between two ticks that is not taken for a suspension of the whole process.
const longestTick = time.Second

// Tick lets time pass. Call it about twenty times a second.
func (n *Net) Tick(now time.Time) {
	elapsed := now.Sub(n.tickedAt)
	// After a suspension, the workers' answers may be sitting unread.
	suspended := elapsed > longestTick
	if suspended {
		elapsed = 0
	}
	n.tickedAt = now
	for _, out := range n.outlets {
		out.tick(elapsed)
	}
	for _, g := range n.gears {
		for _, w := range g.workers {
			if suspended || w.waitsForDownstream() || w.rests(now) || w.waitsForBatch(now) {
				w.progressAt = now
			}
			w.idle.unrest = max(0, w.idle.unrest-1)
		}
		g.tickRetry(now)
		g.tickHealth(now, elapsed)
		g.turnAway()
	}
	n.offerFlushes()
}
