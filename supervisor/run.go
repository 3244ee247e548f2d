package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/replica"
)

// writePatience is how long a halted run waits for a write that is under way. It cannot interrupt every one.
const writePatience = 250 * time.Millisecond

// Run starts the gears, and returns when their processes are gone: because
// every source has finished and all is settled, because a Drain has ended, or
// because of Stop. The end of ctx is a Stop.
func (s *Supervisor) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.Stop)()
	h := s.host
	h.Lock()
	if s.started() {
		h.Unlock()
		return errors.New("a supervisor runs only once")
	}
	s.startedAt = time.Now()
	if !h.Halted() {
		s.start()
	}
	_ = h.Changed.Await(context.Background(), func() bool { return h.Net.IsOver() && !h.HasChores() }) // A halt is an end too.
	s.drained = !h.Halted() && h.Net.IsOver()
	h.Halt(nil)
	h.Unlock()
	return s.end()
}

func (s *Supervisor) started() bool { return !s.startedAt.IsZero() }

func (s *Supervisor) start() {
	if err := s.resume(); err != nil {
		s.host.Halt(err)
		return
	}
	s.startExporters()
	for _, g := range s.gears {
		g.addReplicas(g.plan, replica.Active)
	}
	for _, out := range s.outlets {
		out.Start()
	}
	if s.stdin != nil {
		s.stdin.Start()
	}
	if s.stores != nil {
		s.stores.start(s.host, s.options.Log)
	}
	if s.lane != nil {
		s.lane.Start()
	}
	s.host.Go(s.tick)
	s.host.Go(s.limitMemory)
}

// heed acts on what the end of a worker means for the run.
func (s *Supervisor) heed(consequence replica.Consequence, err error) {
	switch consequence {
	case replica.GoOn:
	case replica.Spoil:
		s.host.Spoil(err)
	case replica.Drain:
		s.drain(err)
	case replica.Stop:
		if !s.storesInput() {
			s.host.Halt(err)
		}
		s.needsMending = true
		s.drain(err)
	}
}

// storesInput reports whether what is unsettled at a halt is kept for the next run.
func (s *Supervisor) storesInput() bool { return s.mode == ofScenario && s.stores != nil }

// Drain stops the sources and returns at once. Run returns when all that they had
// handed over is settled, or with an error after Options.DrainTimeout. For a job
// that had not read all its files, it returns ErrInterrupted.
func (s *Supervisor) Drain() { s.host.Locked(func() { s.drain(nil) }) }

// drain begins a drain. If a fault is the reason, Run will return it.
func (s *Supervisor) drain(reason error) {
	h := s.host
	if h.Halted() {
		return
	}
	h.Spoil(reason)
	if h.Net.Draining() {
		return
	}
	s.checkpoints.Draining(s.flowGears())
	h.Net.Drain()
	if s.stdin != nil {
		s.stdin.Stop()
	}
	if s.lane != nil {
		s.lane.Drain()
	}
	if s.mode == ofPipe && h.Net.Unsettled() > 0 && s.gears[0].neverWorks() {
		h.Halt(&stopError{why: "the command never worked"})
	}
	h.Changed.Wake()
	deadline := time.AfterFunc(s.options.DrainTimeout, func() {
		s.stop(&stopError{why: fmt.Sprintf("the drain took more than %s", s.options.DrainTimeout), cure: "send it again, and give drains longer with --drain-timeout"})
	})
	context.AfterFunc(h.Life(), func() { deadline.Stop() })
}

// Stop kills the workers and returns at once. Unsettled messages are never acknowledged, so a
// source that can redeliver them will. With a state directory, the others are stored for the next run.
func (s *Supervisor) Stop() { s.stop(&stopError{why: "stopped"}) }

func (s *Supervisor) stop(why *stopError) { s.host.Locked(func() { s.host.Halt(why) }) }

// stopError is ErrStopped in words of its own.
type stopError struct {
	why string
	// cure is for a pipe, which loses what is unsettled.
	cure      string
	unsettled int
}

func (e *stopError) Error() string {
	return fmt.Sprintf("%s, with %s unsettled", e.why, english.Plural(e.unsettled, "message", ""))
}

func (*stopError) Unwrap() error { return ErrStopped }

// settleAffairs accounts for every message of a run that has halted, and returns its outcome.
func (s *Supervisor) settleAffairs() error {
	h := s.host
	h.WaitForGoroutines()
	h.Lock()
	defer h.Unlock()
	h.CloseOutlets(writePatience)
	var unstored error
	if s.stores != nil {
		unstored = s.stores.writer.Flush()
	}
	err := h.Err()
	if stopped, ok := errors.AsType[*stopError](err); ok {
		err = &stopError{why: stopped.why, unsettled: h.Net.Unsettled()}
		if s.mode == ofPipe && h.Net.Unsettled() > 0 {
			err = hint.Wrap(fmt.Errorf("%w; a pipe stores nothing, so that input is lost", err), cmp.Or(stopped.cure, "send it again"))
		}
	} else if lost := h.Net.Unsettled(); err != nil && lost > 0 && s.mode == ofPipe {
		err = fmt.Errorf("stopped with %s unsettled: %w", english.Plural(lost, "message", ""), err)
	}
	if !s.checkpoints.HasBegun() {
		h.Net.Abandon()
		return errors.Join(err, unstored)
	}
	return errors.Join(s.leaveToNextRun(err), unstored)
}
