package checkpoint

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/embedded"
)

const savedBucket = "gears"

// Saved holds one value for each gear that can be changed while it runs. Only the gear's workers know what is in it.
// It is safe for concurrent use, but the calls for one gear must not overlap.
type Saved struct {
	server *embedded.Server
	// known spares a gear that restarts a visit to the server, which may be in trouble.
	known sync.Map
}

// NewSaved starts nothing: the server starts with the first Save, or with a Load where it has stored something.
func NewSaved(server *embedded.Server) *Saved { return &Saved{server: server} }

// savedKey is a valid key whatever the gear is called.
func savedKey(gear string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(gear))) }

// Load returns what the gear saved last, or nil.
func (s *Saved) Load(ctx context.Context, gear string) ([]byte, error) {
	if value, ok := s.known.Load(gear); ok {
		return value.([]byte), nil
	}
	if !s.server.Exists() {
		return nil, nil
	}
	var value []byte
	err := s.server.Do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		bucket, err := js.KeyValue(ctx, savedBucket)
		if err != nil {
			return err
		}
		entry, err := bucket.Get(ctx, savedKey(gear))
		if err == nil {
			value = entry.Value()
		}
		return err
	})
	if err != nil && !errors.Is(err, jetstream.ErrBucketNotFound) && !errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, fmt.Errorf("reading what was posted to the gear: %w", err)
	}
	s.known.Store(gear, value)
	return value, nil
}

// Save replaces the gear's value, and returns once it is on disk.
func (s *Saved) Save(ctx context.Context, gear string, value []byte) error {
	err := s.server.Do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		bucket, err := js.KeyValue(ctx, savedBucket)
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			bucket, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: savedBucket})
		}
		if err == nil {
			_, err = bucket.Put(ctx, savedKey(gear), value)
		}
		return err
	})
	if err == nil {
		s.known.Store(gear, value)
	}
	return err
}
