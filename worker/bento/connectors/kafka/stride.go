package kafka

import "time"

const (
	// strideTime is about how long the gear is to need for one read.
	strideTime  = 100 * time.Millisecond
	leastStride = 4
)

// A stride sizes reads by how fast the gear takes them. A few reads are always on their
// way, and a drain or a rebalance has to wait for those, so a slow gear gets short ones.
type stride struct {
	size int
	// count is that of the last read, which returned at ended.
	count int
	ended time.Time
}

// next returns how many messages a read that begins now may have.
func (s *stride) next(now time.Time, most int) int {
	if held := now.Sub(s.ended); held > strideTime {
		s.size = int(time.Duration(s.count) * strideTime / held)
	} else if s.count >= s.size {
		s.size *= 2
	}
	s.size = max(s.size, leastStride)
	return min(s.size, most)
}

func (s *stride) took(count int, now time.Time) { s.count, s.ended = count, now }
