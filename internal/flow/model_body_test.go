package flow_test

const (
	maxMessage = 2 << 20
	mostBodies = 1 << 20
	// Past plentyOfBodies, workers no longer split, so that a world stays small.
	plentyOfBodies = 1500
)

// All bodies are slices of one array, so that large ones cost nothing. Each is known by where it starts.
var allBodies = make([]byte, mostBodies+maxMessage+1)

func numberOf(body []byte) int { return len(allBodies) - cap(body) }

func isSameBody(a, b []byte) bool { return numberOf(a) == numberOf(b) && len(a) == len(b) }

// newBody returns a body of about size bytes, or now and then one that is too large.
func (w *world) newBody(size int) []byte {
	w.bodies++
	size -= w.random.IntN(size/2 + 1)
	if w.oneIn(200) {
		size = maxMessage + 1
	}
	return allBodies[w.bodies%mostBodies:][:size]
}

// isOneIn picks one body in n, the same ones each time for the same salt. With an n of 0 it picks none.
func isOneIn(n int, body []byte, salt int) bool {
	mixed := uint64(numberOf(body)+salt*mostBodies) * 0x9e3779b97f4a7c15
	mixed = (mixed ^ mixed>>31) * 0xbf58476d1ce4e5b9
	return n > 0 && (mixed>>32)%uint64(n) == 0
}
