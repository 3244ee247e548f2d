package letters

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/host"
)

const (
	// recordPeriod is how long a settled letter may stay in the store, and so what a killed supervisor replays twice.
	recordPeriod = 200 * time.Millisecond
	// blockedPeriod is how often a letter for an output port looks whether there is room behind it.
	blockedPeriod = 5 * time.Millisecond
)

var errReplayCut = errors.New("the gear is draining; the remaining letters are queued for the next run")

// replay is one request to replay letters. It is guarded by the host's lock.
type replay struct {
	*Replayer
	changed *host.Signal
	inlets  map[*flow.Gear]*flow.Inlet
	open    int
	// done, kept and advanced are the letters whose outcome is still to be stored.
	done, kept []string
	advanced   []deadletter.Letter
	counts     Replayed
}

// replayed is the source of one message from the store.
type replayed struct {
	replay   *replay
	id, gear string
	failures int
	output   bool
	// rewritten is set if it failed in the same gear again, which updates the letter.
	rewritten bool
	// advanced is that letter with its new progress, to be stored once the parts that went on are settled.
	advanced *deadletter.Letter

	receipt flow.Receipt
	stored  flow.Stored
}

// failedAgain makes letter replace the old one, if it is the same payload. Nothing else
// may: the old letter is the only source of the parts that are still on their way.
func (old *replayed) failedAgain(failed *flow.Letter, letter *deadletter.Letter) {
	if old.rewritten || old.gear != letter.Gear || old.output != letter.Unwired {
		return
	}
	letter.ID, letter.Failures, old.rewritten = old.id, old.failures+1, true
	if len(letter.Progress) > 0 {
		old.advanced = new(*letter)
	}
	letter.Progress = failed.Progress()
}

// Settled implements flow.Source.
func (old *replayed) Settled(r *flow.Receipt) {
	rp := old.replay
	switch {
	case errors.Is(r.Refusal(), flow.ErrStopped): // It is still marked as queued, for the next run.
	case old.rewritten:
		rp.counts.FailedAgain++
		if old.advanced != nil && r.Refusal() == nil {
			rp.advanced = append(rp.advanced, *old.advanced)
		}
	case r.Refusal() != nil:
		rp.counts.FailedAgain++
		rp.kept = append(rp.kept, old.id)
	default:
		rp.counts.Settled++
		rp.done = append(rp.done, old.id)
	}
	rp.open--
	rp.changed.Wake()
}

func (r *Replayer) replay(ctx context.Context, ids []string, perSecond float64) (Replayed, error) {
	if len(ids) == 0 {
		return Replayed{}, nil // As a filter, no ids would mean all.
	}
	rp := &replay{Replayer: r, changed: r.host.NewSignal(), inlets: map[*flow.Gear]*flow.Inlet{}}
	limiter := rate.NewLimiter(rate.Inf, 1)
	if perSecond > 0 {
		limiter.SetLimit(rate.Limit(perSecond))
	}
	over, recorded := make(chan struct{}), make(chan error)
	go func() { recorded <- rp.recordUntil(over) }()
	err := r.store.List(ctx, deadletter.Filter{IDs: ids}, true, func(letter deadletter.Letter) error {
		if due, err := r.awaitTurn(ctx, limiter, letter.ID); !due {
			return err
		}
		return rp.send(ctx, &letter)
	})
	r.host.Lock()
	for _, inlet := range rp.inlets {
		inlet.SetPatience(flow.MayWait) // The replay ends only when its letters are settled.
		inlet.Remove()
	}
	err = errors.Join(err, rp.changed.Await(context.Background(), func() bool { return rp.open == 0 }))
	counts := rp.counts
	r.host.Unlock()
	close(over)
	return counts, errors.Join(err, <-recorded)
}

// awaitTurn waits until the rate lets a letter go, and reports whether it is still to be sent.
// Letters are read ahead, so it may have been purged since.
func (r *Replayer) awaitTurn(ctx context.Context, limiter *rate.Limiter, id string) (due bool, err error) {
	if stored, err := r.store.Has(ctx, id); !stored {
		return false, err
	}
	if err := limiter.Wait(ctx); err != nil {
		return false, err
	}
	return r.store.Has(ctx, id)
}

func (rp *replay) send(ctx context.Context, letter *deadletter.Letter) error {
	rp.host.Lock()
	defer rp.host.Unlock()
	g := rp.gear(letter.Gear)
	if g == nil {
		rp.counts.Skipped++
		rp.kept = append(rp.kept, letter.ID)
		return nil
	}
	if rp.inlets[g] == nil {
		rp.inlets[g] = g.NewInlet(rp.changed.Wake)
	}
	inlet := rp.inlets[g]
	if err := rp.awaitRoom(ctx, inlet, letter.Unwired); err != nil {
		return err
	}
	source := &replayed{replay: rp, id: letter.ID, gear: letter.Gear, failures: letter.Failures, output: letter.Unwired}
	source.stored.Progress = letter.Progress
	source.receipt = flow.Receipt{Source: source, Stored: &source.stored, Note: letter.Note, Returnable: true, Again: true}
	message := ToMessage(letter)
	rp.open++
	if letter.Unwired {
		inlet.PutOutput(letter.Port, &message, &source.receipt)
	} else {
		inlet.Put(letter.Port, &message, &source.receipt, time.Now())
	}
	return nil
}

func (rp *replay) awaitRoom(ctx context.Context, inlet *flow.Inlet, forOutput bool) error {
	g := inlet.Gear()
	for forOutput && g.BlockedOn() != "" && !g.Draining() && !rp.host.Halted() && ctx.Err() == nil {
		rp.host.Pause(blockedPeriod)
	}
	err := rp.changed.Await(ctx, func() bool { return forOutput || inlet.Room() > 0 || g.Draining() })
	switch {
	case rp.host.Halted():
		return flow.ErrStopped
	case err == nil && g.Draining():
		return errReplayCut
	}
	return ctx.Err()
}

// recordUntil stores outcomes as they come. What it cannot store at once, it tries again until over.
func (rp *replay) recordUntil(over <-chan struct{}) error {
	for {
		select {
		case <-over:
			return rp.record()
		case <-time.After(recordPeriod):
			_ = rp.record()
		}
	}
}

// record stores the outcomes so far.
func (rp *replay) record() error {
	rp.host.Lock()
	done, kept, advanced := rp.done, rp.kept, rp.advanced
	rp.host.Unlock()
	// Even as the run halts: a letter that stays would be delivered twice.
	ctx, cancel := context.WithTimeout(context.Background(), lastPatience)
	defer cancel()
	var err error
	if len(done) > 0 {
		err = rp.store.Delete(ctx, done)
	}
	if len(kept) > 0 {
		err = errors.Join(err, rp.store.SetQueued(ctx, kept, false))
	}
	if len(advanced) > 0 {
		err = errors.Join(err, rp.store.Put(ctx, advanced))
	}
	if err == nil {
		rp.host.Locked(func() {
			rp.done, rp.kept, rp.advanced = rp.done[len(done):], rp.kept[len(kept):], rp.advanced[len(advanced):]
		})
	}
	return err
}
