package bento_test

import (
	"sync/atomic"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

// A plugin that counts its calls takes the name of a built-in, in the worker and in the engine that this binary plays.
func init() {
	var calls atomic.Int64
	err := bloblang.RegisterFunction("ksuid", func(...any) (bloblang.Function, error) {
		return func() (any, error) { return calls.Add(1), nil }, nil
	})
	if err != nil {
		panic(err)
	}
}

func TestBuiltinCallsAPluginOnceForEachMessageInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, `pipeline: {processors: [mapping: 'root = ksuid() + this.n']}`).host()
	same(t, "failed", failedOf(r.send("not JSON")), 0)
	r.pass(numbered(`{"n":0,"i":%d}`, 500)...)
	same(t, "outputs", r.bodies("out"), numbered("%d", 502)[2:]...)
}

func TestBuiltinDedupeForgetsAnExpiredKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
pipeline: {processors: [dedupe: {cache: seen, key: same}]}
cache_resources: [{label: seen, memory: {default_ttl: 20ms, compaction_interval: 1h}}]`).host()
	r.until("a second message to pass", func() bool {
		r.pass("again")
		return len(r.bodies("out")) > 1
	})
}

func TestBuiltinReadsNumbersOneWayOnEveryPath(t *testing.T) {
	each(t, map[string]string{"shortcut": "", "engine": ", noop: {}"}, func(t *testing.T, more string) {
		r := newRig(t, "supervise: {env: {BENTHOS_USE_NUMBER: 'false'}}\npipeline: {processors: [mapping: root = this"+more+"]}").host()
		r.pass(`{"a":1.10,"b":1e3}`)
		same(t, "outputs", r.bodies("out"), `{"a":1.1,"b":1000}`)
	})
}
