package flow_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/internal/flow"
)

const (
	tickPeriod = 50 * time.Millisecond
	// longestStall is longer than any fault, start, batch and search for poison together.
	longestStall = 10 * time.Minute
	// mostRounds catches a world that keeps moving and never ends.
	mostRounds = 500_000
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// A world is everything round a Net: the supervisor, the workers and the outside.
//
// As a real supervisor does, it asks the Net for work only after a wake, or after it has just been given some.
type world struct {
	t      *rapid.T
	script script
	random *rand.Rand

	now, tickedAt time.Time
	rounds        int
	// movedAt is when a message last got further.
	movedAt time.Time
	bodies  int

	*run
}

// A run is the part of a world that a halt replaces.
type run struct {
	net *flow.Net
	// gears are in the order in which they were added, and wires only lead to later ones.
	gears   []*gear
	outlets []*outlet
	inlets  []*inlet
	store   letterStore
	ledger  ledger
	// awake is set by the Net's own wake, and over once that has shown the run to be so.
	awake, over bool
}

// A turn lets one part of the world act, and reports whether it had anything to do.
type turn func() bool

func newWorld(t *rapid.T, s script) *world {
	w := &world{t: t, script: s, random: rand.New(rand.NewPCG(s.Seed, 0)), now: epoch, tickedAt: epoch, movedAt: epoch}
	w.startRun(maps.Collect(slices.All(s.Gears)))
	return w
}

// play runs the script's events. From whatever state those leave, the run must then come to its end.
func (w *world) play() {
	for _, e := range w.script.Events {
		latest := w.now.Add(timeout)
		for left := e.After; left > 0 && !w.over && w.now.Before(latest); {
			if w.round() {
				left--
			}
		}
		if w.over {
			break
		}
		w.apply(e)
		w.check()
	}
	for !w.over {
		if !w.net.Draining() && slices.ContainsFunc(w.gears, func(g *gear) bool { return g.program.Source.Repeats }) {
			w.net.Drain()
		}
		w.round()
	}
	w.checkAllIsSettled()
}

// round gives turns in a random order, lets time pass, and reports whether anyone acted.
func (w *world) round() (acted bool) {
	turns := w.turns()
	w.random.Shuffle(len(turns), func(i, j int) { turns[i], turns[j] = turns[j], turns[i] })
	skipped := w.random.IntN(len(turns))
	for i, act := range turns {
		if acted && i >= len(turns)-skipped {
			break
		}
		if act() {
			acted = true
			w.check()
		}
	}
	for _, g := range w.gears {
		g.checkCheckpoint()
	}
	if !acted && w.now.Equal(w.tickedAt) {
		w.checkNoWakeWasLost()
	}
	w.passTime(acted)
	w.rounds++
	if w.now.Sub(w.movedAt) > longestStall || w.rounds > mostRounds {
		w.failf("the run does not end: no message has moved for %s, in round %d", w.now.Sub(w.movedAt), w.rounds)
	}
	return acted
}

func (w *world) turns() []turn {
	turns := append(make([]turn, 0, 32), w.watchForTheEnd, w.store.turn)
	for _, in := range w.inlets {
		turns = append(turns, in.turn)
	}
	for _, out := range w.outlets {
		turns = append(turns, out.turn)
	}
	for _, g := range w.gears {
		turns = append(turns, g.supervise)
		for _, k := range g.workers {
			turns = append(turns, k.write, k.read, k.process.turn)
		}
	}
	return turns
}

func (w *world) passTime(busy bool) {
	due := w.tickedAt.Add(tickPeriod)
	w.now = w.now.Add(w.script.Round)
	if busy && w.now.Before(due) {
		return
	}
	w.now = due
	w.tick(tickPeriod)
}

// tick ticks the Net. counted is how much of the time since the last tick the supervisor was running.
func (w *world) tick(counted time.Duration) {
	for _, g := range w.gears {
		g.timeStall(counted)
	}
	for _, out := range w.outlets {
		if out.writing != nil {
			out.writingFor += counted
		}
	}
	w.tickedAt = w.now
	w.ledger.inTick = true
	w.net.Tick(w.now)
	w.bookTurnedAway()
	w.ledger.inTick = false
	w.check()
	for _, g := range w.gears {
		g.checkHealth()
	}
}

func (w *world) watchForTheEnd() bool {
	if !w.awake {
		return false
	}
	w.awake = false
	for _, g := range slices.Clone(w.gears) {
		if g.flow.Leaving() && g.flow.Finished() {
			g.remove()
		}
	}
	w.over = w.net.IsOver()
	return true
}

// check holds after every call to the Net.
func (w *world) check() {
	w.checkLedger()
	w.checkBounds()
}

// checkNoWakeWasLost is for when all are asleep. A later wake for some other cause would hide a lost one.
func (w *world) checkNoWakeWasLost() {
	lost := func(what string, isDue bool) {
		if isDue {
			w.failf("no wake for %s", what)
		}
	}
	lost("the end of the run", !w.over && w.net.IsOver())
	lost("the dead-letter store", !w.store.awake && len(w.ledger.letters) > 0)
	for _, in := range w.inlets {
		lost("an inlet with room", !in.awake && !in.flow.Closed() && in.flow.WantsBatch())
	}
	for _, out := range w.outlets {
		lost("an outlet", !out.awake && out.flow.Len() > 0)
	}
	for _, g := range w.gears {
		lost("a gear that has finished leaving", g.flow.Leaving() && g.flow.Finished())
		lost("a gear that needs a worker", !g.awake && g.lacksWorker())
		for _, k := range g.workers {
			lost("a worker that may be read again", !k.mayRead && !g.flow.Overflows())
			if frames := k.flow.NextFrames(nil, w.now); len(frames) > 0 {
				w.failf("no wake for a %s frame to %s", frames[0].Kind(), k.name)
			}
			k.checkIsUpToDate()
		}
	}
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) logf(format string, args ...any) {
	w.t.Logf("%v "+format, append([]any{w.now.Sub(epoch)}, args...)...)
}

func (w *world) failf(format string, args ...any) {
	var state strings.Builder
	for _, g := range w.gears {
		fmt.Fprintf(&state, "\n%s: %d queued, %d begun, %d to replay, waiting on %q, finished %t",
			g.name, g.flow.Queue().Len(), len(g.deliveries), len(g.flow.Replays()), g.flow.WaitingOn(w.now), g.flow.Finished())
		for _, k := range g.workers {
			fmt.Fprintf(&state, "\n  %s: stage %d, credit %d, self credit %d, %+v", k.name, k.flow.Stage(), k.told.Credit, k.told.SelfCredit, k.flow.Load())
		}
	}
	w.t.Fatalf("at %v: %s%s", w.now.Sub(epoch), fmt.Sprintf(format, args...), state.String())
}
