package supervisor

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/proto"
)

// Replayed counts what became of the dead letters in one replay.
type Replayed struct {
	// Settled letters went through, and are deleted.
	Settled int `json:"settled"`
	// FailedAgain letters are still stored.
	FailedAgain int `json:"failed_again"`
	// Skipped letters belong to a gear that is not in the scenario, or are being replayed already.
	Skipped int `json:"skipped"`
}

// replay is one request to replay letters. It is guarded by the ledger's lock.
type replay struct {
	sup     *Supervisor
	changed *sync.Cond
	inlets  map[*gear]*inlet
	open    int
	// done and kept are the letters whose outcome is still to be stored.
	done, kept []string
	advanced   []deadletter.Letter
	counts     Replayed
}

// replayedLetter is the origin of one message from the store.
type replayedLetter struct {
	replay   *replay
	id, gear string
	failures int
	output   bool
	progress []byte
	// rewritten is set if it failed in the same gear again, which updates the letter.
	rewritten bool
	// advanced is that letter with its new progress, to be stored once the parts that went on are settled.
	advanced *deadletter.Letter
}

// progress returns that of the letter which p is. What a gear has made of the letter has none.
func (p *parcel) progress() []byte {
	if letter, ok := p.receipt.origin.(*replayedLetter); ok && p.trail == 0 {
		return letter.progress
	}
	return nil
}

// deferProgress leaves the letter that replaces p's with the old progress for
// now. It is the only source of the parts that are still on their way.
func (p *parcel) deferProgress(letter *deadletter.Letter) {
	old, replayed := p.receipt.origin.(*replayedLetter)
	if !replayed || old.id != letter.ID {
		return
	}
	if len(letter.Progress) > 0 {
		old.advanced = new(*letter)
	}
	letter.Progress = p.progress()
}

func (l *replayedLetter) settled(r *receipt) {
	rp := l.replay
	switch {
	case errors.Is(r.refusal, ErrStopped): // It is still marked as queued, for the next run.
	case l.rewritten:
		rp.counts.FailedAgain++
		if l.advanced != nil && r.refusal == nil {
			rp.advanced = append(rp.advanced, *l.advanced)
		}
	case r.refusal != nil:
		rp.counts.FailedAgain++
		rp.kept = append(rp.kept, l.id)
	default:
		rp.counts.Settled++
		rp.done = append(rp.done, l.id)
	}
	rp.open--
	rp.changed.Broadcast()
}

// Replay sends dead letters back to where they failed, oldest first and at most
// perSecond of them a second (0: no limit), and returns when all are settled. A
// letter leaves the store only then. If the run ends first, the rest are replayed
// by the next; if ctx ends first, they stay as they were.
func (s *Supervisor) Replay(ctx context.Context, ids []string, perSecond float64) (Replayed, error) {
	s.Lock()
	if s.letters == nil || s.draining || s.halted {
		s.Unlock()
		return Replayed{}, errors.New("the supervisor is stopping, or has no state directory")
	}
	defer s.beginChore()()
	s.Unlock()
	mine, release := s.letters.claim(ids)
	defer release()
	if err := s.letters.store.SetQueued(ctx, mine, true); err != nil {
		return Replayed{}, err
	}
	counts, err := s.replay(ctx, mine, perSecond)
	if ctx.Err() != nil {
		err = errors.Join(err, s.letters.store.SetQueued(s.life, mine, false))
	}
	counts.Skipped += len(ids) - len(mine)
	return counts, err
}

// claim returns those of ids that no other replay has, and keeps them from any until release.
// A replay reads ahead, so without that it could send a letter that another has since settled.
func (l *letters) claim(ids []string) (mine []string, release func()) {
	l.sup.Lock()
	defer l.sup.Unlock()
	for _, id := range ids {
		if !l.replaying[id] {
			l.replaying[id], mine = true, append(mine, id)
		}
	}
	return mine, func() {
		l.sup.Lock()
		defer l.sup.Unlock()
		for _, id := range mine {
			delete(l.replaying, id)
		}
	}
}

// beginChore keeps the run from ending until the returned function, which takes the lock itself, is called.
func (s *Supervisor) beginChore() (end func()) {
	s.chores++
	return func() {
		s.Lock()
		defer s.Unlock()
		s.chores--
		s.overall.Broadcast()
	}
}

// replayQueued replays the letters that were queued while nothing ran.
func (s *Supervisor) replayQueued() {
	if err := s.letters.store.Tidy(s.life); err != nil && s.life.Err() == nil {
		s.options.Log.Error().Err(err).Msg("cannot tidy the dead letters")
	}
	var queued []string
	var counts Replayed
	err := s.letters.store.List(s.life, deadletter.Filter{Queued: true, Brief: true}, false, func(letter deadletter.Letter) error {
		queued = append(queued, letter.ID)
		return nil
	})
	if err == nil {
		mine, release := s.letters.claim(queued)
		defer release()
		counts, err = s.replay(s.life, mine, 0)
	}
	if err != nil && s.life.Err() == nil && !errors.Is(err, errReplayCut) {
		s.options.Log.Error().Err(err).Msg("cannot read the dead letters")
	} else if counts != (Replayed{}) {
		s.options.Log.Info().Int("settled", counts.Settled).Int("failed_again", counts.FailedAgain).Int("skipped", counts.Skipped).
			Msg("replayed the queued dead letters")
	}
}

func (s *Supervisor) replay(ctx context.Context, ids []string, perSecond float64) (Replayed, error) {
	if len(ids) == 0 {
		return Replayed{}, nil // As a filter, no ids would mean all.
	}
	rp := &replay{sup: s, changed: sync.NewCond(&s.ledger), inlets: map[*gear]*inlet{}}
	limiter := rate.NewLimiter(rate.Inf, 1)
	if perSecond > 0 {
		limiter.SetLimit(rate.Limit(perSecond))
	}
	over, recorded := make(chan struct{}), make(chan error)
	go func() { recorded <- rp.recordUntil(over) }()
	err := s.letters.store.List(ctx, deadletter.Filter{IDs: ids}, true, func(letter deadletter.Letter) error {
		if due, err := s.letters.awaitTurn(ctx, limiter, letter.ID); !due {
			return err
		}
		return rp.send(ctx, &letter)
	})
	s.Lock()
	for _, in := range rp.inlets {
		in.remove()
	}
	err = errors.Join(err, s.await(s.life, rp.changed, func() bool { return rp.open == 0 }))
	counts := rp.counts
	s.Unlock()
	close(over)
	return counts, errors.Join(err, <-recorded)
}

// awaitTurn waits until the rate lets a letter go, and reports whether it is still to be sent.
// Letters are read ahead, so it may have been purged since.
func (l *letters) awaitTurn(ctx context.Context, limiter *rate.Limiter, id string) (due bool, err error) {
	if stored, err := l.store.Has(ctx, id); !stored {
		return false, err
	}
	if err := limiter.Wait(ctx); err != nil {
		return false, err
	}
	return l.store.Has(ctx, id)
}

func (rp *replay) send(ctx context.Context, letter *deadletter.Letter) error {
	s := rp.sup
	s.Lock()
	defer s.Unlock()
	i := slices.IndexFunc(s.gears, func(g *gear) bool { return g.name == letter.Gear && !g.leaving })
	if i < 0 {
		rp.counts.Skipped++
		rp.kept = append(rp.kept, letter.ID)
		return nil
	}
	g, message := s.gears[i], messageOf(letter)
	receipts := []receipt{{origin: &replayedLetter{replay: rp, id: letter.ID, gear: g.name, failures: letter.Failures, output: letter.Unwired, progress: letter.Progress}, again: true}}
	if rp.inlets[g] == nil {
		rp.inlets[g] = s.newInlet(g)
		g.review() // A finished gear, and all that it feeds, has work again.
	}
	room, hasRoom := rp.inlets[g].room, func() bool { return g.inbox.room() > 0 }
	if letter.Unwired {
		room, hasRoom = g.wake, func() bool { return g.blockedOn() == "" }
	}
	if err := s.await(ctx, room, func() bool { return hasRoom() || g.isDraining() }); err != nil {
		return err
	} else if g.isDraining() {
		return errReplayCut
	}
	rp.open++
	if letter.Unwired {
		s.open(&receipts[0])
		g.route(letter.Port, parcel{Message: message, receipt: &receipts[0], size: message.Size()})
		s.release(&receipts[0])
	} else {
		rp.inlets[g].put(letter.Port, &message, &receipts[0], time.Now())
	}
	return nil
}

var errReplayCut = errors.New("the gear is draining; the remaining letters are queued for the next run")

func messageOf(letter *deadletter.Letter) proto.Message {
	var m proto.Message
	if envelope, err := proto.ParseEnvelope(letter.Envelope); err == nil {
		m, _ = envelope.Message() // It was a message before, and the letter has all that matters anyway.
	}
	if m.ID, m.Meta = letter.FluxID, letter.Meta; !bytes.Equal(m.Body, letter.Payload) {
		m.Body = letter.Payload
	}
	return m
}

// recordPeriod is how long a settled letter may stay in the store, and so what a killed supervisor replays twice.
const recordPeriod = 200 * time.Millisecond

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
	s := rp.sup
	s.Lock()
	done, kept, advanced := rp.done, rp.kept, rp.advanced
	s.Unlock()
	// Even as the supervisor halts: a letter that stays would be delivered twice.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var err error
	if len(done) > 0 {
		err = s.letters.store.Delete(ctx, done)
	}
	if len(kept) > 0 {
		err = errors.Join(err, s.letters.store.SetQueued(ctx, kept, false))
	}
	if len(advanced) > 0 {
		err = errors.Join(err, s.letters.store.Put(ctx, advanced))
	}
	if err == nil {
		s.Lock()
		rp.done, rp.kept, rp.advanced = rp.done[len(done):], rp.kept[len(kept):], rp.advanced[len(advanced):]
		s.Unlock()
	}
	return err
}
