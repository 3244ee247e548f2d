package connector

import "time"

// ReadBytes is about how much one Read returns at most, unless that is a single message.
const ReadBytes = 1 << 20

// A Stride sizes reads by how fast the gear takes them. A few reads are always on their way, and
// a drain or a rebalance has to wait for those, so a slow gear gets short ones. It has no clock.
type Stride struct {
	// Pace is about how long the gear is to need for one read.
	Pace time.Duration
	// Count is how many messages the next read may have. It does not fall below Least, or 1.
	Count, Least int
	// got is how many the last read had, which ended at returned.
	got      int
	returned time.Time
}

// Next returns how many messages a read that begins now may have.
func (s *Stride) Next(now time.Time, most int) int {
	if away := now.Sub(s.returned); s.got > 0 && away > s.Pace {
		s.Count = min(s.Count, int(time.Duration(s.got)*s.Pace/away))
	}
	s.Count, s.got = min(max(s.Count, s.Least, 1), most), 0
	return s.Count
}

// Took records a read. With its bytes, which may be 0, the next is kept within ReadBytes if its messages are alike.
func (s *Stride) Took(now time.Time, messages, bytes int) {
	s.got, s.returned = messages, now
	if messages >= s.Count {
		s.Count += s.Count/4 + 1
	}
	if bytes > 0 {
		s.Count = min(s.Count, messages*ReadBytes/bytes)
	}
}
