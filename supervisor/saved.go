package supervisor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/proto"
)

// savedBucket holds one value for each gear that can be changed while it runs. Only its workers know what is in it.
const savedBucket = "gears"

// savedValue is a gear's value as it is on disk. Such a gear has one worker at
// a time, so these are used without the lock.
type savedValue struct {
	value  []byte
	loaded bool
}

// savedKey is a valid key whatever the gear is called.
func savedKey(gear string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(gear))) }

// loadSaved gives a new worker what the last one saved. The lock must not be held.
func (w *worker) loadSaved(configure *proto.Configure) error {
	g, sup := w.gear, w.gear.sup
	if !w.plan.Saves() || sup.store == nil {
		return nil
	}
	if !g.saved.loaded && sup.store.Exists() {
		err := sup.store.Do(sup.life, func(ctx context.Context, js jetstream.JetStream) error {
			bucket, err := js.KeyValue(ctx, savedBucket)
			if err != nil {
				return err
			}
			entry, err := bucket.Get(ctx, savedKey(g.name))
			if err == nil {
				g.saved.value = entry.Value()
			}
			return err
		})
		if err != nil && !errors.Is(err, jetstream.ErrBucketNotFound) && !errors.Is(err, jetstream.ErrKeyNotFound) {
			return fmt.Errorf("reading what was posted to the gear: %w", err)
		}
	}
	g.saved.loaded, configure.Saved = true, g.saved.value
	return nil
}

// onSave lets go of the lock while it writes. The worker's frames wait, so its successor cannot overtake the write.
func (w *worker) onSave(save *proto.Save) error {
	g, sup := w.gear, w.gear.sup
	if !w.plan.Saves() || w.ready == nil {
		return errors.New("it has nothing to save")
	}
	sup.Unlock()
	err := sup.store.Do(sup.life, func(ctx context.Context, js jetstream.JetStream) error {
		bucket, err := js.KeyValue(ctx, savedBucket)
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			bucket, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: savedBucket})
		}
		if err == nil {
			_, err = bucket.Put(ctx, savedKey(g.name), save.Value)
		}
		return err
	})
	sup.Lock()
	if w.saved = new(proto.Saved); err == nil {
		g.saved.value = save.Value
	} else {
		w.saved.Error = proto.Text(err.Error())
	}
	g.wake.Broadcast()
	return nil
}
