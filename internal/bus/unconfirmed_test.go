package bus

import (
	"testing"
	"time"
)

func TestIDIsRenewedOnlyAfterAQuorumHasHadTimeToStore(t *testing.T) {
	m, now := Outgoing{DedupeID: "id"}, time.Now()
	for i, step := range []struct {
		quorum bool
		want   string
	}{{false, "id"}, {false, "id"}, {true, "id"}, {false, "id"}, {true, "id"}, {true, "id+1"}, {true, "id+1"}, {true, "id+2"}} {
		now = now.Add(2 * commitTime)
		m.noteUnconfirmed(step.quorum, now)
		if m.id() != step.want {
			t.Fatalf("after answer %d the id is %q, want %q", i+1, m.id(), step.want)
		}
	}
}
