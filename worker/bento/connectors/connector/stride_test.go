package connector

import (
	"testing"
	"time"
)

func TestAStrideFitsTheMessagesAndFollowsTheGear(t *testing.T) {
	s, now := Stride{Pace: 100 * time.Millisecond, Least: 4}, time.Unix(1, 0)
	for _, c := range []struct {
		each       time.Duration
		size, want int
	}{
		{10 * time.Microsecond, 1, 512}, {5 * time.Millisecond, 1, 20}, {time.Second, 1, 4},
		{0, 0, 512}, {0, ReadBytes / 100, 100}, {0, 2 * ReadBytes, 4}, {0, 1, 512},
	} {
		for read := range 40 {
			count := s.Next(now, 512)
			if count > 512 || read > 0 && count > c.want+c.want/4+1 || read > 30 && count < c.want {
				t.Fatalf("with %v and %d bytes for each message, read %d has %d", c.each, c.size, read, count)
			}
			s.Took(now, count, count*c.size)
			now = now.Add(time.Duration(count) * c.each)
		}
	}
}
