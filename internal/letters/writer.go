// Package letters carries dead letters between a run and their store: it writes
// the messages that fail, and replays them.
package letters

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/pace"
)

// lastPatience bounds a write that has to go on as the run ends.
const lastPatience = time.Minute

// Writer stores a run's failed messages.
type Writer struct {
	host    *host.Host
	store   *deadletter.Store
	log     zerolog.Logger
	stored  func(failure *flow.Failure, letter *deadletter.Letter)
	arrived *host.Signal
	// batch is the oldest of the Net's letters. They keep their ids until they are stored.
	batch    []deadletter.Letter
	failures []*flow.Failure
}

// NewWriter returns a writer that tells stored of each letter, with the lock held.
func NewWriter(h *host.Host, store *deadletter.Store, log zerolog.Logger, stored func(*flow.Failure, *deadletter.Letter)) *Writer {
	w := &Writer{host: h, store: store, log: log, stored: stored, arrived: h.NewSignal()}
	h.Net.Letters.Wake = w.arrived.Wake
	return w
}

// Run writes until the run halts. While the store fails, it holds traffic back. The lock must not be held.
func (w *Writer) Run() {
	h := w.host
	h.Lock()
	defer h.Unlock()
	for failures, trouble := 0, ""; !h.Halted(); {
		if !w.hasBatch() {
			w.arrived.Wait()
			continue
		}
		err := w.write(h.Life())
		if err == nil || h.Halted() {
			failures, trouble = 0, ""
			continue
		}
		if trouble != hint.OneLine(err) {
			hint.Log(w.log.Error(), fmt.Errorf("cannot store dead letters; holding traffic until that is mended: %w", err))
		}
		failures++
		trouble = hint.OneLine(err)
		h.Net.Letters.CannotStore(trouble)
		h.Pause(pace.Delay(failures))
	}
}

// Flush tries once to store the letters that a halt has left. Run must have returned. The caller holds the lock.
func (w *Writer) Flush() error {
	ctx, cancel := context.WithTimeout(context.Background(), lastPatience)
	defer cancel()
	for w.hasBatch() {
		if err := w.write(ctx); err != nil {
			w.batch, w.failures = nil, nil
			return err
		}
	}
	return nil
}

func (w *Writer) hasBatch() bool {
	if w.batch != nil {
		return true
	}
	now := time.Now()
	for _, failed := range w.host.Net.Letters.Oldest() {
		w.batch, w.failures = append(w.batch, letterOf(&failed, now)), append(w.failures, failed.Failure)
	}
	return w.batch != nil
}

func (w *Writer) write(ctx context.Context) (err error) {
	w.host.Unlocked(func() { err = w.store.Put(ctx, w.batch) })
	if err != nil {
		return err
	}
	for i := range w.batch {
		w.stored(w.failures[i], &w.batch[i])
	}
	w.host.Net.Letters.Stored(len(w.batch))
	w.batch, w.failures = nil, nil
	return nil
}

func letterOf(failed *flow.Letter, now time.Time) deadletter.Letter {
	f := failed.Failure
	letter := FromMessage(&failed.Message)
	letter.ID, letter.Failures, letter.Time = deadletter.NewID(), 1, now
	letter.Gear, letter.Port, letter.Unwired, letter.Progress = f.Gear, failed.Port, failed.Output, failed.GoneOn
	letter.Kind, letter.At, letter.Reason, letter.Exit, letter.Stderr = string(f.Kind), f.At, f.Reason, f.Exit, f.Stderr
	if !failed.Output {
		letter.Note = failed.Note()
	}
	if old, replayed := failed.Receipt.Source.(*replayed); replayed {
		old.failedAgain(failed, &letter)
	} else if identity := failed.Identity(); identity != "" {
		// If its source sends it again, as after a crash, the same failure updates this letter.
		letter.ID, letter.Failures = deadletter.IDFor(fmt.Sprintf("%s %q %q %t", identity, f.Gear, failed.Port, failed.Output)), 0
	}
	return letter
}
