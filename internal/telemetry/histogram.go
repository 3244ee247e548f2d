package telemetry

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

var boundsMS = [...]float64{0.001, 0.01, 0.1, 1, 5, 10, 50, 100, 500, 1000, 5000, 30000}

// Histogram is a timer with buckets. The zero value is empty, and it has no lock.
type Histogram struct {
	total   time.Duration
	buckets [len(boundsMS) + 1]uint64
}

// Observe records events that took some time together, as if each had taken an equal share.
func (h *Histogram) Observe(events int, took time.Duration) {
	if events > 0 {
		i, _ := slices.BinarySearch(boundsMS[:], took.Seconds()*1e3/float64(events))
		h.total += took
		h.buckets[i] += uint64(events)
	}
}

// Series returns the histogram in milliseconds, with no name yet.
func (h *Histogram) Series() Series {
	s := Series{Type: proto.Timer, Unit: "ms", Value: h.total.Seconds() * 1e3, Bounds: slices.Clone(boundsMS[:]), Buckets: slices.Clone(h.buckets[:])}
	for _, events := range h.buckets {
		s.Count += events
	}
	return s
}
