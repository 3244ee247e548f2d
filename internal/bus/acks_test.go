package bus

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestHeldMessagesAreRenewedAtEverySecondRound(t *testing.T) {
	r := &Reader{held: map[position]*Delivery{}}
	for round, want := range []int{0, 1, 1, 2, 2, 3} {
		r.held[position{sequence: uint64(round)}] = &Delivery{msg: struct{ jetstream.Msg }{}}
		if got := len(r.dueForRenewal()); got != want {
			t.Errorf("round %d renews %d messages, want %d", round, got, want)
		}
	}
}
