package deadletter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/gearbox-project/gearbox/internal/embedded"
)

// Store holds dead letters in an embedded server. It is safe for concurrent
// use. It keeps an index in memory, so a server must have only one Store.
type Store struct {
	server *embedded.Server

	turn *semaphore.Weighted
	// shelf is nil until it is loaded, and after a write whose effect is unknown.
	shelf *shelf
	// unanswered says that a write may still be on its way inside the server.
	unanswered bool
}

// NewStore returns the store of a server. It starts nothing.
func NewStore(server *embedded.Server) *Store {
	return &Store{server: server, turn: semaphore.NewWeighted(1)}
}

// Exists reports whether a letter may ever have been stored. It opens nothing.
func (s *Store) Exists() bool { return s.server.Exists() }

// Put stores letters, and returns once they are synced to disk. A letter
// replaces any with the same ID, payload and all, so a retry is harmless.
func (s *Store) Put(ctx context.Context, letters []Letter) error {
	if len(letters) == 0 {
		return nil
	}
	for i := range letters {
		if n := len(letters[i].ID); n == 0 || n > maxIDLength {
			return fmt.Errorf("a dead letter of gear %s needs an id of 1 to %d bytes", letters[i].Gear, maxIDLength)
		}
	}
	// Kept from with, which would restart the server over a write that never began.
	var noRoom error
	err := s.with(ctx, storing, func(ctx context.Context, sh *shelf) error {
		if err := sh.dropOrphans(ctx); err != nil {
			return err
		}
		if noRoom = s.server.Reserve(); noRoom != nil {
			return nil
		}
		return sh.put(ctx, letters)
	})
	if noRoom != nil {
		return fmt.Errorf("%s: %w", storing, noRoom)
	}
	return err
}

// SetQueued sets the Queued field of stored letters without rewriting their
// payloads. Unknown ids are ignored.
func (s *Store) SetQueued(ctx context.Context, ids []string, queued bool) error {
	return s.with(ctx, changing, func(ctx context.Context, sh *shelf) error {
		return sh.rewrite(ctx, sh.lookUp(ids), func(e *entry) { e.Queued = queued })
	})
}

// Delete removes letters, also from a full disk. Unknown ids are ignored.
func (s *Store) Delete(ctx context.Context, ids []string) error {
	err := s.with(ctx, changing, func(ctx context.Context, sh *shelf) error {
		if err := sh.delete(ctx, sh.lookUp(ids)); err != nil {
			return err
		}
		return sh.dropOrphans(ctx)
	})
	if s.server.SpendReserve(err) {
		return s.Delete(ctx, ids)
	}
	return err
}

// Counts returns the number of letters of each gear that has any.
func (s *Store) Counts(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	err := s.with(ctx, reading, func(_ context.Context, sh *shelf) error {
		maps.Copy(counts, sh.counts)
		return nil
	})
	return counts, err
}

// List visits the letters that match f, oldest first, and stops at visit's first
// error. Without withPayload they lack Payload and Envelope, and must not be Put
// back. visit may use the store; letters added meanwhile are not visited.
func (s *Store) List(ctx context.Context, f Filter, withPayload bool, visit func(Letter) error) error {
	var selected []*entry
	err := s.with(ctx, reading, func(_ context.Context, sh *shelf) error {
		selected = sh.selectBy(f)
		return nil
	})
	if err != nil {
		return err
	}
	if f.Brief && f.Reason == "" {
		for i := 0; i < len(selected) && err == nil; i++ {
			err = visit(selected[i].brief())
		}
		return err
	}
	visited := 0
	for page := range pages(selected) {
		var letters []Letter
		err := s.with(ctx, reading, func(ctx context.Context, sh *shelf) (err error) {
			letters, err = sh.letters(ctx, page, withPayload)
			return err
		})
		if err != nil {
			return err
		}
		for _, letter := range letters {
			if !strings.Contains(letter.Reason, f.Reason) {
				continue
			}
			if err := visit(letter); err != nil {
				return err
			}
			if visited++; visited == f.Limit {
				return nil
			}
		}
	}
	return nil
}

// access is what a caller is about to do, in the words of its error.
type access string

const (
	reading  access = "reading dead letters"
	changing access = "changing dead letters"
	storing  access = "storing dead letters"
)

// with gives work the shelf to itself. Only storing creates the stream; for the
// others, work is not called while there is none.
func (s *Store) with(ctx context.Context, a access, work func(context.Context, *shelf) error) error {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if s.shelf == nil && a != storing && !s.server.Exists() {
		return nil
	}
	if s.unanswered {
		// Otherwise that write could land after the index was read.
		s.server.Restart()
		s.unanswered = false
	}
	err := s.server.Do(ctx, func(ctx context.Context, js jetstream.JetStream) (err error) {
		if s.shelf == nil || s.shelf.js != js {
			if s.shelf, err = openShelf(ctx, js, a == storing); s.shelf == nil {
				return err
			}
		}
		if err = work(ctx, s.shelf); err != nil && a != reading {
			_, refused := errors.AsType[*jetstream.APIError](err)
			s.shelf, s.unanswered = nil, !refused
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", a, err)
	}
	return nil
}
