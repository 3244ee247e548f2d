// Package dedupe is the dedupe processor, which filters duplicates and nothing
// else. The engine's own also drops a message whose key it cannot work out.
package dedupe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// Register puts the processor in the place of the engine's.
func Register(env *service.Environment) error {
	spec := service.NewConfigSpec().Fields(
		service.NewStringField("cache"),
		service.NewInterpolatedStringField("key"),
		service.NewBoolField("drop_on_err").Default(false),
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
	return &filter{resources: resources, cache: cache, key: key, dropOnErr: dropOnErr}, nil
}

func (f *filter) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	keys := batch.InterpolationExecutor(f.key)
	var kept service.MessageBatch
	for i, msg := range batch {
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
		return nil, nil
	}
	return []service.MessageBatch{kept}, nil
}

func (*filter) Close(context.Context) error { return nil }

// claim is a key as a job knows it.
type claim struct{ cache, key string }

// remember stores the input's ID under key. So a second try of that input, which may never have
// been sent, is not taken for a duplicate of its first.
func (f *filter) remember(ctx context.Context, key string, of *job.Job) (err error) {
	owner := []byte("t")
	if of != nil {
		owner = []byte(of.Input.ID.String())
	}
	accessErr := f.resources.AccessCache(ctx, f.cache, func(cache service.Cache) {
		err = cache.Add(ctx, key, owner, nil)
		if of == nil || !of.Again() {
			return
		}
		if errors.Is(err, service.ErrKeyAlreadyExists) {
			var stored []byte
			stored, err = cache.Get(ctx, key)
			if errors.Is(err, service.ErrKeyNotFound) {
				err = nil // It has just expired.
			} else if err == nil && !bytes.Equal(stored, owner) {
				err = service.ErrKeyAlreadyExists
			}
		}
		if err == nil && !of.Claim(claim{f.cache, key}) {
			err = service.ErrKeyAlreadyExists // Another part of the same input has it.
		}
	})
	if err == nil && accessErr == nil && of != nil && of.Refusable {
		of.Remember([]byte(f.cache + " " + key)) // A label has no space.
	}
	return errors.Join(accessErr, err)
}

// Forget removes the keys that messages had brought, which have since been refused.
func Forget(resources *service.Resources, notes [][]byte) {
	ctx := context.Background()
	for _, note := range notes {
		var err error
		label, key, _ := strings.Cut(string(note), " ")
		accessErr := resources.AccessCache(ctx, label, func(cache service.Cache) { err = cache.Delete(ctx, key) })
		// Another worker that shares the cache may have been first.
		if err := errors.Join(accessErr, err); err != nil && !errors.Is(err, service.ErrKeyNotFound) && !errors.Is(err, fs.ErrNotExist) {
			resources.Logger().Errorf("Could not remove the key of a refused message, so it will pass for a duplicate if it is sent again: %v", err)
		}
	}
}
