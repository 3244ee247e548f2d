package letters

import (
	"context"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/host"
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

// Replayer sends dead letters back to where they failed. Call its methods without the lock, and within a chore.
type Replayer struct {
	host  *host.Host
	store *deadletter.Store
	// gear returns the one of that name that is not leaving, or nil. It needs the lock.
	gear func(name string) *flow.Gear
	// claimed holds the ids of the letters that a replay is at.
	claimed map[string]bool
}

// NewReplayer returns a replayer that finds gears by their names with gear.
func NewReplayer(h *host.Host, store *deadletter.Store, gear func(name string) *flow.Gear) *Replayer {
	return &Replayer{host: h, store: store, gear: gear, claimed: map[string]bool{}}
}

// Replay marks letters as queued, sends at most perSecond of them a second (0: no limit), and returns when all are settled.
func (r *Replayer) Replay(ctx context.Context, ids []string, perSecond float64) (Replayed, error) {
	mine := r.claim(ids)
	defer r.release(mine)
	if err := r.store.SetQueued(ctx, mine, true); err != nil {
		return Replayed{}, err
	}
	counts, err := r.replay(ctx, mine, perSecond)
	if ctx.Err() != nil {
		err = errors.Join(err, r.store.SetQueued(r.host.Life(), mine, false))
	}
	counts.Skipped += len(ids) - len(mine)
	return counts, err
}

// ReplayQueued replays the letters that were queued while nothing ran.
func (r *Replayer) ReplayQueued(log zerolog.Logger) {
	life := r.host.Life()
	if err := r.store.Tidy(life); err != nil && life.Err() == nil {
		hint.Log(log.Error(), fmt.Errorf("cannot tidy the dead letters: %w", err))
	}
	var queued []string
	var counts Replayed
	err := r.store.List(life, deadletter.Filter{Queued: true, Brief: true}, false, func(letter deadletter.Letter) error {
		queued = append(queued, letter.ID)
		return nil
	})
	if err == nil {
		mine := r.claim(queued)
		defer r.release(mine)
		counts, err = r.replay(life, mine, 0)
	}
	if err != nil && life.Err() == nil && !errors.Is(err, errReplayCut) {
		hint.Log(log.Error(), fmt.Errorf("cannot read the dead letters: %w", err))
	} else if counts != (Replayed{}) {
		log.Info().Int("settled", counts.Settled).Int("failed_again", counts.FailedAgain).Int("skipped", counts.Skipped).
			Msg("replayed the queued dead letters")
	}
}

// claim returns those of ids that no other replay has, and keeps them from any until release.
// A replay reads ahead, so without that it could send a letter that another has since settled.
func (r *Replayer) claim(ids []string) (mine []string) {
	r.host.Lock()
	defer r.host.Unlock()
	for _, id := range ids {
		if !r.claimed[id] {
			r.claimed[id], mine = true, append(mine, id)
		}
	}
	return mine
}

func (r *Replayer) release(ids []string) {
	r.host.Lock()
	defer r.host.Unlock()
	for _, id := range ids {
		delete(r.claimed, id)
	}
}
