package httpcall

import (
	"slices"
	"testing"
	"time"
)

func TestOnlyABackoffLengthensThePause(t *testing.T) {
	p := pause{first: 1, longest: 5}
	var got []time.Duration
	for _, backsOff := range []bool{true, false, true, false, true, true, true} {
		got = append(got, p.next(backsOff))
	}
	if !slices.Equal(got, []time.Duration{1, 1, 2, 2, 4, 5, 5}) {
		t.Errorf("got %d", got)
	}
}
