package deadletter

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sync/semaphore"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/seal"
	"github.com/gearbox-project/gearbox/internal/state"
)

const sealPurpose = "gearbox dead letters"

// Store holds dead letters in files of its own, from which it erases what is
// deleted or replaced. It is safe for concurrent use. It keeps a summary of each
// file in memory, so a directory must have only one Store.
type Store struct {
	server  *embedded.Server
	dir     string
	seal    seal.Sealer
	reserve reserve

	turn *semaphore.Weighted
	// folder is nil until it is loaded, and after a write that failed.
	folder *folder
}

// NewStore returns the store that lies beside a server's streams, encrypted
// unless key is empty. It touches nothing yet, and will start the server only
// to take over letters of format 1.
func NewStore(server *embedded.Server, key string) *Store {
	return &Store{
		server: server, dir: filepath.Join(server.Dir(), "letters"), seal: seal.New(key, sealPurpose),
		reserve: reserve(filepath.Join(server.Dir(), "reserve")), turn: semaphore.NewWeighted(1),
	}
}

// Exists reports whether a letter may ever have been stored. It opens nothing.
func (s *Store) Exists() bool {
	_, err := os.Stat(s.dir)
	return !os.IsNotExist(err) || s.server.HasStream(streamName)
}

// Check refuses a wrong key or a newer format, without reading every letter. Call it before any other use.
func (s *Store) Check() error { return checkFolder(s.dir, s.seal) }

// Tidy finishes an erasure that a crash has cut short, and encrypts what was stored without the key.
func (s *Store) Tidy(ctx context.Context) error {
	return s.with(ctx, changing, func(fo *folder) error {
		if err := fo.erase(); err != nil {
			return err
		}
		return fo.encryptAll()
	})
}

// Put stores letters, and returns once they are synced to disk. A letter
// replaces any with the same ID, payload and all, so a retry is harmless. One
// whose Failures is 0 gets one more than the letter that it replaces, or 1.
func (s *Store) Put(ctx context.Context, letters []Letter) error {
	if len(letters) == 0 {
		return nil
	}
	for i := range letters {
		if letters[i].ID == "" {
			return fmt.Errorf("a dead letter of gear %s has no id", letters[i].Gear)
		}
	}
	return s.with(ctx, storing, func(fo *folder) error {
		if err := fo.create(); err != nil {
			return err
		}
		if err := s.reserve.keep(); err != nil {
			return err
		}
		return fo.put(letters)
	})
}

// SetQueued sets the Queued field of stored letters without rewriting their
// payloads. Unknown ids are ignored.
func (s *Store) SetQueued(ctx context.Context, ids []string, queued bool) error {
	return s.with(ctx, changing, func(fo *folder) error { return fo.setQueued(ids, queued) })
}

// Delete removes letters, also from a full disk, and returns once no file holds
// any of them. Unknown ids are ignored.
func (s *Store) Delete(ctx context.Context, ids []string) error {
	return s.with(ctx, changing, func(fo *folder) error { return fo.delete(ids) })
}

// Has reports whether a letter is stored.
func (s *Store) Has(ctx context.Context, id string) (has bool, err error) {
	err = s.with(ctx, reading, func(fo *folder) (err error) {
		has, err = fo.has(id)
		return err
	})
	return has, err
}

// Counts returns the number of letters of each gear that has any.
func (s *Store) Counts(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	err := s.with(ctx, reading, func(fo *folder) error {
		counts = fo.counts()
		return nil
	})
	return counts, err
}

// List visits the letters that match f, oldest first, and stops at visit's first
// error. Without withPayload they lack Payload and Envelope, and must not be Put
// back. visit may use the store; letters added meanwhile are not visited.
func (s *Store) List(ctx context.Context, f Filter, withPayload bool, visit func(Letter) error) error {
	var list *listing
	err := s.with(ctx, reading, func(fo *folder) (err error) {
		list, err = newListing(fo, f)
		return err
	})
	left := math.MaxInt
	if f.Limit > 0 {
		left = f.Limit
	}
	for more := true; more && err == nil && left > 0; {
		var letters []Letter
		err = s.with(ctx, reading, func(fo *folder) (err error) {
			letters, more, err = list.next(fo, left, withPayload)
			return err
		})
		for i := 0; i < len(letters) && err == nil; i++ {
			err = visit(letters[i])
		}
		left -= len(letters)
	}
	return err
}

// access is what a caller is about to do, in the words of its error.
type access string

const (
	reading  access = "reading dead letters"
	changing access = "changing dead letters"
	storing  access = "storing dead letters"
)

// with gives work the folder to itself. Once begun, work runs to its end whatever becomes of ctx.
func (s *Store) with(ctx context.Context, a access, work func(*folder) error) error {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	err := s.attempt(ctx, a, work)
	if a != storing && state.IsFull(err) && s.reserve.spend() {
		err = s.attempt(ctx, a, work)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", a, state.ExplainDisk(s.server.Dir(), err))
	}
	return nil
}

func (s *Store) attempt(ctx context.Context, a access, work func(*folder) error) error {
	if s.folder == nil {
		fo, err := loadFolder(s.dir, s.seal)
		if err == nil && s.server.HasStream(streamName) {
			err = moveFormat1(ctx, s.server, fo)
		}
		if err != nil {
			return err
		}
		s.folder = fo
	}
	err := work(s.folder)
	if err == nil {
		s.folder.saveIndex(s.reserve)
	} else if a != reading {
		s.folder.abandon()
		s.folder = nil
	}
	return err
}
