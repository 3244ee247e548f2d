// Package memorycache is the cache called memory. It takes the place of the engine's, in
// which a key that has expired cannot be added again until some other write has removed it.
package memorycache

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// shortestInterval keeps a short compaction_interval from making each write look at every key.
const shortestInterval = time.Second

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().Summary("Keeps keys in the worker's memory until they expire.").Fields(
		service.NewDurationField("default_ttl").Description("How long a key lasts after it is written.").Default("5m"),
		service.NewDurationField("compaction_interval").
			Description("How often the memory of expired keys is freed. If this is empty, no key expires.").Default("60s"),
		service.NewStringMapField("init_values").Description("Keys to start with. They last until they are written.").Default(map[string]any{}),
		service.NewIntField("shards").Description("How many locks the keys are spread over.").Default(1),
	)
}

// Register adds the cache to env.
func Register(env *service.Environment) error {
	return env.RegisterCache("memory", spec(), func(conf *service.ParsedConfig, _ *service.Resources) (service.Cache, error) {
		return newCache(conf)
	})
}

type cache struct {
	defaultTTL, interval time.Duration
	expires              bool
	seed                 maphash.Seed
	shards               []shard
}

type shard struct {
	sync.RWMutex
	entries     map[string]entry
	compactedAt time.Time
}

type entry struct {
	value []byte
	// until is zero for a key that never expires.
	until time.Time
}

func (e entry) expired(now time.Time) bool { return !e.until.IsZero() && !now.Before(e.until) }

func newCache(conf *service.ParsedConfig) (*cache, error) {
	ttl, ttlErr := conf.FieldDuration("default_ttl")
	initial, initialErr := conf.FieldStringMap("init_values")
	shards, shardsErr := conf.FieldInt("shards")
	c := &cache{defaultTTL: ttl, seed: maphash.MakeSeed(), shards: make([]shard, max(1, shards))}
	interval, intervalErr := conf.FieldString("compaction_interval")
	if interval != "" {
		c.expires = true
		c.interval, intervalErr = conf.FieldDuration("compaction_interval")
	}
	for i := range c.shards {
		c.shards[i].entries = map[string]entry{}
	}
	for key, value := range initial {
		c.shardOf(key).entries[key] = entry{value: []byte(value)}
	}
	return c, errors.Join(ttlErr, initialErr, shardsErr, intervalErr)
}

func (c *cache) shardOf(key string) *shard {
	return &c.shards[maphash.String(c.seed, key)%uint64(len(c.shards))]
}

func (s *shard) find(key string, now time.Time) (value []byte, found bool) {
	e, found := s.entries[key]
	return e.value, found && !e.expired(now)
}

func (c *cache) Get(_ context.Context, key string) ([]byte, error) {
	s := c.shardOf(key)
	s.RLock()
	defer s.RUnlock()
	if value, found := s.find(key, time.Now()); found {
		return value, nil
	}
	return nil, service.ErrKeyNotFound
}

func (c *cache) Set(_ context.Context, key string, value []byte, ttl *time.Duration) error {
	s, now := c.lockToWrite(key)
	defer s.Unlock()
	s.entries[strings.Clone(key)] = c.newEntry(value, ttl, now)
	return nil
}

func (c *cache) Add(_ context.Context, key string, value []byte, ttl *time.Duration) error {
	s, now := c.lockToWrite(key)
	defer s.Unlock()
	if _, found := s.find(key, now); found {
		return service.ErrKeyAlreadyExists
	}
	s.entries[strings.Clone(key)] = c.newEntry(value, ttl, now)
	return nil
}

func (c *cache) Delete(_ context.Context, key string) error {
	s, _ := c.lockToWrite(key)
	defer s.Unlock()
	delete(s.entries, key)
	return nil
}

func (*cache) Close(context.Context) error { return nil }

// lockToWrite locks the shard of a key, and compacts it if that is due.
func (c *cache) lockToWrite(key string) (s *shard, now time.Time) {
	s = c.shardOf(key)
	s.Lock()
	now = time.Now()
	if c.expires && now.Sub(s.compactedAt) >= max(c.interval, shortestInterval) {
		maps.DeleteFunc(s.entries, func(_ string, e entry) bool { return e.expired(now) })
		s.compactedAt = now
	}
	return s, now
}

func (c *cache) newEntry(value []byte, ttl *time.Duration, now time.Time) entry {
	value = bytes.Clone(value) // Like a key, it may be a small part of a frame, and must not keep all of that in memory.
	switch {
	case !c.expires:
		return entry{value: value}
	case ttl == nil:
		return entry{value: value, until: now.Add(c.defaultTTL)}
	}
	return entry{value: value, until: now.Add(*ttl)}
}
