package cursor_test

import (
	"maps"
	"testing"

	"github.com/gearbox-project/gearbox/internal/cursor"
)

func TestEachSourceOfAGearHasItsOwnPlace(t *testing.T) {
	first := cursor.ScopeOf([]byte("same"), nil)
	second := cursor.ScopeOf([]byte("same"), []cursor.Scope{first})
	kept, _ := cursor.Declare(nil, []cursor.Scope{first, second})
	step := func(scope cursor.Scope, change cursor.Kept, want string) {
		t.Helper()
		maps.Copy(kept, scope.Change(change))
		if got := cursor.Describe(kept); got != want || cursor.AtEnd(kept) != (want == "at the end of its files") {
			t.Fatalf("it stands %s, want %s; at its end: %v", got, want, cursor.AtEnd(kept))
		}
	}
	reading, begun := cursor.Begin(nil, cursor.Input{Identity: []byte("same"), Paths: []string{"a"}})
	step(first, begun, `at the start of "a"`)
	step(first, reading.MoveTo(1), "at the end of 1 of its 2 inputs")
	step(second, begun, `at the start of "a"`)
	step(second, cursor.Advance("a", cursor.Place{Count: 2}), `after record 2 of "a"`)
	step(second, reading.MoveTo(1), "at the end of its files")

	kept = cursor.Lasting(kept)
	later, _ := cursor.Begin(second.Of(kept), cursor.Input{Identity: []byte("same"), Paths: []string{"a"}})
	if place, _ := later.Place("a"); place.Count != 2 || cursor.AtEnd(kept) || !cursor.HasRead(kept) {
		t.Errorf("the next run has the place %+v, of %q", place, kept)
	}
	change, dropsPlaces := cursor.Declare(kept, []cursor.Scope{""})
	maps.Copy(kept, change)
	if left := cursor.Lasting(kept); !dropsPlaces || len(left) != 1 {
		t.Errorf("a gear with one input is left with %q", left)
	}
}
