package scenario

import (
	"strings"
	"testing"
)

func TestVariables(t *testing.T) {
	o := env(map[string]string{"A": "a", "N": "7", "EMPTY": "", "AGAIN": "${A}"})
	for text, want := range map[string]any{
		"${A}-${A}":            "a-a",
		"${N}":                 7,
		"${UNSET:5}":           5,
		"'${N}'":               "7",
		"${EMPTY:true}":        true,
		"x${EMPTY}":            "x",
		"${EMPTY}":             nil,
		"${U:http://h:1/}":     "http://h:1/",
		"[${A}, ${N}]":         []any{"a", 7},
		"{${A}: ${N}}":         map[string]any{"a": 7},
		"${AGAIN}":             "${A}",
		"${{A}} ${{U:x}}":      "${A} ${U:x}",
		"$1 ${! this.a } ${A":  "$1 ${! this.a } ${A",
		`${U:${! meta("k") }}`: `${! meta("k") }`,
		`"${U:a\tb}"`:          "a\tb",
		`'${U:it''s}'`:         "it's",
		"x # ${UNSET}":         "x",
	} {
		t.Run(text, func(t *testing.T) {
			equal(t, written(t, mustParse(t, "http: "+text, o).Gears[0].Bento)["http"], want)
		})
	}
}

func TestValuesStayText(t *testing.T) {
	const text = "http:\n- ${V}\n- '${V}'\n- \"${V}\"\n- [${V}]\n- |-\n  ${V}\n- >-\n  ${V}\nlogger: x\n"
	for _, v := range []string{"a\nb: c", "\n\tx\n", "a\r\nb", `"'\`, "a: b", "a # b", "[a, b]", "*a", "null", "<<", " a ", "2024-01-02", "\x1b"} {
		config := mustParse(t, text, env(map[string]string{"V": v})).Gears[0].Bento
		equal(t, written(t, config)["http"], any([]any{v, v, v, []any{v}, v, v}))
		equal(t, value(config, "logger").Line, 10)
	}
}

func TestBadValues(t *testing.T) {
	for v, want := range map[string]string{"\xff": "not UTF-8", strings.Repeat("x", 1<<20): "more than 16 MiB"} {
		_, err := Parse("s.yaml", []byte("http: "+strings.Repeat("${V}", 20)), env(map[string]string{"V": v}))
		contains(t, err, want)
	}
}
