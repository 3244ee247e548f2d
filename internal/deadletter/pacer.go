package deadletter

import "runtime"

const collectEvery = 32 << 20

// pacer keeps memory flat during a long read. Each block that the server has
// read outlives several garbage collections, so the runtime takes it for live,
// collects ever less often, and lets the heap grow to the size of the store.
type pacer struct{ bytes int }

// passed notes that a read has moved over so much of the store.
func (p *pacer) passed(bytes int) {
	if p.bytes += bytes; p.bytes >= collectEvery {
		p.bytes = 0
		runtime.GC()
	}
}
