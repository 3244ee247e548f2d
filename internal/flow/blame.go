package flow

import (
	"fmt"
	"slices"
)

// Death is the end of a worker that one of its messages may have caused.
type Death struct {
	// Kind is KindCrashed, KindHung, KindMemory or KindSurplus.
	Kind          Kind
	Summary, Exit string
	Stderr        []string
}

// Blame is what a death has shown.
type Blame int

// The outcomes of a death.
const (
	// Nobody: no message is suspected.
	Nobody Blame = iota
	// Narrowing: the next worker gets suspects, or its death will make some.
	Narrowing
	// Convicted: a message has used up its attempts, and has failed.
	Convicted
)

// Each try of a suspect in a gear that batches or windows takes a period, and cuts
// the batch. So there a message is replayed with the rest after this many deaths.
const deathsBeforeHalving = 2

// suspicion is what deaths have shown of a delivery.
type suspicion struct {
	// group, if not 0, makes it a suspect: it is delivered with no more than this many, all suspects.
	group int
	// diedAlone: a worker has died that was given it alone, as a suspect.
	diedAlone        bool
	deaths, attempts int
}

// clear is for a delivery that a worker has answered, and so survived.
func (s *suspicion) clear() { s.group, s.diedAlone, s.deaths = 0, false, 0 }

func (d *delivery) isSuspect() bool { return d.history != nil && d.history.group > 0 }

// blame makes suspects of what a dead worker held, and charges an attempt where there is no doubt.
func (w *Worker) blame(held []*delivery, death *Death) Blame {
	g, group := w.gear, w.groupOfSuspects(held)
	for _, d := range held {
		d.history.group, d.history.diedAlone = group, w.held.probing && len(held) == 1
		d.history.deaths++
	}
	firstAndOnly := len(held) == 1 && !w.held.answered
	if !firstAndOnly {
		return Narrowing
	}
	d := held[0]
	d.history.attempts++
	if d.history.attempts < g.policy.Attempts {
		return Narrowing
	}
	reason := fmt.Sprintf("%s on each of %d attempts: %s", whatItDid[death.Kind], d.history.attempts, death.Summary)
	if !d.Receipt.BlankLine {
		g.health.convictedInARow++
	}
	g.convict(d, &Failure{Gear: g.name, Kind: death.Kind, Reason: reason, Exit: death.Exit, Stderr: death.Stderr})
	g.acquitTheRest()
	return Convicted
}

// groupOfSuspects returns how many of held go to the next worker together, or 0 if they are no suspects yet.
// One at a time finds a culprit with the fewest deaths; halves do with the fewest waits for a batch.
func (w *Worker) groupOfSuspects(held []*delivery) int {
	diesAgain := func(d *delivery) bool { return d.history.deaths >= deathsBeforeHalving }
	switch {
	case !w.Holds():
		return 1
	case w.held.probing || slices.ContainsFunc(held, diesAgain):
		return (len(held) + 1) / 2
	}
	return 0
}

// acquitTheRest goes back to full frames once a culprit is found. The next in
// line stays a suspect, as poison often comes in runs.
func (g *Gear) acquitTheRest() {
	for i, d := range g.backlog.replay {
		if i == 0 {
			d.history.group = min(d.history.group, 1)
		} else if !d.history.diedAlone {
			d.history.group = 0
		}
	}
}

// mayProbe reports whether w can be given a suspect. A likely culprit waits for a worker
// that has had nothing else: it could kill the others by turns, and never be charged.
func (w *Worker) mayProbe(suspect *delivery) bool {
	return w.held.count == 0 && (!suspect.history.diedAlone || w.held.isFresh() || !w.gear.expectsFreshWorker())
}

func (g *Gear) expectsFreshWorker() bool {
	return len(g.workers) < g.policy.Replicas || slices.ContainsFunc(g.workers, func(w *Worker) bool { return w.held.isFresh() })
}

var whatItDid = map[Kind]string{
	KindCrashed: "the worker crashed",
	KindSurplus: "the replies did not line up",
	KindHung:    "the worker hung",
	KindMemory:  "the worker ran out of memory",
}
