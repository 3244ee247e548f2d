package fastjson

const (
	// spareSize is the most members that a Go map holds before it grows.
	spareSize = 8
	// mostSpares bounds the memory that stays in use.
	mostSpares = 256
)

// Spares lends maps to one document after another, where each is done with before the next. To make
// them anew would be much of the cost of decoding. The zero value is ready, and nil lends nothing.
type Spares struct {
	free, lent []map[string]any
}

func (s *Spares) take(size int) map[string]any {
	if s == nil || size > spareSize || len(s.lent) == mostSpares {
		return make(map[string]any, size)
	}
	var object map[string]any
	if last := len(s.free) - 1; last >= 0 {
		object, s.free[last], s.free = s.free[last], nil, s.free[:last]
	} else {
		object = map[string]any{}
	}
	s.lent = append(s.lent, object)
	return object
}

// Reclaim empties the objects that it has lent. Nothing may use those documents again, or any part of them that is an object or an array.
func (s *Spares) Reclaim() {
	for _, object := range s.lent {
		if len(object) <= spareSize {
			clear(object)
			s.free = append(s.free, object)
		}
	}
	s.Disown()
}

// Disown leaves the objects that it has lent to their documents, for good.
func (s *Spares) Disown() {
	clear(s.lent)
	s.lent = s.lent[:0]
}
