package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// cause is why a worker ended.
type cause struct {
	sort sort
	kind flow.Kind
	text string
}

type sort int

const (
	// fault: it went wrong, perhaps because of a message.
	fault sort = iota
	// planned: nothing was wrong with it.
	planned
	// unfit: it cannot work, whatever it is given, so no message is to blame.
	unfit
	// hopeless: nor can any later worker, though this one may have said that it was ready.
	hopeless
)

// Consequence is what the end of a worker means for the whole run.
type Consequence int

// The consequences. All but the first come with an error, which is to be the run's outcome.
const (
	GoOn Consequence = iota
	// Spoil: the run goes on.
	Spoil
	// Drain: the gear has given up, and fails what it gets.
	Drain
	// Stop: the gear cannot work and its messages are sound, so the run ends and keeps them.
	Stop
)

// Broke kills a worker whose frames have stopped with err.
func (l *Life) Broke(err error) { l.kill(l.breach(err)) }

func (l *Life) breach(err error) *cause {
	switch p := l.plan(); {
	case errors.Is(err, command.ErrReplace):
		return &cause{sort: planned}
	case errors.Is(err, command.ErrSurplus):
		return &cause{kind: flow.KindSurplus, text: err.Error()}
	case errors.Is(err, command.ErrHung):
		return &cause{kind: flow.KindHung, text: fmt.Sprintf("%v (%s)", err, p.Supervise.Timeout)}
	case errors.As(err, new(command.Unworkable)):
		return &cause{sort: hopeless, text: err.Error()}
	case errors.As(err, new(link.Unfit)):
		return &cause{sort: unfit, text: err.Error()}
	case l.hello == nil && p.Kind.MustSayHello:
		err = fmt.Errorf("%s does not speak Gearbox's frames: %w", p.Command.Name, err)
		return &cause{sort: unfit, text: hint.Wrap(err, "a plain command needs type exec; `gearbox conform` tests a worker").Error()}
	}
	return &cause{kind: flow.KindCrashed, text: err.Error()}
}

// FailedToLaunch is End for a worker that never had a process.
func (l *Life) FailedToLaunch(err error, now time.Time) (Consequence, error) {
	l.record(&cause{sort: unfit, text: err.Error()})
	return l.End(link.Death{}, now)
}

// End settles the affairs of a worker whose frames have all been read: who is
// to blame, what is replayed, and when the next one starts. Its replica is then empty.
func (l *Life) End(death link.Death, now time.Time) (Consequence, error) {
	s, r, load := l.set(), l.replica, l.Load()
	defer s.config.Wake()
	defer s.forgetRemoved()
	l.state, r.life = Exited, nil
	s.EverWorked = s.EverWorked || load.HasAnswered || load.Emitted > 0

	why := l.causeOf(death, now)
	atTheEnd := l.failureAtTheEnd(death, why)
	if why.sort == planned {
		l.traffic.Leave(nil)
		if atTheEnd != nil {
			return Spoil, atTheEnd
		}
		return GoOn, nil
	}

	record := Death{Time: now, Held: load.Held, Cause: why.text, Stderr: death.Stderr, Stacks: death.Stacks}
	if l.process != nil {
		record.PID, record.Exit = l.process.PID(), death.Exit.String()
	}
	s.Deaths = append(s.Deaths[max(0, len(s.Deaths)-keptDeaths+1):], record)
	life := pace.Life{Length: l.Age(now), Progress: l.hasProgressed(now)}
	readsStdin := l.plan().Traits.Stdin == engine.StdinRaw && l.traffic.Reading()
	var suspected *flow.Death
	if why.sort == fault && death.Read {
		suspected = &flow.Death{Kind: why.kind, Summary: record.Summary(), Exit: record.Exit, Stderr: death.Stderr}
	}
	l.traffic.Died()
	blame := l.traffic.Leave(suspected)
	life.Suspected, life.Convicted = blame != flow.Nobody, blame == flow.Convicted

	if r.role != Active {
		r.role, r.Failure = Removed, InFull(record)
		return GoOn, nil
	}
	if consequence, err := l.endsTheGear(why, record, readsStdin); err != nil {
		return consequence, err
	}
	l.planRestart(why, record, life)
	if atTheEnd != nil {
		return Spoil, atTheEnd
	}
	return GoOn, nil
}

// causeOf says why the worker ended. The clean exit of a source is its end.
func (l *Life) causeOf(death link.Death, now time.Time) *cause {
	g, kind, held := l.set().gear, l.plan().Kind, l.Load().Held
	why, clean := l.cause, death.Exit.Clean()
	switch {
	case why != nil:
	case clean && l.traffic.Reading() && held == 0:
		l.endSource(now)
		why = &cause{kind: flow.KindCrashed}
		if g.InputExhausted() {
			why.sort = planned
		}
	case l.traffic.Stage() == flow.Finishing && (clean || (!l.traffic.Holds() && !l.traffic.AwaitsSettles())), l.traffic.SourceEnded() && kind.ExitFollowsEnd:
		why = &cause{sort: planned}
	case clean && l.hello == nil && kind.MustSayHello:
		why = l.breach(errors.New("it ended without a hello"))
	default:
		why = &cause{kind: flow.KindCrashed}
	}
	if err := l.cannotWork(death); err != nil {
		return &cause{sort: hopeless, text: err.Error()}
	}
	return why
}

// cannotWork returns the error for a death which shows that the gear's program will never do its job.
func (l *Life) cannotWork(death link.Death) error {
	s, name := l.set(), l.plan().Command.Name
	if s.EverWorked || (l.cause != nil && l.cause.kind != flow.KindSurplus) {
		return nil
	}
	owed := l.Load().Held+s.gear.Waiting() > 0
	if l.plan().Kind.IsCommand && owed && l.traffic.Stage() != flow.Finishing && death.Exit.Clean() {
		return command.NeverReads(name, death)
	}
	return command.CannotRun(name, death)
}

// failureAtTheEnd returns an error if the worker had answered all that there was, and then
// failed of its own accord. It may have been flushing, or checking what it had done.
func (l *Life) failureAtTheEnd(death link.Death, why *cause) error {
	s := l.set()
	if l.cause != nil || why.sort == hopeless || l.traffic.Stage() == flow.Waiting {
		return nil
	}
	if !l.ready.Source && s.gear.Exhausted() && death.Exit.IsOwnFailure() {
		return fmt.Errorf("gear %q failed at the end of its input: %s", s.gear.Name(), InFull(Death{Exit: death.Exit.String(), Stderr: death.Stderr}))
	}
	if why.sort == planned && !death.Exit.Clean() && !l.traffic.WasDrained() {
		s.config.Log.Warn().Stringer("exit", death.Exit).Msg("the worker failed as it was finishing")
	}
	return nil
}

// endsTheGear returns an error if no worker is to follow this one.
func (l *Life) endsTheGear(why *cause, death Death, readsStdin bool) (Consequence, error) {
	s, g := l.set(), l.set().gear
	problem := fmt.Errorf("gear %q: %s", g.Name(), death.Summary())
	switch {
	case why.sort == hopeless, why.sort == unfit && (!s.EverReady || s.config.Piped):
	case why.kind == flow.KindSurplus && s.config.Piped && !s.EverWorked && g.FailedInARow() >= pace.ConvictionStreak:
		problem = fmt.Errorf("the first %d messages have all failed, so the rest of the input was not processed: %w", g.FailedInARow(), problem)
	case readsStdin:
		problem = hint.Wrap(fmt.Errorf("%w; what it had read of stdin is gone", problem), "only the lines scanner can go on after a crash")
	case l.plan().Supervise.Restart == scenario.RestartNever:
		s.config.Log.Error().Str("exit", death.Summary()).Msg("worker died and restart is never; draining")
		g.GiveUp("the gear had died, and its restart is never")
		s.Retire(death.Time)
		return Drain, problem
	default:
		return GoOn, nil
	}
	g.CannotWork("the gear cannot work: " + death.Summary())
	s.Retire(death.Time)
	return Stop, problem
}

func (l *Life) planRestart(why *cause, death Death, life pace.Life) {
	s, r := l.set(), l.replica
	delay := r.restarts.After(life)
	r.startAt = death.Time.Add(delay)
	level := s.config.NoisyLog.Warn
	if why.sort == unfit {
		level = s.config.Log.Error
	}
	level().Int("pid", death.PID).Int("replaying", death.Held).Stringer("restart_in", delay.Round(time.Millisecond)).
		Msg("worker died: " + death.Summary())
	if delay > 0 && why.sort == fault && !l.plan().Kind.BuiltIn && !s.EverWorked && !s.NeverWorks {
		s.NeverWorks = true
		hint.Log(s.config.Log.Error(), hint.New("the worker keeps dying before it has done anything, and will be started again for ever",
			"its stderr above says why; try the command by itself"))
	}
}
