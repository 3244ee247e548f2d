package letters

import (
	"testing"

	"golang.org/x/time/rate"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/embedded"
)

func TestReplayWithNoRateLeavesOutAPurgedLetter(t *testing.T) {
	l := &Replayer{store: deadletter.NewStore(embedded.New(t.TempDir(), embedded.Options{}), "")}
	if err := l.store.Put(t.Context(), []deadletter.Letter{{ID: "kept"}}); err != nil {
		t.Fatal(err)
	}
	for id, want := range map[string]bool{"kept": true, "purged": false} {
		if due, err := l.awaitTurn(t.Context(), rate.NewLimiter(rate.Inf, 1), id); due != want || err != nil {
			t.Errorf("%s: due is %v, with error %v", id, due, err)
		}
	}
}
