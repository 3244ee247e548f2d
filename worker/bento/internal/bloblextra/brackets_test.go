package bloblextra

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"pgregory.net/rapid"
)

func TestBrackets(t *testing.T) {
	expect(t, bloblang.GlobalEnvironment(), map[string]string{
		`s[1], s[-1], s[1:3], s[::-1], s.bytes()[1], s.bytes()[1:3].string()`: `"é","o","él","olléh",195,"é"`,
		`a[a[0]], a[1.7], -a[0], b[1].p, b.map_each(this.n[0])`:               `2,2,-1,15,["x","y"]`,
		`a[9] | 7, a[:2].append(9), a`:                                        `7,[1,2,9],[1,2,3,4,5]`,
		`a[1::9223372036854775807], a[::-9223372036854775807]`:                `[2],[5]`,
		`a[-9::-1], a[3:-9:-1], a[3:1:2], a[1:-1]`:                            `[1],[4,3,2,1],[],[2,3,4]`,

		`a[-9]`:     `error: index -9 out of bounds for length 5`,
		`a[3:1]`:    `error: start (3) is after its end (1)`,
		`a[::0]`:    `error: cannot be zero`,
		`o["k"]`:    `error: index: expected number value, got string`,
		`a[:n]`:     `error: slice end: expected number value, got null`,
		`this.o[0]`: "error: expected array or string value, got object from field `this.o`",
		`n[0:1]`:    `error: got null`,

		"1,\n2]\nroot = [a[\n9]": `error: (line 3)`,
	})
}

// modelSlice returns the places that brackets select, by asking of each whether it is one.
func modelSlice(length int, from, to, step *int) (places []int, ok bool) {
	stride := 1
	if step != nil {
		stride = *step
	}
	if stride == 0 || (stride == 1 && from != nil && to != nil && *from > *to && (*from < 0) == (*to < 0)) {
		return nil, false
	}
	place := func(bound int) int {
		if bound < 0 {
			return bound + length
		}
		return bound
	}
	for i := range length {
		if stride > 0 && (from == nil || i >= place(*from)) && (to == nil || i < place(*to)) {
			places = append(places, i)
		} else if stride < 0 && (from == nil || i <= max(0, place(*from))) && (to == nil || i > place(*to)) {
			places = slices.Insert(places, 0, i)
		}
	}
	var every []int
	for i := 0; i < len(places); i += max(stride, -stride) {
		every = append(every, places[i])
	}
	return every, true
}

func TestBracketsAgreeWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			characters := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d", "é", "北", "😀"}), 0, 6).Draw(t, "characters")
			document := map[string]any{"array": append([]string{}, characters...), "text": strings.Join(characters, "")}
			bounds, written := make([]*int, 3), make([]string, rapid.IntRange(1, 3).Draw(t, "parts"))
			for i := range written {
				bounds[i] = rapid.Ptr(rapid.IntRange(-8, 8), len(written) > 1).Draw(t, "bound")
				if bounds[i] != nil {
					field := fmt.Sprint("bound", i)
					document[field] = *bounds[i]
					written[i] = rapid.SampledFrom([]string{fmt.Sprint(*bounds[i]), "this." + field, "\n" + field + " + 0 # why\n"}).Draw(t, "form")
				}
			}

			places, ok := modelSlice(len(characters), bounds[0], bounds[1], bounds[2])
			picked := []string{}
			for _, place := range places {
				picked = append(picked, characters[place])
			}
			want := map[string]any{"array": picked, "text": strings.Join(picked, "")}
			if len(written) == 1 {
				ok = -len(characters) <= *bounds[0] && *bounds[0] < len(characters)
			}
			if len(written) == 1 && ok {
				one := characters[(*bounds[0]+len(characters))%len(characters)]
				want = map[string]any{"array": one, "text": one}
			}

			body, _ := json.Marshal(document)
			for field, value := range want {
				query := "this." + field + "[" + strings.Join(written, ":") + "]"
				text, _ := json.Marshal(value)
				if got := evaluate(bloblang.GlobalEnvironment(), query, string(body)); (ok && got != string(text)) || ok == strings.HasPrefix(got, "error: failed assignment") {
					t.Fatalf("%s of %s is %s, want %s (%v)", query, body, got, text, ok)
				}
			}
		}
	})
}
