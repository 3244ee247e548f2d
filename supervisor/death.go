package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// keptDeaths is how many of a gear's deaths status remembers.
const keptDeaths = 5

// cause is why the supervisor ended a worker.
type cause struct {
	kind Kind
	text string
	// planned: nothing was wrong with it.
	planned bool
	// unfit: it cannot work, whatever it is given, so no message is to blame.
	unfit bool
	// hopeless: nor can any later worker, though this one may have said that it was ready.
	hopeless bool
}

// kill ends the worker at once. The first cause stands.
func (w *worker) kill(why *cause) {
	if w.cause != nil {
		return
	}
	w.cause = why
	w.gear.wake.Broadcast()
	if why.kind == KindHung && w.hello != nil && w.hello.Stacks {
		go w.link.Quit()
	} else {
		w.link.Kill()
	}
}

// died settles a dead worker's affairs: who is to blame, what is replayed, and when the next one starts.
func (w *worker) died(death link.Death) {
	g, now := w.gear, time.Now()
	w.dead = true
	var unanswered []*task
	for t := range w.tasks.Iter() {
		if t != nil {
			t.troubled()
			unanswered = append(unanswered, t)
		}
	}
	w.tasks.Clear()
	g.everWorked = g.everWorked || w.answered || w.nextEmit > 0

	why := w.cause
	if why == nil {
		why = &cause{kind: KindCrashed, planned: (w.sentFinish && (death.Exit.Clean() || !w.holds())) || (w.ended && w.plan.Kind.ExitFollowsEnd)}
	}
	if w.cause == nil && death.Exit.Clean() && w.ready != nil && w.reading() && len(unanswered) == 0 {
		w.ended = true
		why.planned = g.inbox.exhausted()
		g.sourceEnded(w)
	}
	if err := w.cannotWork(death, len(unanswered)); err != nil {
		why = &cause{unfit: true, hopeless: true, text: err.Error()}
	} else if w.failedAtTheEnd(death) {
		g.sup.spoil(fmt.Errorf("gear %q failed at the end of its input: %s", g.name, Death{Exit: death.Exit.String(), Stderr: death.Stderr}.withStderr()))
	} else if why.planned && w.cause == nil && !death.Exit.Clean() && !g.sup.halted && !w.sentDrain {
		g.log.Warn().Stringer("exit", death.Exit).Msg("the worker failed as it was finishing")
	}
	if why.planned || g.sup.halted {
		g.requeue(unanswered)
		return
	}

	if w.cause == nil && w.hello == nil && death.Exit.Clean() && w.plan.Kind.MustSayHello {
		why = w.breach(errors.New("it ended without a hello"))
	}

	record := Death{Time: now, Held: len(unanswered), Cause: why.text, Stderr: death.Stderr, Stacks: death.Stacks}
	if w.link != nil {
		record.PID, record.Exit = w.link.PID(), death.Exit.String()
	}
	g.deaths = append(g.deaths[max(0, len(g.deaths)-keptDeaths+1):], record)
	life := pace.Life{
		Length: now.Sub(w.startedAt),
		// A source that prints a line and dies, over and over, is making none. One that can resume is.
		Progress: w.answered || (w.nextEmit > 0 && (w.resumable || now.Sub(w.startedAt) > time.Second)),
		Clean:    w.cause == nil && death.Exit.Clean(),
	}
	if !why.unfit && !w.holds() && death.Read {
		unanswered, life.Probing, life.Convicted = w.blame(unanswered, why.kind, record)
	}
	g.requeue(unanswered)
	w.replace(why, record, life)
	g.releaseAnswered()
}

// cannotWork returns the error for a death which shows that the gear's program will never do its job.
func (w *worker) cannotWork(death link.Death, unanswered int) error {
	g, name := w.gear, w.plan.Command.Name
	if g.everWorked || (w.cause != nil && w.cause.kind != KindSurplus) {
		return nil
	}
	owed := unanswered+len(g.replay)+g.inbox.parcels.Len() > 0
	if w.plan.Kind.IsCommand && owed && !w.sentFinish && death.Exit.Clean() {
		return command.NeverReads(name, death)
	}
	return command.CannotRun(name, death)
}

// failedAtTheEnd reports whether the worker had answered all that there was, and then
// failed of its own accord. It may have been flushing, or checking what it had done.
func (w *worker) failedAtTheEnd(death link.Death) bool {
	return w.cause == nil && w.ready != nil && !w.ready.Source && !w.slot.standby && w.gear.exhausted() && death.Exit.IsOwnFailure()
}

// replace decides what follows an unplanned death.
func (w *worker) replace(why *cause, death Death, life pace.Life) {
	g, sup := w.gear, w.gear.sup
	problem := fmt.Errorf("gear %q: %s", g.name, death.Summary())
	switch {
	case w.slot.standby || w.slot.removed:
		w.slot.removed, w.slot.failure = true, death.withStderr()
	case why.hopeless && !sup.piped && sup.holdsOnlyCopies():
		g.gone, g.unfit, g.sourceOpen = true, true, false
		sup.drain(problem)
	case why.unfit && (!g.everReady || why.hopeless || sup.piped):
		sup.halt(problem)
	case why.kind == KindSurplus && sup.piped && !g.everWorked && g.failedInARow >= pace.ConvictionStreak:
		sup.halt(fmt.Errorf("the first %d messages have all failed, so the rest of the input was not processed: %w", g.failedInARow, problem))
	case w.plan.Traits.Stdin == engine.StdinRaw && g.sourceOpen && w.ready != nil:
		sup.halt(fmt.Errorf("%w; what it had read of stdin is gone\nhint: only the lines scanner can go on after a crash", problem))
	case w.plan.Supervise.Restart == scenario.RestartNever:
		g.log.Error().Str("exit", death.Summary()).Msg("worker died and restart is never; draining")
		g.gone, g.sourceOpen = true, false
		sup.drain(problem)
	default:
		delay := w.slot.restarts.After(life)
		w.slot.startAt = death.Time.Add(delay)
		g.wakeAfter(delay)
		level := g.noisyLog.Warn
		if why.unfit {
			level = g.log.Error
		}
		level().Int("pid", death.PID).Int("replaying", w.count).Stringer("restart_in", delay.Round(time.Millisecond)).
			Msg("worker died: " + death.Summary())
		if delay > 0 && !w.plan.Kind.BuiltIn && !g.everWorked && !why.unfit && !g.hinted {
			g.hinted = true
			g.log.Error().Msg("the worker keeps dying before it has done anything, and will be started again for ever\n" +
				"hint: its stderr above says why; try the command by itself")
		}
	}
}

// holdsOnlyCopies reports whether a halt could lose messages: those of stdin, or of a source that keeps no place to read on from.
func (s *Supervisor) holdsOnlyCopies() bool {
	return s.stdin != nil || slices.ContainsFunc(s.gears, func(g *gear) bool { return g.emitting > 0 && len(g.kept) == 0 })
}

// sourceEnded acts on a worker's word that it has read all there is.
func (g *gear) sourceEnded(w *worker) {
	switch {
	case w.sentDrain && !g.isDraining():
		// It was stopped, not used up: the next worker goes on from here.
	case w.plan.Supervise.Restart == scenario.RestartAlways && !g.isDraining():
		clear(g.kept)
		delay := w.slot.restarts.After(pace.Life{Length: time.Since(w.startedAt), Clean: true})
		w.slot.startAt = time.Now().Add(delay)
		g.wakeAfter(delay)
		w.retire()
	default:
		g.sourceOpen = false
	}
	g.review()
}

// turnAway fails all that waits for a gear that is gone, so that a drain can end.
func (g *gear) turnAway() {
	if g.hasProcess() {
		for _, w := range g.workers {
			w.retire()
		}
		return
	}
	failure := &Failure{Gear: g.name, Kind: KindGearGone, Reason: "the gear had died, and its restart is never"}
	if g.unfit {
		failure.Reason = "the gear cannot work: " + g.deaths[len(g.deaths)-1].Summary()
	} else if g.leaving {
		failure.Reason = "a reload removed the gear, and it had not dealt with the message by the drain timeout"
	}
	for _, t := range g.replay {
		t.troubled().verdict = failure
		g.complete(t, proto.Answer{})
		g.releaseAnswered()
	}
	g.replay = nil
	g.inbox.capacity = 2 * pace.MaxWindow // It is emptied only once in each patrol.
	for g.inbox.parcels.Len() > 0 && !g.overflows() {
		p := g.inbox.take()
		g.fail(p, failure)
		g.sup.release(p.receipt)
	}
	g.inbox.shrunk()
	g.review()
}
