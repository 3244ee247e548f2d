package scenario

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestErrors(t *testing.T) {
	const (
		bento = "gears:\n- name: a\n  type: bento\n  "
		exec  = "gears:\n- name: a\n  type: exec\n  config:\n    name: cat\n    "
		wires = "gears:\n- {name: src, type: bento, deploy: edge}\n- {name: dst, type: bento, deploy: core, ports: {inputs: [logs]}}\nwires:\n- "
	)
	bomb := "a0: &a0 [x, x]\n"
	for i := range 70 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []struct {
		text       string
		line       int
		want, hint string
	}{
		{"# nothing\n", 1, "is empty", "gearbox init"},
		{"\xff\xfeg\x00", 1, "UTF-16", "UTF-8"},
		{"a: b\nc: caf\xe9 x\n", 2, "UTF-8", "save"},
		{"a: b\nc: \x1b\n", 2, "control characters", "remove"},
		{"gears:\n\t- name: a\n", 2, "tab", "spaces"},
		{bento + "doc: x\n\tdeploy: y\n", 5, "tab", "spaces"},
		{bento + "doc:\n    a: b\n    c: d\n   e: f\nwires: []\n", 7, "invalid YAML", "indentation"},
		{bento + "doc: root = {\"a\": 1}\n", 4, "invalid YAML", "quote"},
		{bento + "doc: \"open\n  deploy: x\n", 4, "invalid YAML", "close the quote"},
		{bento + "doc: *.json\n", 4, "invalid YAML", "quote"},
		{bento + "doc: *none\n", 4, "unknown anchor", "define"},
		{bento + "doc: !errored()\n", 4, "as a tag", "quotes"},
		{bento + "type: exec\n", 4, `gear "a": duplicate key "type", first on line 3`, "remove"},
		{bento + "<<: 5\n", 4, "cannot merge", "alias"},
		{bento + "doc: {{x}}\n", 4, "a key is a mapping", "quote"},
		{"a: 1\n---\nb: 2\n", 3, "more than one YAML document", "---"},
		{"gears:\n- name:\u00a0a\n  type: bento\n", 2, "no-break space", "retype"},
		{"gears:\n- {name: a, type: ｂｅｎｔｏ}\n", 2, "type cannot be", "bento, exec"},
		{"- a\n", 1, "holds a list", "gears:"},
		{"a: &a\n  b: *a\n", 2, "inside its own anchor", "after"},
		{bomb, 18, "more than 16 MiB", "repeat less"},
		{"a: " + strings.Repeat("[", 300) + strings.Repeat("]", 300), 1, "nested", "less"},
		{"gears: []\n", 1, "no gears", "list them"},
		{"gear: [x]\n", 1, `unknown key "gear"`, `"gears"?`},
		{"gears: {a: b}\n", 1, "gears must be a list, not a mapping", "- "},
		{"gears:\n- a\n", 2, "a gear must be a mapping", "name:"},
		{"gears:\n- type: bento\n", 2, "name is missing", "name:"},
		{"gears:\n- {name: My.Gear, type: bento}\n", 2, `name cannot be "My.Gear"`, "lower-case"},
		{"gears:\n- name: a\n", 2, `gear "a": type is missing`, "bento, exec"},
		{"gears:\n- {name: a, type: bneto}\n", 2, `type cannot be "bneto"`, `"bento"?`},
		{"gears:\n- {name: a, type: exec}\n", 2, "config.name is missing", "program"},
		{"gears:\n- {name: a, type: plugin, config: {name: p, sha256: ''}}\n", 2, "sha256", "64 hex"},
		{bento + "\n- {name: a, type: bento}", 5, "duplicate gear, first on line 2", "rename"},
		{bento + "\nwire: []", 5, `unknown key "wire"`, `"wires"?`},
		{bento + "\ninput: {}", 5, "does not belong here", "config.bento"},
		{bento + "\nracks: [{name: r}, {name: r}]", 5, "duplicate rack", "rename"},
		{bento + "suprvise: {}", 4, `gear "a": unknown key "suprvise"`, `"supervise"?`},
		{bento + "replicas: 2", 4, "does not belong here", "under supervise"},
		{bento + "config: {input: {}}", 4, `unknown key "input"`, "config.bento"},
		{bento + "config: {bento: x}", 4, "config.bento must be a mapping", "key: value"},
		{bento + "config: {log_level: loud}", 4, `"loud"`, "trace, debug"},
		{bento + "ports: {input: [x]}", 4, `unknown key "input" in ports`, `"inputs"?`},
		{bento + "ports: {inputs: [x, x]}", 4, "twice", "remove"},
		{bento + "ports: {inputs: [x]}\n  config: {ports: {inputs: [y]}}", 4, "differ", "keep one"},
		{bento + "supervise: {timout: 1s}", 4, `unknown key "timout"`, `"timeout"?`},
		{bento + "supervise: {timeout: 30}", 4, "has no unit", "30s"},
		{bento + "supervise: {retry_for: -1s}", 4, `"-1s"`, "from 1ms"},
		{bento + "supervise: {replicas: 257}", 4, `"257"`, "1 to 256"},
		{bento + "supervise: {attempts: 0}", 4, `"0"`, "whole number"},
		{bento + "supervise: {memory: 256}", 4, `"256"`, "unit"},
		{bento + "supervise: {memory: '1,5GiB'}", 4, `"1,5GiB"`, "size"},
		{bento + "supervise: {on_error: dead-letter}", 4, "on_error", `"dead_letter"?`},
		{bento + "supervise: {env: [A=b]}", 4, "must be a mapping", "NAME: value"},
		{bento + "supervise: {env: {A=b}}", 4, "holds =", "NAME: value"},
		{bento + "supervise:\n    timeout: ${UNSET}", 5, `gear "a": the variable UNSET is not set`, "${{UNSET}}"},
		{bento + "doc: |\n    x\n    ${UNSET}", 6, "UNSET is not set", "default"},
		{exec + "args: -u", 6, "config.args must be a list", "[a, b]"},
		{exec + "args: [{print $1}]", 6, "config.args.0 must be a single value", "quotes"},
		{exec + `args: ["\0"]`, 6, "NUL", "remove"},
		{exec + "codec_send: line", 6, `"line"`, `"lines"?`},
		{exec + "max_buffer: -1", 6, `"-1"`, "size"},
		{exec + "sha256: x", 6, `unknown key "sha256"`, "name, args"},
		{exec + "\n  supervise: {engine: bento}", 7, "only for gears of type bento", "remove"},
		{wires + "{from: src.out}", 5, `"to" is missing`, "gear.port"},
		{wires + "{from: src, to: dst.logs}", 5, `cannot be "src"`, "gear.port"},
		{wires + "{from: scr.out, to: dst.logs}", 5, `unknown gear "scr"`, `"src"?`},
		{wires + "{from: src.out, to: dst.log}", 5, `gear "dst": no port "log"`, `"logs"?`},
		{wires + "{from: src.out, to: dst.in}", 5, `no port "in"`, "inputs: [in]"},
		{wires + "{from: src.high, to: dst.logs}", 5, `no port "high"`, "{ports: {outputs: [high]}}"},
		{wires + "{from: dst.logs, to: src.in}", 5, "wrong way", "names an output"},
		{wires + "{from: src.out, to: src.error}", 5, "wrong way", "names an output"},
		{wires + "{from: egde.src.out, to: dst.logs}", 5, `unknown rack "egde"`, `"edge"?`},
		{wires + "{from: core.src.out, to: dst.logs}", 5, `deployed to "edge"`, "leave the rack out"},
		{wires + "{from: src.out, to: dst.logs, lane: cold}", 5, `"cold"`, "hot or guaranteed"},
		{wires + "{from: src.out, to: dst.logs, lnae: hot}", 5, `"lnae"`, `"lane"?`},
		{wires + "{from: src.out, to: dst.logs}\n- {from: edge.src.out, to: dst.logs}", 6, "duplicate wire", "remove"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := Parse("s.yaml", []byte(c.text), env(nil))
			ps, _ := errors.AsType[Problems](err)
			if len(ps) != 1 || ps[0].Line != c.line || !strings.Contains(ps.Error(), c.want) || !strings.Contains(ps[0].Hint, c.hint) {
				t.Errorf("got %v\nwant one error on line %d with %q and the hint %q", err, c.line, c.want, c.hint)
			}
		})
	}
}

func TestAllErrorsComeInOrder(t *testing.T) {
	_, err := Parse("s.yaml", []byte("wires: [{from: x.out, to: a.in}]\ngears:\n- name: a\n  type: exec\n  doc: ${X}\n"), env(nil))
	problems, _ := errors.AsType[Problems](err)
	var lines []int
	for _, p := range problems {
		lines = append(lines, p.Line)
	}
	equal(t, lines, []int{1, 3, 5})
}

func TestProblemText(t *testing.T) {
	p := Problem{File: "é\x1b.yaml", Line: 12, Gear: "x", Text: "a \"b\" \\ \n\xff", Hint: "c\r"}
	equal(t, p.Error(), `é\x1b.yaml:12: gear "x": a "b" \ \n\xff`+"\n"+`hint: c\r`)
	equal(t, Problems{{Text: "a"}, {File: "f", Text: "b"}}.Error(), "a\nf: b")
}
