package blobl

import (
	"errors"
	"fmt"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

func checkRewrites(t *testing.T, rewrite func(string) string, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		if got := rewrite(text); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestSplitStatements(t *testing.T) {
	checkRewrites(t, SplitStatements, map[string]string{
		"a = 1;\r\nb = 2;":             "a = 1\n\r\nb = 2\n",
		`a = "x;y"; b = "\";"; c`:      "a = \"x;y\"\n b = \"\\\";\"\n c",
		`a = "\\"; b = "#"; c`:         "a = \"\\\\\"\n b = \"#\"\n c",
		"a = \"\"\"x;\n\";y\"\"\"; b":  "a = \"\"\"x;\n\";y\"\"\"\n b",
		"a = 1 # it's \"odd; so\nb; c": "a = 1 # it's \"odd; so\nb\n c",
	})
}

func TestUnsplit(t *testing.T) {
	if line, column := Unsplit("a = 1; b = 2\nc = \"é\"; d = 3", 4, 2); line != 2 || column != 10 {
		t.Errorf("it is at %d:%d", line, column)
	}
}

func TestTheEnginesErrorIsPlacedAtTheMistake(t *testing.T) {
	checkRewrites(t, func(mapping string) string {
		_, err := bloblang.Parse(SplitStatements(mapping))
		var refusal *bloblang.ParseError
		if !errors.As(err, &refusal) {
			t.Fatal(err)
		}
		return fmt.Sprint(PlaceOfError(mapping, refusal.Line, refusal.Column))
	}, map[string]string{
		"a = 1; b = ?":                          "1 12",
		"a = 1; b = 2\nc = \"é\"; d = ?; e = 3": "2 14",
		"# 日本語の説明\na = ?\nb = 1":                "2 5",
		"a = 1; b = (":                          "1 13",
	})
}

func TestEndComment(t *testing.T) {
	checkRewrites(t, EndComment, map[string]string{"": "", "a # b": "a # b\n", "a # b\n": "a # b\n", `"#"`: `"#"`})
}

func TestAfterCalls(t *testing.T) {
	checkRewrites(t, func(text string) string { return AfterCalls(text, "error", ".x()") }, map[string]string{
		"a = error( ).b + f(error()) # error()": "a = error( ).x().b + f(error().x()) # error()",
		`[errored(), a.error(), "error()"]`:     `[errored(), a.error(), "error()"]`,
		`match { error() => 1 }`:                `match { error().x() => 1 }`,
		`error() ?`:                             `error() ?`,
	})
	checkRewrites(t, func(text string) string { return AfterInterpolatedCalls(text, "error", ".x()") }, map[string]string{
		`error() ${! {"a": {}}.a | error() } ${{! error() }}`: `error() ${! {"a": {}}.a | error().x() } ${{! error() }}`,
		`${! error() } ${!`: `${! error() } ${!`,
	})
}

func TestOfOneMessage(t *testing.T) {
	checkRewrites(t, OfOneMessage, map[string]string{
		"a.from(b.\n from_all().length()) + \".from(\" + c.from": "a.index(b.\n string().length()) + \".from(\" + c.from",
	})
}

func TestAsStatements(t *testing.T) {
	read := filesOf(map[string]string{"lib/main": "import \"maps\"\nimport \"/abs\"\nroot = 1", "broken": "?"})
	checkRewrites(t, func(text string) string { return AsStatements(text, read) }, map[string]string{
		"a == 7":               "root = a == 7",
		"# a = b\n\"=\" # end": "# a = b\nroot = \"=\" # end",
		"if a { true }":        "root = if a { true }",
		"if a { root = true }": "if a { root = true }",
		`from "lib/main"`:      "import \"lib/maps\"\nimport \"/abs\"\nroot = 1",
		`from "gone"`:          `from "gone"`,
		`from "broken"`:        `from "broken"`,
		"a ==":                 "a ==",
	})
}

func TestQueries(t *testing.T) {
	checkRewrites(t, func(text string) string {
		before, queries, ok := Queries(text)
		return fmt.Sprintf("%s %q %t", before, queries, ok)
	}, map[string]string{
		"plain": "plain [] true", "/${! a + 1 }/${!{}}": `/ ["a + 1" "{}"] true`, "${! a": "${! a [] false",
	})
}
