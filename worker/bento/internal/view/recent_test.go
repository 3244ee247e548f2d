package view

import (
	"flag"
	"maps"
	"testing"

	"pgregory.net/rapid"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

func TestRecentMetaGivesWhatTheEditsMake(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SampledFrom([]string{"a", "b", ""})
		inputs := rapid.SliceOfN(rapid.MapOf(text, text), 1, 3).Draw(t, "inputs")
		anEdit := rapid.Custom(func(t *rapid.T) edit {
			return edit{key: text.Draw(t, "key"), value: text.Draw(t, "value"), deletes: rapid.Bool().Draw(t, "deletes")}
		})
		var recent RecentMeta
		var got, want []map[string]string
		for range 40 {
			meta := rapid.SampledFrom(inputs).Draw(t, "meta")
			edits := rapid.SliceOfDistinct(anEdit, func(e edit) string { return e.key }).Draw(t, "edits")
			got, want = append(got, recent.edited(meta, edits)), append(want, edited(meta, edits))
		}
		for i := range want {
			if !maps.Equal(got[i], want[i]) || (got[i] == nil) != (want[i] == nil) {
				t.Fatalf("output %d has %v, want %v", i, got[i], want[i])
			}
		}
	})
}

func TestEqualEditsShareOneMap(t *testing.T) {
	var recent RecentMeta
	a, b := edit{key: "a", value: "1"}, edit{key: "b", value: "2"}
	first := recent.edited(nil, []edit{a, b})
	recent.edited(nil, []edit{a})
	if !isOneMap(first, recent.edited(nil, []edit{b, a})) {
		t.Error("a second map was made")
	}
}
