package differential

import (
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/proto"
)

// oddBodies are given to every processor tree.
var oddBodies = []string{
	``, ` `, "\n", `null`, ` null `, `true`, `0`, `-0`, `12.50`, `1e400`, `""`, `"text"`, `"{\"a\":1}"`, `"\ud800"`,
	`{}`, `{ }`, `[]`, `[ ]`, `[[]]`, `[null]`, `[1, "two", {"a": 3}, [4], null]`, `[{"id":1,"a":1},{"id":2},{"id":1,"a":"x"}]`,
	`{"a":1,"a":2}`, `{"a":{"x":1},"a":{"y":2}}`, `{"a":1,"\u0061":2}`, `{"A":1,"ID":2}`, `{"":{"":0}}`, `{"user.name":"dotted"}`,
	`{"a":1} `, "{\"a\":1}\n", "\t{\"a\":1}\r\n", `{"a":1}{"a":2}`, "{\"a\":1}\n{\"a\":2}", `{"a":1} x`, `{"a":1}}`, `{"a":1}]`, `1 2`,
	`{"a":1`, `{"a":1,}`, `[1,]`, `{"a"}`, `{a:1}`, `{'a':1}`, `{"a":01}`, `{"a":1.}`, `{"a":.5}`, `{"a":+1}`, `{"a":1e}`, `{"a":-}`,
	`{"a":NaN}`, `{"a":tru}`, `{"a":"\x"}`, `{"a":"\u12"}`, "{\"a\":\"raw\ttab\"}", "{\"a\":\"\x00\"}", "\xef\xbb\xbf{\"a\":1}",
	// A reader that skips the fields that nobody asks for still has to find these.
	`{"id":1,"a":2,"unread":[1,,2]}`, `{"id":1,"a":2,"unread":"\q"}`, `{"id":1,"a":2,"unread":{"x":1]}`, `{"id":1,"a":2,"unread":1e+}`,
	`GET /index 200`, "one\ntwo\n\nthree\n", `a,b`, "\xff\xfe\x00", `<a href="x">&</a>`,
	nested(`{"a":`, `1`, `}`, 70), nested(`[`, ``, `]`, 600),
	// The engine's decoder stops at a depth of 10,000.
	`{"id":1,"unread":` + nested(`[`, ``, `]`, 10_000) + `}`,
}

func nested(opening, core, closing string, depth int) string {
	return strings.Repeat(opening, depth) + core + strings.Repeat(closing, depth)
}

var (
	numberTexts = []string{
		`0`, `1`, `2`, `3`, `7`, `-4`, `250`, `1.5`, `-0`, `-0.0`, `1.0`, `1.10`, `0.1`, `1e2`, `1E+2`, `1e-7`, `0.000001`, `1e21`, `1e400`, `5e-324`,
		`9007199254740993`, `9223372036854775807`, `9223372036854775808`, `-9223372036854775809`, `18446744073709551616`,
		`123456789012345678901234567890`, `0.1234567890123456789012345`,
	}
	stringTexts = []string{
		`"x"`, `"gold"`, `""`, `"12"`, `"GET /index 200"`, `"<b>&amp;</b>"`, `"\u003c\u0026"`, `"\"quoted\" \\ \/"`, `"\b\f\n\r\t"`, `"\u0000\u001f"`,
		"\"\x7f\"", `"é世😀"`, `"\u00E9\ud83d\ude00"`, `"\ud800"`, `"\udc00\ud800x"`, "\"\u2028\"", "\"\u2029\"", `"\u2028"`, "\"\ufffd\"",
		"\"bad \xff\xc3\"", "\"\xed\xa0\x80\"", `"{\"a\": [1.0]}"`,
	}
	keyTexts = []string{`"a"`, `"b"`, `"id"`, `"name"`, `"\u0061"`, `"Z"`, `""`, `"<k>"`, `"é"`, "\"\xff\"", `"\ud800"`, `"x.y"`}
)

// A writer writes JSON that is valid, but as no encoder would write it.
type writer struct{ *rand.Rand }

func (w writer) oneOf(texts ...string) string { return texts[w.IntN(len(texts))] }

func (w writer) space() string { return w.oneOf("", "", "", "", "", " ", "  ", "\t", "\n", "\r\n") }

func (w writer) enclose(opening string, elements []string, closing string) string {
	return opening + w.space() + strings.Join(elements, w.space()+","+w.space()) + w.space() + closing
}

func (w writer) member(key, value string) string { return key + w.space() + ":" + w.space() + value }

func (w writer) upTo(most int, next func() string) (texts []string) {
	for range w.IntN(most + 1) {
		texts = append(texts, next())
	}
	return texts
}

func (w writer) value(depth int) string {
	switch n := w.IntN(10); {
	case n < 2 && depth > 0:
		return w.enclose("{", w.upTo(3, func() string { return w.member(w.oneOf(keyTexts...), w.value(depth-1)) }), "}")
	case n < 3 && depth > 0:
		return w.enclose("[", w.upTo(3, func() string { return w.value(depth - 1) }), "]")
	case n < 6:
		return w.oneOf(numberTexts...)
	case n < 9:
		return w.oneOf(stringTexts...)
	}
	return w.oneOf("null", "true", "false")
}

// document mostly has the fields that the generated Bloblang reads, with the types that it expects.
func (w writer) document() string {
	item := func() string {
		return w.enclose("{", []string{w.member(`"id"`, strconv.Itoa(w.IntN(9))), w.member(`"a"`, w.value(1))}, "}")
	}
	var members []string
	for _, field := range [][2]string{
		{`"id"`, strconv.Itoa(w.IntN(60))},
		{`"a"`, w.oneOf(numberTexts...)},
		{`"b"`, w.value(3)},
		{`"name"`, w.oneOf(stringTexts...)},
		{`"user"`, w.enclose("{", []string{w.member(`"name"`, w.oneOf(stringTexts...)), w.member(`"b"`, w.value(1))}, "}")},
		{`"items"`, w.enclose("[", w.upTo(4, item), "]")},
	} {
		switch w.IntN(16) {
		case 0:
		case 1:
			members = append(members, w.member(field[0], w.value(2)))
		default:
			members = append(members, w.member(field[0], field[1]))
		}
	}
	members = append(members, w.upTo(1, func() string { return w.member(w.oneOf(keyTexts...), w.value(2)) })...)
	w.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return w.space() + w.enclose("{", members, "}") + w.space()
}

// awkwardInputs returns enough messages to keep several threads of a worker busy.
func awkwardInputs(seed uint64) []proto.Message {
	w := writer{rand.New(rand.NewPCG(seed, 0))}
	bodies := append([]string(nil), oddBodies...)
	for range 450 {
		bodies = append(bodies, w.document())
	}
	for range 50 {
		bodies = append(bodies, w.value(3))
	}
	w.Shuffle(len(bodies), func(i, j int) { bodies[i], bodies[j] = bodies[j], bodies[i] })
	inputs := numbered(bodies)
	for _, input := range inputs {
		if w.IntN(3) > 0 {
			input.Meta["tag"] = w.oneOf("red", "blue", "", "7", "é <&>")
		}
	}
	return inputs
}

// numbered makes messages that have their index in their ID, and in the metadata n.
func numbered(bodies []string) []proto.Message {
	inputs := make([]proto.Message, len(bodies))
	for i, body := range bodies {
		inputs[i] = proto.Message{Body: []byte(body), Meta: map[string]string{"n": strconv.Itoa(i)}}
		binary.BigEndian.PutUint32(inputs[i].ID[:], uint32(i+1))
	}
	return inputs
}
