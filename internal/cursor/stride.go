package cursor

import (
	"sync"
	"time"
)

// Stride says how many records one emit may hold. A checkpoint moves by whole emits, so
// each is kept to what the gears downstream settle in a quarter of a second at most.
// The zero value starts at one record. It is safe for concurrent use.
type Stride struct {
	mu sync.Mutex
	// current counts the records settled in the second that began at since, and previous those of the second before.
	current, previous int
	since             time.Time
	unsettled         int
}

// Emitted counts records that have been emitted.
func (s *Stride) Emitted(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsettled += count
}

// Settled counts records that have been settled.
func (s *Stride) Settled(count int, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(now)
	s.current, s.unsettled = s.current+count, s.unsettled-count
}

// Records returns the size of the next emit.
func (s *Stride) Records(now time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(now)
	// More than queues hold are in a window or a large batch, and will be settled together.
	const queued = 1024
	return max(1, (s.previous+s.current)/8, (s.unsettled-queued)/16)
}

func (s *Stride) advance(now time.Time) {
	switch age := now.Sub(s.since); {
	case age >= 2*time.Second:
		s.previous, s.current, s.since = 0, 0, now
	case age >= time.Second:
		s.previous, s.current, s.since = s.current, 0, s.since.Add(time.Second)
	}
}
