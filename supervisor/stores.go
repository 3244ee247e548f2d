package supervisor

import (
	"context"
	"errors"
	"math"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/checkpoint"
	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/letters"
	"github.com/gearbox-project/gearbox/internal/state"
)

// stores is the state directory, and what a run keeps in it.
type stores struct {
	dir      *state.Dir
	server   *embedded.Server
	letters  *deadletter.Store
	writer   *letters.Writer
	replayer *letters.Replayer
	saved    *checkpoint.Saved
}

func (s *Supervisor) openStores() (*stores, error) {
	options := &s.options
	dir, err := state.Open(options.StateDir)
	if err != nil {
		return nil, err
	}
	st := &stores{dir: dir, server: embedded.New(dir.Path(), embedded.Options{Key: options.StateKey, Log: options.Log})}
	st.letters, st.saved = deadletter.NewStore(st.server, options.StateKey), checkpoint.NewSaved(st.server)
	st.writer = letters.NewWriter(s.host, st.letters, options.Log, s.logLetter)
	st.replayer = letters.NewReplayer(s.host, st.letters, s.stayingGear)
	if err := st.check(s.host.Life()); err != nil {
		return nil, errors.Join(err, st.close())
	}
	return st, nil
}

// check opens what earlier runs have stored. A store that cannot be opened, as with the
// wrong key, is better found now than at the first failure. A full disk only holds traffic.
func (st *stores) check(ctx context.Context) error {
	if err := st.letters.Check(); err != nil || !st.server.Exists() {
		return err
	}
	if _, err := st.server.JetStream(ctx); !state.IsFull(err) {
		return err
	}
	return nil
}

func (st *stores) start(h *host.Host, log zerolog.Logger) {
	h.Go(st.writer.Run)
	if st.letters.Exists() {
		h.BeginChore()
		h.Go(func() {
			defer h.Locked(h.EndChore)
			st.replayer.ReplayQueued(log)
		})
	}
}

// checkQueued refuses a run that is only to replay letters, if none waits for it.
func (st *stores) checkQueued(ctx context.Context) error {
	found := false
	err := st.letters.List(ctx, deadletter.Filter{Queued: true, Brief: true, Limit: 1}, false, func(deadletter.Letter) error {
		found = true
		return nil
	})
	if err == nil && !found {
		return hint.New("no dead letter is queued, so --replay-only has nothing to do", "choose the letters first, with gearbox dlq replay")
	}
	return err
}

// countLetters errs on the high side, where the store cannot be read.
func (st *stores) countLetters() (total int) {
	if !st.letters.Exists() {
		return 0
	}
	counts, err := st.letters.Counts(context.Background())
	if err != nil {
		return math.MaxInt
	}
	for _, count := range counts {
		total += count
	}
	return total
}

func (st *stores) close() error {
	st.server.Close()
	return st.dir.Close()
}

func (s *Supervisor) logLetter(failure *Failure, letter *deadletter.Letter) {
	if g, err := s.find(failure.Gear); err == nil {
		g.logFailure(failure, letter.FluxID).Str("letter", letter.ID).Msg("dead-lettered a message")
	}
}

func (s *Supervisor) stayingGear(name string) *flow.Gear {
	if g, err := s.find(name); err == nil && !g.flow.Leaving() && !g.onTrial {
		return g.flow
	}
	return nil
}

// DeadLetters returns the store of dead letters, or nil if there is no state directory.
func (s *Supervisor) DeadLetters() *deadletter.Store {
	if s.stores == nil {
		return nil
	}
	return s.stores.letters
}

// Replayed counts what became of the dead letters in one replay: Settled ones went through and are
// deleted, FailedAgain ones are still stored, and Skipped ones have no gear or are being replayed already.
type Replayed = letters.Replayed

// Replay sends dead letters back to where they failed, oldest first and at most
// perSecond of them a second (0: no limit), and returns when all are settled. A
// letter leaves the store only then. If the run ends first, the rest are replayed
// by the next; if ctx ends first, they stay as they were.
func (s *Supervisor) Replay(ctx context.Context, ids []string, perSecond float64) (Replayed, error) {
	h := s.host
	h.Lock()
	if s.stores == nil || h.Net.Draining() || h.Halted() {
		h.Unlock()
		return Replayed{}, errors.New("the supervisor is stopping, or has no state directory")
	}
	h.BeginChore()
	h.Unlock()
	defer h.Locked(h.EndChore)
	return s.stores.replayer.Replay(ctx, ids, perSecond)
}
