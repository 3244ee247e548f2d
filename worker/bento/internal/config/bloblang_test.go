package config

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

func TestSplitStatements(t *testing.T) {
	for mapping, want := range map[string]string{
		`root = this; root.a = 1`:      "root = this\n root.a = 1",
		"a = 1;\r\nb = 2;":             "a = 1\n\r\nb = 2\n",
		`a = "x;y"; b = "\";"; c`:      "a = \"x;y\"\n b = \"\\\";\"\n c",
		`a = "\\"; b`:                  "a = \"\\\\\"\n b",
		"a = \"\"\"x;\n\";y\"\"\"; b":  "a = \"\"\"x;\n\";y\"\"\"\n b",
		"a = 1 # it's \"odd; so\nb; c": "a = 1 # it's \"odd; so\nb\n c",
		`a = "#"; b`:                   "a = \"#\"\n b",
	} {
		if got := SplitStatements(mapping); got != want {
			t.Errorf("%q gave %q, want %q", mapping, got, want)
		}
	}
}

func TestCodeLeavesOutStringsAndComments(t *testing.T) {
	if got, want := Code("root = \"counter()\" + this.a # meta\nb = \"\"\"@\n\"\"\""), "root = \"\" + this.a \"\"\nb = \"\""; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAsksForFailures(t *testing.T) {
	for check, want := range map[string]bool{
		"errored()": true, "this.a || errored()": true, "root = errored() == true": true,
		"let n = 1\nroot = errored()": true, "if errored() { true } else { false }": true, "!this.a && errored()": true,
		"": false, "!errored()": false, "! errored()": false, "!(errored())": false, "errored().not()": false,
		"errored() == false": false, "errored() != true": false, `this.a == "errored()"`: false, "this.a # errored()": false,
	} {
		if asksForFailures(check) != want {
			t.Errorf("%q should give %t", check, want)
		}
	}
}

func TestUserPath(t *testing.T) {
	for path, want := range map[string]string{
		"root.input.gearbox_host.pipeline.processors.1":                        "pipeline.processors.1",
		"input.gearbox_host.processors.0":                                      "input.processors.0",
		"input.gearbox_host.input.broker.inputs.2":                             "input.broker.inputs.2",
		"root.output.switch.cases.0":                                           "output.switch.cases.0",
		"output.broker.outputs.0.processors.0.gearbox_policy.gearbox_policy.1": "output.broker.batching.processors.1",
	} {
		if got := UserPath(path); got != want {
			t.Errorf("%s gave %s, want %s", path, got, want)
		}
	}
}

func TestTidySplitsOnlyBloblang(t *testing.T) {
	user, err := tree.Parse(`pipeline: {processors: [{mapping: a;b}, {http: {headers: {check: a;b}}}, {log: {message: a;b, fields: {mapping: a;b}}}]}`)
	if err != nil {
		t.Fatal(err)
	}
	text, err := tree.Render(Tidy(user))
	if err != nil || strings.Count(text, "a;b") != 3 || !strings.Contains(text, `mapping: "a\nb"`) {
		t.Errorf("got %s and %v", text, err)
	}
}

func FuzzBloblangText(f *testing.F) {
	for _, seed := range []string{`root = this; root.é = "a;\"b" # c;d`, "a = \"\"\";\n\"\"\";\r\n;b", `"${X} \${! y }";"`, " \ta\n\n", "\u2028;\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, mapping string) {
		if !utf8.ValidString(mapping) {
			return // A scenario is UTF-8.
		}
		split := SplitStatements(mapping)
		if strings.ReplaceAll(split, ";", "\n") != strings.ReplaceAll(mapping, ";", "\n") {
			t.Fatalf("%q became %q", mapping, split)
		}
		if strings.Contains(Code(split), ";") {
			t.Fatalf("%q keeps a semicolon in its code", split)
		}
		lines := strings.Split(mapping, "\n")
		for i, statement := range strings.Split(split, "\n") {
			line, column := Unsplit(mapping, i+1, 1)
			if !strings.HasPrefix(string([]rune(lines[line-1])[column-1:]), statement) {
				t.Fatalf("%q is not at %d:%d of %q", statement, line, column, mapping)
			}
		}
		text, err := tree.Render(tree.Object("mapping", mapping))
		if err != nil || strings.Contains(text, "${") {
			t.Fatalf("%q is rendered as %q: %v", mapping, text, err)
		}
		if parsed, err := tree.Parse(text); err != nil || tree.Text(parsed, "mapping") != mapping {
			t.Fatalf("%q does not come back from %q: %v", mapping, text, err)
		}
	})
}
