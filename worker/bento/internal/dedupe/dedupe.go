// Package dedupe is the dedupe processor, which filters duplicates and nothing
// else. The engine's own also drops a message whose key it cannot work out.
package dedupe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// Register puts the processor in the place of the engine's.
func Register(env *service.Environment) error {
	spec := service.NewConfigSpec().Fields(
		service.NewStringField("cache"),
		service.NewInterpolatedStringField("key"),
		service.NewBoolField("drop_on_err").Default(false),
		service.NewStringField("strategy").Default("FIFO"),
	)
	return env.RegisterBatchProcessor("dedupe", spec, newFilter)
}

type filter struct {
	resources *service.Resources
	cache     string
	key       *service.InterpolatedString
	// dropOnErr filters a message that the cache fails on, which otherwise fails.
	dropOnErr bool
}

func newFilter(conf *service.ParsedConfig, resources *service.Resources) (service.BatchProcessor, error) {
	cache, cacheErr := conf.FieldString("cache")
	key, keyErr := conf.FieldInterpolatedString("key")
	dropOnErr, err := conf.FieldBool("drop_on_err")
	if err := errors.Join(cacheErr, keyErr, err); err != nil {
		return nil, err
	}
	if text, static := key.Static(); static && text == "" {
		return nil, errors.New("the key is empty, so every message would be a duplicate")
	}
	if !resources.HasCache(cache) {
		return nil, fmt.Errorf("cache resource '%s' was not found", cache)
	}
	return withStrategy(conf, &filter{resources: resources, cache: cache, key: key, dropOnErr: dropOnErr})
}

func (f *filter) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	return f.keep(ctx, batch, slices.All(batch)), nil
}

// keep returns the messages that are the first of their key, in the given order.
func (f *filter) keep(ctx context.Context, batch service.MessageBatch, order iter.Seq2[int, *service.Message]) []service.MessageBatch {
	keys := batch.InterpolationExecutor(f.key)
	var kept service.MessageBatch
	for i, msg := range order {
		key, err := keys.TryString(i)
		if err != nil {
			err = fmt.Errorf("dedupe cannot work out the key: %w", err)
		} else if err = f.remember(ctx, strings.Clone(key), job.Of(msg)); errors.Is(err, service.ErrKeyAlreadyExists) {
			continue
		} else if err != nil && f.dropOnErr {
			f.resources.Logger().Errorf("Dropped a message, as drop_on_err asks: %v", err)
			continue
		}
		if err != nil && msg.GetError() == nil {
			msg.SetError(err)
		}
		kept = append(kept, msg)
	}
	if kept == nil {
		return nil
	}
	return []service.MessageBatch{kept}
}

func (*filter) Close(context.Context) error { return nil }

// claim is a key as a job knows it.
type claim struct{ cache, key string }

// remember stores the input's ID under key. So a second try of that input, which may never have
// been sent, is not taken for a duplicate of its first.
func (f *filter) remember(ctx context.Context, key string, of *job.Job) error {
	if of == nil {
		return access(ctx, f.resources, f.cache, func(cache service.Cache) error { return cache.Add(ctx, key, []byte("t"), nil) })
	}
	owner := []byte(of.Input.ID.String())
	if of.Refusable {
		of.Remember(f.memo(owner, key))
	}
	return access(ctx, f.resources, f.cache, func(cache service.Cache) error {
		err := cache.Add(ctx, key, owner, nil)
		if errors.Is(err, service.ErrKeyAlreadyExists) && (of.Again() || of.Refusable) {
			err = f.judgeDuplicate(ctx, cache, key, owner, of)
		}
		if err == nil && of.Again() && !of.Claim(claim{f.cache, key}) {
			return service.ErrKeyAlreadyExists // Another part of the same input has it.
		}
		return err
	})
}

// judgeDuplicate returns nil if a message may go on although its key was there.
func (f *filter) judgeDuplicate(ctx context.Context, cache service.Cache, key string, owner []byte, of *job.Job) error {
	stored, err := cache.Get(ctx, key)
	switch isOwn := bytes.Equal(stored, owner); {
	case errors.Is(err, service.ErrKeyNotFound):
		return cache.Add(ctx, key, owner, nil) // It has just expired, or been forgotten.
	case err != nil || (isOwn && of.Again()):
		return err
	case !isOwn && of.Refusable:
		of.Follow(f.memo(stored, key))
	}
	if of.Served { // The first may have been refused and forgotten just too early to be followed.
		if _, err := cache.Get(ctx, key); errors.Is(err, service.ErrKeyNotFound) {
			return cache.Add(ctx, key, owner, nil)
		}
	}
	return service.ErrKeyAlreadyExists
}

// memo is three words, since neither a label nor an ID has a space.
func (f *filter) memo(owner []byte, key string) []byte {
	return []byte(f.cache + " " + string(owner) + " " + key)
}

func access(ctx context.Context, resources *service.Resources, label string, use func(service.Cache) error) (err error) {
	accessErr := resources.AccessCache(ctx, label, func(cache service.Cache) { err = use(cache) })
	return errors.Join(accessErr, err)
}

// forgetTime bounds Forget, which holds up the worker's frames.
const forgetTime = 5 * time.Second

// Forget removes the keys that messages had brought, which have since been refused.
func Forget(resources *service.Resources, memos [][]byte) {
	ctx, cancel := context.WithTimeout(context.Background(), forgetTime)
	defer cancel()
	for _, memo := range memos {
		label, rest, _ := strings.Cut(string(memo), " ")
		owner, key, _ := strings.Cut(rest, " ")
		err := access(ctx, resources, label, func(cache service.Cache) error {
			stored, err := cache.Get(ctx, key)
			if err != nil || string(stored) != owner {
				return err
			}
			return cache.Delete(ctx, key)
		})
		// Another worker that shares the cache may have been first.
		if err != nil && !errors.Is(err, service.ErrKeyNotFound) && !errors.Is(err, fs.ErrNotExist) {
			resources.Logger().Errorf("Could not remove the key of a refused message, so it will pass for a duplicate if it is sent again: %v", err)
		}
	}
}
