package blobl

import (
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure/extended"
	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"
)

// syntaxOnly parses without reading a file or building a plugin.
var syntaxOnly = bloblang.GlobalEnvironment().WithDisabledImports().Deactivated()

type fataler interface{ Fatalf(string, ...any) }

// compareWithEngine checks that what the engine parses is parsed here too, with the same calls.
func compareWithEngine(t fataler, mapping string) (accepted bool) {
	if _, err := syntaxOnly.Parse(mapping); err != nil {
		return false
	}
	facts := Mapping(mapping)
	if !facts.Parsed() {
		t.Fatalf("only the engine parses %q", mapping)
	}
	// The engine still has to parse it with nothing but the calls that were found.
	var functions, methods []string
	syntaxOnly.WalkFunctions(func(name string, _ *bloblang.FunctionView) {
		if !facts.calls[Call{Name: name}] {
			functions = append(functions, name)
		}
	})
	syntaxOnly.WalkMethods(func(name string, _ *bloblang.MethodView) {
		if !facts.calls[Call{Name: name, IsMethod: true}] {
			methods = append(methods, name)
		}
	})
	if _, err := syntaxOnly.WithoutFunctions(functions...).WithoutMethods(methods...).Parse(mapping); err != nil {
		t.Fatalf("a call was missed in %q: %v", mapping, err)
	}
	if _, err := syntaxOnly.Parse(AsStatements(mapping, nil) + "\nroot = 1"); err != nil {
		t.Fatalf("no statement can follow %q: %v", AsStatements(mapping, nil), err)
	}
	return true
}

func TestTheEnginesExamplesParse(t *testing.T) {
	var examples []bloblang.TemplateExampleData
	syntaxOnly.WalkFunctions(func(_ string, view *bloblang.FunctionView) {
		examples = append(examples, view.TemplateData().Examples...)
	})
	syntaxOnly.WalkMethods(func(_ string, view *bloblang.MethodView) {
		examples = append(examples, view.TemplateData().Examples...)
		for _, category := range view.TemplateData().Categories {
			examples = append(examples, category.Examples...)
		}
	})
	accepted := 0
	for _, example := range examples {
		if compareWithEngine(t, example.Mapping) {
			accepted++
		}
	}
	if accepted < 200 {
		t.Errorf("the engine parsed only %d examples", accepted)
	}
}

var oddMappings = []string{
	"if = 1", "if == 1", "match = 1", "meta.a = 1", "meta == 1", "meta  = {}", "from = 1", "1 -> 2", "true_ -> 1", "1.5.a.0", "--1", "!-a.b.(1)",
	"if a {}\nelse = 1", "if a {\n import = 1\n map = 2\n}", "if a { b }", "match {} {}", "match \n{}", "match {a: 1} {}", "a||b|c", "a -\n1",
	"match { (_) => 1, _a => 2, }", `let "a b" = ""`, `map "a b" {}`, `""""a"""`, "this.a = 1", "range(1, 2,\n)", "{1.string(): 2}",
}

func TestOddMappingsParse(t *testing.T) {
	for _, mapping := range oddMappings {
		compareWithEngine(t, mapping)
	}
}

// damage replaces a few bytes of a text, which often leaves it valid in a way that the grammar of the tests does not know.
func damage(t *rapid.T, text string) string {
	from := rapid.IntRange(0, len(text)).Draw(t, "from")
	to := min(len(text), from+rapid.IntRange(0, 3).Draw(t, "length"))
	return text[:from] + rapid.SampledFrom(strings.Split(" '\n''.'-'!'\"'#'{'}'('='_':',' -> 'if 'match '|'$", "'")).Draw(t, "with") + text[to:]
}

func TestGeneratedMappingsParse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 5 {
			mapping := drawMapping(t)
			compareWithEngine(t, mapping)
			compareWithEngine(t, damage(t, mapping))

			text := damage(t, expand(t, "$ ${!<Q> }${{! a }} ${! <Q>}", 1))
			if _, err := service.NewInterpolatedString(text); err == nil && !Interpolation(text).Parsed() {
				t.Fatalf("only the engine parses %q", text)
			}
		}
	})
}

func TestDeepNestingIsRefused(t *testing.T) {
	for _, around := range [][2]string{
		{"(", ")"}, {"[", "]"}, {`{"a":`, "}"}, {"f(", ")"}, {"x -> ", ""}, {"", ".a"}, {"", "[0]"}, {"if a { ", " }"},
		{"match { ", " => 1 }"}, {"match { ", ": 1 } {}"}, {"match ", " {}"},
	} {
		nest := func(depth int) string {
			return strings.Repeat(around[0], depth) + "a" + strings.Repeat(around[1], depth)
		}
		// Reading any level twice would take for ever at this depth.
		if !Mapping(nest(100)).Parsed() || Mapping(nest(100_000)).Parsed() {
			t.Errorf("%q is not parsed to a bound", around)
		}
	}
	if Mapping(strings.Repeat("if a {\n", 100_000) + "b = 1" + strings.Repeat("}", 100_000)).Parsed() {
		t.Error("blocks are not parsed to a bound")
	}
	if !Mapping("a" + strings.Repeat(" || a", 10_000)).Parsed() {
		t.Error("a long operation was taken for a deep one")
	}
}

func FuzzParse(f *testing.F) {
	for _, seeds := range [][]string{statements, oddMappings, {`a[1:][0]; b`, `${! error() } ${{! a }}`, `from "a"`, `import "a"`}, bracketed} {
		for _, seed := range seeds {
			f.Add(seed)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		itself := func(string) ([]byte, error) { return []byte(text), nil }
		facts := MappingWith(text, itself)
		Interpolation(text)
		Queries(text)
		AsStatements(text, itself)
		AfterInterpolatedCalls(text, "error", ".a()")
		for _, rewritten := range []string{EndComment(SplitStatements(text)), OfOneMessage(text), AfterCalls(text, "error", ".a()")} {
			if facts.Parsed() && !MappingWith(rewritten, itself).Parsed() {
				t.Fatalf("%q became %q", text, rewritten)
			}
		}
		checkLowering(t, text)
		// The engine's parser takes time that doubles with each level.
		if len(text) < 60 && compareWithEngine(t, text) && Lower(text) != text {
			t.Fatalf("the engine takes %q as it is, and it became %q", text, Lower(text))
		}
	})
}
