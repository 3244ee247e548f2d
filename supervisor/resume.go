package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/gearbox-project/gearbox/internal/checkpoint"
	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/letters"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/stdio"
)

// ErrInterrupted is returned, wrapped, by a job that was stopped before its end. A job is a run whose sources
// are all files. The error says where it stands, and the next run with the same StateDir goes on from there.
var ErrInterrupted = checkpoint.ErrInterrupted

// openCheckpoints decides whether the run resumes, and says so. Only a scenario's run keeps anything for the next.
func (s *Supervisor) openCheckpoints(p *plan.Plan) (err error) {
	options := checkpoint.Options{StateKey: s.options.StateKey, FromStart: s.options.FromStart, ReplayOnly: s.options.ReplayOnly, Stdout: s.options.Stdout}
	if s.storesInput() {
		options.StateDir = s.stores.dir.Path()
	}
	s.checkpoints, err = checkpoint.Open(p, options)
	if err == nil && s.options.ReplayOnly {
		err = s.stores.checkQueued(s.host.Life())
	}
	if err == nil && s.checkpoints.Notice() != nil {
		hint.Log(s.options.Log.Warn(), s.checkpoints.Notice())
	}
	return err
}

func (s *Supervisor) flowGears() []*flow.Gear {
	gears := make([]*flow.Gear, len(s.gears))
	for i, g := range s.gears {
		gears[i] = g.flow
	}
	return gears
}

// resume must come before any worker or source starts.
func (s *Supervisor) resume() error {
	if err := s.checkpoints.Begin(s.host.Net, s.flowGears(), s.deadLetterLeftovers); err != nil {
		return err
	}
	if s.options.ReplayOnly {
		for _, g := range s.gears {
			g.flow.CloseSource()
		}
	}
	if s.storesInput() {
		s.host.Go(s.storeCheckpoints)
	}
	return nil
}

func (s *Supervisor) storeCheckpoints() {
	h := s.host
	h.Lock()
	defer h.Unlock()
	var trouble error
	for {
		h.Pause(checkpoint.Period)
		if h.Halted() {
			return
		}
		snapshot, before := s.checkpoints.Snapshot(s.flowGears()), trouble
		h.Unlocked(func() { trouble = s.checkpoints.Store(snapshot) })
		if trouble != nil && before == nil {
			hint.Log(s.options.Log.Warn(), fmt.Errorf("cannot store checkpoints, so a kill would repeat more: %w", trouble))
		}
	}
}

// deadLetterLeftovers keeps the lock while it writes: no worker runs yet, or any more.
func (s *Supervisor) deadLetterLeftovers(strays []checkpoint.Stray, reason string) error {
	batch, now := make([]deadletter.Letter, len(strays)), time.Now()
	inFull := reason
	if fault := s.host.Err(); fault != nil {
		inFull += ": " + hint.OneLine(fault)
	}
	for i, stray := range strays {
		letter := letters.FromMessage(&stray.Message)
		letter.ID, letter.Failures, letter.Time = deadletter.NewID(), 1, now
		letter.Gear, letter.Port, letter.Unwired, letter.Kind, letter.Reason = stray.Gear, stray.Port, stray.Output, string(KindGearGone), inFull
		letter.Note = stray.Note
		batch[i] = letter
	}
	if err := s.stores.letters.Put(context.Background(), batch); err != nil {
		return err
	}
	hint.Log(s.options.Log.Warn(), hint.New("dead-lettered "+english.Plural(len(batch), "message", "")+": "+reason, "see gearbox dlq list"))
	return nil
}

// leaveToNextRun empties the net of a run that has halted with err, and returns the run's outcome.
func (s *Supervisor) leaveToNextRun(err error) error {
	net := s.host.Net
	stdoutClosed := errors.Is(err, stdio.ErrOutputClosed)
	how := checkpoint.Ending{
		Drained: s.drained, NeedsMending: s.needsMending, Unwanted: stdoutClosed && s.printsOnly(),
		Backlog: s.lane != nil && (!s.drained || net.Draining()) && s.lane.MayHoldMessages(),
	}
	if errors.Is(err, ErrStopped) || stdoutClosed {
		how.Halt = err
	}
	if s.storesInput() && s.checkpoints.IsJob() {
		how.Letters = s.stores.countLetters()
	}
	left := s.checkpoints.End(s.flowGears(), how)
	var said error
	if left.Interrupted != nil {
		said = left.Interrupted
	} else if left.Stored > 0 {
		said = hint.New("stored "+english.Plural(left.Stored, "message", "")+" for the next run", "run it again to deliver them, or add --from-start to discard them")
	}
	switch {
	case how.Unwanted:
		err = nil
	case said == nil && err == nil:
		err = s.failures(left)
	case said == nil:
	case err == nil, left.Interrupted != nil && how.Halt != nil:
		err = said
	case how.Halt != nil:
		err = fmt.Errorf("%w; %w", err, said)
	default:
		hint.Log(s.options.Log.Warn(), said) // A fault is the outcome.
	}
	if left.Trouble != nil {
		return errors.Join(err, fmt.Errorf("cannot store the run's state: %w", left.Trouble))
	}
	return err
}

// printsOnly reports whether stdout is the only place that the run writes to.
func (s *Supervisor) printsOnly() bool {
	return s.mode != ofScenario || !slices.ContainsFunc(s.gears, func(g *gear) bool { return g.plan.Traits.OwnOutput })
}

// failures is the outcome of a run that nothing else has spoilt.
func (s *Supervisor) failures(left checkpoint.Outcome) error {
	net := s.host.Net
	failed := net.Failures().All + left.Strays + left.FailedEarlier - left.Mended
	if net.Draining() && !left.Finished {
		failed = net.Failures().Unstored // A service is not at fault for what it has stored in its long life.
	}
	switch {
	case failed == 0:
		return nil
	case left.FailedEarlier > 0 && left.Mended == 0:
		return fmt.Errorf("%w: %d, counting %d in earlier runs of the job", ErrMessagesFailed, failed, left.FailedEarlier)
	}
	return fmt.Errorf("%w: %d", ErrMessagesFailed, failed)
}
