package supervisor

import (
	"fmt"

	"github.com/gearbox-project/gearbox/proto"
)

// blame marks what a dead worker held as suspect, and charges an attempt where
// there is no doubt. It returns the tasks that are left to replay.
func (w *worker) blame(held []*task, kind Kind, death Death) (left []*task, probing, convicted bool) {
	for _, t := range held {
		t.trouble.suspect, t.trouble.diedAlone = true, t == w.probe
	}
	firstAndOnly := len(held) == 1 && !w.answered
	if !firstAndOnly {
		return held, w.probe != nil, false
	}
	g, t := w.gear, held[0]
	if t.trouble.attempts++; t.trouble.attempts < w.plan.Supervise.Attempts {
		return held, true, false
	}
	t.trouble.verdict = &Failure{Gear: g.name, Kind: kind, Exit: death.Exit, Stderr: death.Stderr,
		Reason: fmt.Sprintf("%s on each of %d attempts: %s", whatItDid[kind], t.trouble.attempts, death.Summary())}
	g.complete(t, proto.Answer{})
	g.acquitTheRest()
	return nil, true, true
}

// acquitTheRest goes back to batches once a culprit is found. The next in
// line stays a suspect, as poison often comes in runs.
func (g *gear) acquitTheRest() {
	for i, t := range g.replay {
		if i > 0 && !t.trouble.diedAlone {
			t.trouble.suspect = false
		}
	}
}

var whatItDid = map[Kind]string{
	KindCrashed: "the worker crashed",
	KindSurplus: "the replies did not line up",
	KindHung:    "the worker hung",
	KindMemory:  "the worker ran out of memory",
}
