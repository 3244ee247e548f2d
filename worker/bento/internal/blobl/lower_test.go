package blobl

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"pgregory.net/rapid"
)

var bracketed = []string{
	`a[0]`, `a[b[1:]:-1][::c]`, "root = a[ # why\n 1 :\n]\nb = [1][0]", `match { a[0] => b[:], _ => {"k": c[1:2]} }`, `${! a[0] }[1]${{! a[0] }}`,
	`a[1 +]`, `a[0] + (`, `a[1:2:3:4]`, `root.a[0] = 1`, `a[x -> x[0]:if b { 1 }]`,
}

// withBrackets is syntaxOnly with the methods that Lower calls.
var withBrackets = func() *bloblang.Environment {
	env, slice := bloblang.NewEnvironment(), bloblang.NewPluginSpec()
	for _, name := range sliceParameters {
		slice.Param(bloblang.NewQueryParam(name, true).Optional())
	}
	_ = env.RegisterMethodV2(IndexMethod, bloblang.NewPluginSpec().Param(bloblang.NewQueryParam("index", true)), nil)
	_ = env.RegisterMethodV2(SliceMethod, slice, nil)
	return env.WithDisabledImports().Deactivated()
}()

// checkLowering holds of any text.
func checkLowering(t fataler, text string) {
	noFiles := func(string) ([]byte, error) { return nil, errors.ErrUnsupported }
	lowered, interpolated := Lower(text), LowerInterpolation(text)
	if lines := strings.Count(text, "\n"); strings.Count(lowered, "\n") != lines || strings.Count(interpolated, "\n") != lines {
		t.Fatalf("%q has other lines as %q or %q", text, lowered, interpolated)
	}
	for column := range min(len(lowered), 80) {
		PlaceOfLoweredError(text, 1, column)
	}
	// Lowering nests further, and so may pass the parser's bound.
	if strings.Count(text, "[") > 100 || len(text) > maxDepth {
		return
	}
	for _, facts := range [][2]Facts{{MappingWith(text, noFiles), MappingWith(lowered, noFiles)}, {Interpolation(text), Interpolation(interpolated)}} {
		before, after := facts[0], facts[1]
		if before.Parsed() && (before.flags != after.flags || !maps.Equal(before.fields, after.fields) || !maps.Equal(before.metaKeys, after.metaKeys)) {
			t.Fatalf("%q has the facts %v, and lowered %v", text, before, after)
		}
	}
	if parseMapping(text) != nil && Lower(lowered) != lowered {
		t.Fatalf("%q has brackets left in %q", text, lowered)
	}
}

func TestLower(t *testing.T) {
	for mapping, want := range map[string]string{
		`a[0][-i]`:                    `a.bracket_index((0)).bracket_index((-i))`,
		`a[:]`:                        `a.bracket_slice()`,
		`a[1::b[0]]`:                  `a.bracket_slice(from: (1), step: (b.bracket_index((0))), )`,
		`root = [[1], "a[0]"] # a[0]`: `root = [[1], "a[0]"] # a[0]`,
		"a = b[0]\nc = (\nd = e[0]":   "a = b.bracket_index((0))\nc = (\nd = e[0]",
	} {
		if got := Lower(mapping); got != want {
			t.Errorf("%q became %q, want %q", mapping, got, want)
		}
	}
	if got := LowerInterpolation(`a[0] ${! a[0] }[1] ${{! a[0] }}`); got != `a[0] ${! a.bracket_index((0)) }[1] ${{! a[0] }}` {
		t.Errorf("got %q", got)
	}
}

func TestAMistakeKeepsItsPlaceWhenLowered(t *testing.T) {
	for mapping, want := range map[string]string{
		"a = b[0].nope()":                    "1 16",
		"a = b[1:2]; c = d[:nope()]":         "1 26",
		"a = \"é\"[0]\nb = c[\n1:\n].nope()": "4 9",
		"a = b[0]\nc = d[0] e\nf = g[0]":     "2 10",
		"a = b[0]\nc = d[1 +]":               "2 6",
	} {
		_, err := withBrackets.Parse(Lower(SplitStatements(mapping)))
		refusal, ok := errors.AsType[*bloblang.ParseError](err)
		if !ok {
			t.Fatalf("%q: %v", mapping, err)
		}
		if got := fmt.Sprint(PlaceOfLoweredError(mapping, refusal.Line, refusal.Column)); got != want {
			t.Errorf("%q: %v is at %s, want %s", mapping, err, got, want)
		}
	}
}

// Wherever the engine takes a method, it takes what brackets become.
func TestGeneratedBracketsAreLowered(t *testing.T) {
	forms := []string{`[<G><Q><G>]`, `[<G><Q><G>:<G>]`, `[<G>:<G><Q><G>]`, `[<L>:<L>:<L>]`, `[<G>:<G>:<G>]`, `[::a[<L>]][0]`}
	rapid.Check(t, func(t *rapid.T) {
		brackets := expand(t, rapid.SampledFrom(forms).Draw(t, "brackets"), 0)
		plain := expand(t, "root.out = <Q>.string()<E><S>\n", 1)
		mapping := strings.ReplaceAll(plain, ".string()", brackets)
		checkLowering(t, mapping)
		checkLowering(t, damage(t, mapping))
		if _, err := withBrackets.Parse(plain); err != nil {
			return
		}
		if _, err := withBrackets.Parse(Lower(mapping)); err != nil {
			t.Fatalf("%q became %q: %v", mapping, Lower(mapping), err)
		}
	})
}
