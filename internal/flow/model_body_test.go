package flow_test

import "encoding/binary"

const (
	maxMessage = 2 << 20
	mostBodies = 1 << 20
	numberSize = 4
	// Past plentyOfBodies, workers no longer split, so that a world stays small.
	plentyOfBodies = 1500
)

// All bodies are slices of one array, so that large ones cost nothing. It counts up, so each body begins with its own number.
var allBodies = func() (all []byte) {
	for n := range uint32(mostBodies + maxMessage/numberSize + 1) {
		all = binary.BigEndian.AppendUint32(all, n)
	}
	return all
}()

func numberOf(body []byte) int { return int(binary.BigEndian.Uint32(body)) }

func isSameBody(a, b []byte) bool { return numberOf(a) == numberOf(b) && len(a) == len(b) }

// newBody returns a body of about size bytes, or now and then one that is too large.
func (w *world) newBody(size int) []byte {
	w.bodies++
	size = max(numberSize, size-w.random.IntN(size/2+1))
	if w.oneIn(200) {
		size = maxMessage + 1
	}
	return allBodies[w.bodies%mostBodies*numberSize:][:size]
}

// isOneIn picks one body in n, the same ones each time for the same salt. With an n of 0 it picks none.
func isOneIn(n int, body []byte, salt int) bool {
	mixed := uint64(numberOf(body)+salt*mostBodies) * 0x9e3779b97f4a7c15
	mixed = (mixed ^ mixed>>31) * 0xbf58476d1ce4e5b9
	return n > 0 && (mixed>>32)%uint64(n) == 0
}
