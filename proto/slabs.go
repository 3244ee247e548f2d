package proto

import "slices"

// largestSlab keeps one huge frame from pinning its size for ever.
const largestSlab = 8192

// slabs is the memory of a parsed frame's lists. Bodies and metadata are no part of it.
type slabs struct {
	items   []Item
	answers []Answer
	outputs []Output
}

// take returns n zero values from a slab that has been reset.
func take[T any](slab *[]T, n int) []T {
	*slab = slices.Grow(*slab, max(1, n))[:n]
	return slices.Clip(*slab)
}

// reset makes the memory fit for the next frame, and lets go of all that the last one referred to.
func (s *slabs) reset() {
	s.items, s.answers, s.outputs = emptied(s.items), emptied(s.answers), emptied(s.outputs)
}

func emptied[T any](slab []T) []T {
	if len(slab) > largestSlab {
		return nil
	}
	clear(slab)
	return slab[:0]
}
