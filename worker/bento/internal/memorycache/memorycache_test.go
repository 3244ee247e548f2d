package memorycache

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// withCache runs test on a fake clock, on which a sleep takes no time.
func withCache(t *testing.T, fields string, test func(t *testing.T, c *cache)) {
	conf, err := spec().ParseYAML(fields, nil)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		c, err := newCache(conf)
		if err != nil {
			t.Fatal(err)
		}
		test(t, c)
	})
}

// wantPresent asks both by Get and by Add, so an absent key is there afterwards.
func wantPresent(t *testing.T, c *cache, key string, want bool) {
	t.Helper()
	_, getErr := c.Get(t.Context(), key)
	addErr := c.Add(t.Context(), key, []byte("added"), nil)
	if errors.Is(getErr, service.ErrKeyNotFound) == want || errors.Is(addErr, service.ErrKeyAlreadyExists) != want {
		t.Errorf("%q should be present: %v; Get gave %v and Add %v", key, want, getErr, addErr)
	}
}

func TestAnExpiredKeyIsAbsent(t *testing.T) {
	for _, fields := range []string{"", "compaction_interval: 0s", "compaction_interval: 1ms", "compaction_interval: 24h", "shards: 7"} {
		withCache(t, "default_ttl: 10s\n"+fields, func(t *testing.T, c *cache) {
			wantPresent(t, c, "key", false)
			_ = c.Set(t.Context(), "longer", nil, new(time.Minute))
			time.Sleep(9 * time.Second)
			wantPresent(t, c, "key", true)
			time.Sleep(time.Second)
			wantPresent(t, c, "key", false)
			wantPresent(t, c, "key", true)
			wantPresent(t, c, "longer", true)
			_ = c.Delete(t.Context(), "longer")
			wantPresent(t, c, "longer", false)
		})
	}
}

func TestInitialValuesLastUntilTheyAreWritten(t *testing.T) {
	withCache(t, "init_values: {kept: a, written: b}", func(t *testing.T, c *cache) {
		_ = c.Set(t.Context(), "written", nil, nil)
		time.Sleep(time.Hour)
		wantPresent(t, c, "written", false)
		wantPresent(t, c, "kept", true)
	})
}

func TestNothingExpiresWithAnEmptyInterval(t *testing.T) {
	withCache(t, `compaction_interval: ""`, func(t *testing.T, c *cache) {
		_ = c.Set(t.Context(), "key", nil, new(time.Second))
		time.Sleep(time.Hour)
		wantPresent(t, c, "key", true)
	})
}

func TestExpiredKeysAreFreed(t *testing.T) {
	withCache(t, "default_ttl: 10s", func(t *testing.T, c *cache) {
		for i := range 1000 {
			wantPresent(t, c, strconv.Itoa(i), false)
			time.Sleep(time.Second)
		}
		if held := len(c.shards[0].entries); held > 70 {
			t.Errorf("it holds %d keys", held)
		}
	})
}
