package bloblextra

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

// gearCategory marks the functions that ForGear replaces. A worker's check of a posted config must not use the running gear's.
const gearCategory = "Gear"

// Caches is where the cache_* functions find a gear's caches. They fail until Open is called, and so touch nothing in a check.
type Caches struct {
	resources atomic.Pointer[service.Resources]
}

// Open gives the functions the resources of the gear's stream.
func (c *Caches) Open(resources *service.Resources) { c.resources.Store(resources) }

// ForGear adds the cache_* functions to env, and returns it with imports that come from read and may have brackets.
// It is not for a gear with an engine binary, which has the caches and reads the imports.
func ForGear(env *bloblang.Environment, read blobl.Reader, caches *Caches) *bloblang.Environment {
	r := newRegistry(env)
	resource, key, value := bloblang.NewStringParam("resource"), bloblang.NewStringParam("key"), bloblang.NewStringParam("value")
	r.function("cache_get", describe("Returns the bytes that a cache has under a key.", resource, key).Impure().Category(gearCategory),
		caches.function(func(ctx context.Context, cache service.Cache, key string, _ []byte) (any, error) {
			return cache.Get(ctx, key)
		}))
	r.function("cache_set", describe("Stores a value in a cache.", resource, key, value).Impure().Category(gearCategory),
		caches.function(func(ctx context.Context, cache service.Cache, key string, value []byte) (any, error) {
			return nil, cache.Set(ctx, key, value, nil)
		}))
	r.function("cache_add", describe("Stores a value in a cache, and fails if the key is there.", resource, key, value).Impure().Category(gearCategory),
		caches.function(func(ctx context.Context, cache service.Cache, key string, value []byte) (any, error) {
			return nil, cache.Add(ctx, key, value, nil)
		}))
	r.function("cache_delete", describe("Removes a key from a cache.", resource, key).Impure().Category(gearCategory),
		caches.function(func(ctx context.Context, cache service.Cache, key string, _ []byte) (any, error) {
			return nil, cache.Delete(ctx, key)
		}))
	return env.WithCustomImporter(blobl.Lowered(read))
}

type cacheOperation func(ctx context.Context, cache service.Cache, key string, value []byte) (any, error)

func (c *Caches) function(operate cacheOperation) bloblang.FunctionConstructorV2 {
	return func(args *bloblang.ParsedParams) (bloblang.Function, error) {
		label, labelErr := args.GetString("resource")
		key, keyErr := args.GetString("key")
		value, _ := args.GetString("value") // Only some have one.
		key = strings.Clone(key)            // A cache keeps it, and with a piece of a message would keep all of that.
		return func() (result any, err error) {
			resources, ctx := c.resources.Load(), context.Background()
			if resources == nil {
				return nil, errors.New("the gear's caches are not open")
			}
			missing := resources.AccessCache(ctx, label, func(cache service.Cache) { result, err = operate(ctx, cache, key, []byte(value)) })
			if missing != nil {
				return nil, fmt.Errorf("cache %q: %w", label, missing)
			}
			return result, err
		}, errors.Join(labelErr, keyErr)
	}
}
