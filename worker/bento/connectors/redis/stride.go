package redis

import "time"

// briskTime is how soon a gear has to come back for more, if it is to get more.
const briskTime = 20 * time.Millisecond

// A stride is how many messages to ask for. Redis takes only a count, so that follows their size and the gear's pace.
type stride struct {
	count, most int
	// returned is when the last read ended.
	returned time.Time
}

// next returns the count for a read that starts now.
func (s *stride) next(now time.Time) int {
	if away := now.Sub(s.returned); !s.returned.IsZero() && away > briskTime {
		s.count = int(time.Duration(s.count) * briskTime / away)
	}
	s.count, s.returned = max(1, min(s.count, s.most)), time.Time{}
	return s.count
}

// took records a read.
func (s *stride) took(now time.Time, messages, bytes int) {
	s.returned = now
	if messages >= s.count {
		s.count += s.count/4 + 1
	}
	if bytes > 0 {
		s.count = min(s.count, messages*roundBytes/bytes)
	}
}
