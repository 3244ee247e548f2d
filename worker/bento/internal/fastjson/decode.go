// Package fastjson decodes and encodes JSON exactly as the engine does with
// encoding/json, for the values that Bloblang works on, at a fraction of the
// cost. JSON is most of what a mapping spends its time on. Whatever is unusual
// is declined or left to encoding/json, and fuzz tests hold the two equal.
package fastjson

import (
	"encoding/json"
	"math/bits"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// maxDepth is far below the depth at which encoding/json refuses a document.
const maxDepth = 500

// Decode returns the object or array in text, with json.Number for numbers. For
// any other text it returns nil. The result shares text's memory, which must not change.
//
// Where needed turns down a field of the outermost object, its value may be one that can only be encoded.
func Decode(text []byte, needed func(field string) bool) any {
	return (*Spares)(nil).Decode(text, needed)
}

// Decode is as the function of that name, with objects that s lends.
func (s *Spares) Decode(text []byte, needed func(field string) bool) any {
	d := decoder{text: unsafe.String(unsafe.SliceData(text), len(text)), needed: needed, spares: s}
	if c := d.peek(); c != '{' && c != '[' {
		return nil
	}
	value, ok := d.value(0)
	if d.peek(); !ok || d.at < len(d.text) {
		return nil
	}
	return value
}

type decoder struct {
	text   string
	at     int
	needed func(field string) bool
	spares *Spares
}

// peek skips white space and returns the next byte, or 0 at the end.
func (d *decoder) peek() byte {
	for ; d.at < len(d.text); d.at++ {
		if c := d.text[d.at]; c > ' ' || (c != ' ' && c != '\n' && c != '\t' && c != '\r') {
			return c
		}
	}
	return 0
}

// skip consumes c if it comes next.
func (d *decoder) skip(c byte) bool {
	if d.peek() != c {
		return false
	}
	d.at++
	return true
}

func (d *decoder) value(depth int) (any, bool) {
	switch d.peek() {
	case '"':
		return d.string()
	case '{':
		return d.object(depth + 1)
	case '[':
		return d.array(depth + 1)
	case 't':
		return true, d.word("true")
	case 'f':
		return false, d.word("false")
	case 'n':
		return nil, d.word("null")
	}
	start := d.at
	d.at += numberLength(d.text[start:])
	return json.Number(d.text[start:d.at]), d.at > start
}

func (d *decoder) word(word string) bool {
	if !strings.HasPrefix(d.text[d.at:], word) {
		return false
	}
	d.at += len(word)
	return true
}

type member struct {
	key   string
	value any
}

func (d *decoder) object(depth int) (any, bool) {
	d.at++
	// The members are gathered first, so that the map is made at its final size.
	members := make([]member, 0, 24)
	for more := !d.skip('}'); more; {
		if depth > maxDepth || d.peek() != '"' {
			return nil, false
		}
		key, ok := d.string()
		if !ok || !d.skip(':') {
			return nil, false
		}
		var value any
		if c := d.peek(); depth == 1 && (c == '{' || c == '[') && !d.needed(key) {
			start := d.at
			ok = d.pass(depth)
			value = opaque(d.text[start:d.at])
		} else {
			value, ok = d.value(depth)
		}
		if more = d.skip(','); !ok || (!more && !d.skip('}')) {
			return nil, false
		}
		members = append(members, member{key, value})
	}
	object := d.spares.take(len(members))
	for _, m := range members {
		object[m.key] = m.value
	}
	return object, true
}

func (d *decoder) array(depth int) (any, bool) {
	d.at++
	elements := make([]any, 0, 16)
	for more := !d.skip(']'); more; {
		if depth > maxDepth {
			return nil, false
		}
		value, ok := d.value(depth)
		if more = d.skip(','); !ok || (!more && !d.skip(']')) {
			return nil, false
		}
		elements = append(elements, value)
	}
	return append(make([]any, 0, len(elements)), elements...), true
}

func (d *decoder) string() (string, bool) {
	start := d.at + 1
	end := start + plainLength(d.text[start:])
	if end < len(d.text) && d.text[end] == '"' {
		d.at = end + 1
		return d.text[start:end], true
	}
	return d.unusualString(start, end)
}

// unusualString reads on from the first escape or non-ASCII byte.
func (d *decoder) unusualString(start, end int) (string, bool) {
	escaped := false
	for ; end < len(d.text) && d.text[end] != '"'; end++ {
		if d.text[end] < ' ' {
			return "", false
		} else if d.text[end] == '\\' {
			escaped = true
			end++
		}
	}
	if end >= len(d.text) {
		return "", false
	}
	d.at = end + 1
	text := d.text[start:end]
	if !escaped && utf8.ValidString(text) {
		return text, true
	}
	var decoded string
	err := json.Unmarshal([]byte(d.text[start-1:d.at]), &decoded)
	return decoded, err == nil
}

// plainLength returns how many leading bytes of s stand for themselves in a
// JSON string and are ASCII. It looks at eight at a time.
func plainLength(s string) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; i+8 <= len(s); i += 8 {
		b := s[i : i+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// A byte's high bit ends up set if it was set, or if a subtraction borrowed from it.
		if found := (word | (word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) & highs; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] < utf8.RuneSelf && s[i] != '"' && s[i] != '\\' {
		i++
	}
	return i
}

// numberLength returns the length of the JSON number that s starts with, or 0.
func numberLength(s string) int {
	i := 0
	is := func(a, b byte) bool {
		found := i < len(s) && (s[i] == a || s[i] == b)
		if found {
			i++
		}
		return found
	}
	digits := func() bool {
		start := i
		for i < len(s) && s[i]-'0' <= 9 {
			i++
		}
		return i > start
	}
	if is('-', '-'); !is('0', '0') && !digits() {
		return 0
	}
	if is('.', '.') && !digits() {
		return 0
	}
	if is('e', 'E') {
		if is('+', '-'); !digits() {
			return 0
		}
	}
	return i
}
