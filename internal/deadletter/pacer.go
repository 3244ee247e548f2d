package deadletter

import (
	"runtime"
	"runtime/metrics"
)

const collectEvery = 48 << 20

// pacer keeps memory flat during a long read. Each block that the server has
// read outlives several garbage collections, so the runtime takes it for live,
// collects ever less often, and lets the heap grow to the size of the store.
type pacer struct{ due uint64 }

// step collects garbage if enough was allocated since the read began or last did.
func (p *pacer) step() {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	allocated := sample[0].Value.Uint64()
	if allocated < p.due {
		return
	}
	if p.due != 0 {
		runtime.GC()
	}
	p.due = allocated + collectEvery
}
