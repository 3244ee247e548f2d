package supervisor

import (
	"slices"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/state"
)

// A gear with this many letters on their way to disk takes on no more work.
const maxPosted = 4096

// postedLetters is one gear's share of the letters that are not yet on disk.
type postedLetters struct{ count, bytes int }

type posting struct {
	gear     *gear
	parcel   parcel
	failure  *Failure
	id       string
	failures int
}

// letters writes dead letters. Each keeps its source unacknowledged until it is on disk.
type letters struct {
	sup     *Supervisor
	store   *deadletter.Store
	arrived *sync.Cond
	queue   []posting
	// trouble is why the last write failed, until one succeeds.
	trouble string
	// replaying holds the ids of the letters that a replay has claimed.
	replaying map[string]bool
}

func newLetters(s *Supervisor) *letters {
	return &letters{sup: s, store: deadletter.NewStore(s.store, s.options.StateKey), arrived: sync.NewCond(&s.ledger), replaying: map[string]bool{}}
}

// openStores opens what earlier runs have stored. A store that cannot be opened, as with the
// wrong key, is better found now than at the first failure. A full disk only holds traffic.
func (s *Supervisor) openStores() error {
	if s.store == nil {
		return nil
	}
	if err := s.letters.store.Check(); err != nil || !s.store.Exists() {
		return err
	}
	if _, err := s.store.JetStream(s.life); !state.IsFull(err) {
		return err
	}
	return nil
}

func (l *letters) post(g *gear, p parcel, failure *Failure) {
	p.receipt.parcels++
	g.posted.count++
	g.posted.bytes += p.size
	entry := posting{gear: g, parcel: p, failure: failure, id: deadletter.NewID(), failures: 1}
	// Only the same payload may replace a letter: it must not lose what else is to come of the old one.
	if old, ok := p.receipt.origin.(*replayedLetter); ok && !old.rewritten && old.gear == g.name && old.output == failure.output {
		entry.id, entry.failures, old.rewritten = old.id, old.failures+1, true
	}
	l.queue = append(l.queue, entry)
	l.arrived.Broadcast()
}

// holdsBack says why g, which has letters to be written, must wait for them.
func (l *letters) holdsBack(g *gear) string {
	switch {
	case l.trouble != "":
		return "the dead-letter store: " + l.trouble
	case g.posted.count >= maxPosted || g.posted.bytes >= inboxBytes:
		return "the dead-letter store"
	}
	return ""
}

func (l *letters) run() {
	s := l.sup
	s.Lock()
	defer s.Unlock()
	for failures := 0; !s.halted; {
		if len(l.queue) == 0 {
			l.arrived.Wait()
			continue
		}
		batch := slices.Clone(l.queue[:min(len(l.queue), maxPosted)])
		s.Unlock()
		err := l.write(batch)
		s.Lock()
		if err == nil {
			failures, l.trouble = 0, ""
			l.finish(len(batch), nil)
			continue
		}
		if !s.halted && l.trouble != err.Error() {
			s.options.Log.Error().Err(err).Msg("cannot store dead letters; holding traffic until that is mended")
		}
		failures++
		l.trouble = err.Error()
		s.pause(pace.Delay(failures))
	}
	l.finish(len(l.queue), ErrStopped)
}

func (l *letters) write(batch []posting) error {
	now := time.Now()
	stored := make([]deadletter.Letter, len(batch))
	for i, entry := range batch {
		p, f := &entry.parcel, entry.failure
		stored[i] = deadletter.Letter{
			ID: entry.id, Gear: f.Gear, Port: p.port, Unwired: f.output,
			Kind: string(f.Kind), At: f.At, Reason: f.Reason, Exit: f.Exit, Stderr: f.Stderr,
			Failures: entry.failures, Time: now, FluxID: p.ID, Meta: p.Meta, Payload: p.Body, Progress: f.progress,
		}
		if origin := p.Origin(); origin != nil {
			// The payload and metadata above are whole without it; it only restores the body's CBOR form.
			stored[i].Envelope, _ = origin.Marshal()
		} else if p.CameAsData() {
			stored[i].Envelope, _ = p.Envelope(false).Marshal()
		}
		p.deferProgress(&stored[i])
	}
	if err := l.store.Put(l.sup.life, stored); err != nil {
		return err
	}
	for _, entry := range batch {
		entry.gear.logFailure(entry.failure, entry.parcel).Str("letter", entry.id).Msg("dead-lettered a message")
	}
	return nil
}

// finish lets go of the first n postings.
func (l *letters) finish(n int, err error) {
	for _, entry := range l.queue[:n] {
		g := entry.gear
		g.posted.count--
		g.posted.bytes -= entry.parcel.size
		if err != nil {
			entry.parcel.receipt.refuse(err)
		} else {
			g.counts.DeadLetters++
		}
		l.sup.release(entry.parcel.receipt)
		g.wake.Broadcast()
	}
	l.queue = slices.Delete(l.queue, 0, n)
}

// DeadLetters returns the store of dead letters, or nil if there is no state directory.
func (s *Supervisor) DeadLetters() *deadletter.Store {
	if s.letters == nil {
		return nil
	}
	return s.letters.store
}
