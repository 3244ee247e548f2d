// Package note says what a message of a gear's own input needs besides its body and metadata, which travel as
// text, to be the same message when it is delivered back.
//
// Dead letters and stored input keep notes, so their format lasts. A note is words divided by spaces. Each word is
// a letter and then a text, escaped as in a URL's query. A reader skips a word whose letter it does not know.
//
//	r  the route: the path of the input whose processors or batch policy come first
//	x  the path of the processor inside the input that failed on the message
//	B  where the body's JSON has bytes, as base64: "/" and a key or an index for each level, escaped as in a URL's path
//	T  the same for a timestamp
//	-  nothing; it only keeps a note from being empty
//
// Any other letter gives the type of the metadata whose key follows it. A key that has no word is a string.
//
//	i  int64     n  a JSON number   t  timestamp, in RFC 3339   y  bytes
//	u  uint64    b  bool            j  list or object, as JSON  Y  bytes, as "hex:" and hex
//	f  float64   z  null                                        S  string, as "hex:" and hex
//
// So "rinput.broker.inputs.1 ioffset" has a route, and a number in offset. The empty note, which is also that of
// messages from before there were notes, stands for "imod_time_unix icsv_row jheader".
package note

import (
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	routeLetter    = 'r'
	failedAtLetter = 'x'
	nothing        = "-"
)

// impliedKinds are those of the empty note.
var impliedKinds = map[string]kind{"mod_time_unix": kindInt, "csv_row": kindInt, "header": kindJSON}

// Note is a parsed note. Any goroutine may use it.
type Note struct {
	// Route is "" for the gear's top input.
	Route    string
	failedAt string
	fields   []field
	typed    []typedValue
}

type field struct {
	key  string
	kind kind
	// last saves parsing the same list again for each row of a file.
	last *atomic.Pointer[parsed]
}

type parsed struct {
	text  string
	value any
}

// Parse reads a note. What it cannot read it leaves out.
func Parse(text string) (n Note) {
	if text == "" {
		for key, kind := range impliedKinds {
			n.add(key, kind)
		}
	}
	for word := range strings.FieldsSeq(text) {
		rest, err := url.QueryUnescape(word[1:])
		switch {
		case err != nil, word == nothing:
		case word[0] == routeLetter:
			n.Route = rest
		case word[0] == failedAtLetter:
			n.failedAt = rest
		case word[0] == bytesLetter, word[0] == timestampLetter:
			n.typed = append(n.typed, parseTyped(word[0], rest))
		default:
			n.add(rest, kind(word[0]))
		}
	}
	return n
}

func (n *Note) add(key string, k kind) {
	n.fields = append(n.fields, field{key: key, kind: k, last: new(atomic.Pointer[parsed])})
}

// FailedAt returns the path of the processor that failed on the message inside its input, if one did.
// The reason is in proto.MetaError, as it is for a record that a scanner could not read.
func (n Note) FailedAt() string { return n.failedAt }

// Value returns the value that a key's text stands for, or the text if it is none of the key's type.
// A list or an object may be shared between messages, and must not be changed.
func (n Note) Value(key, text string) any {
	for _, f := range n.fields {
		if f.key == key {
			return f.value(text)
		}
	}
	return text
}

func (f field) value(text string) any {
	if last := f.last.Load(); last != nil && last.text == text {
		return last.value
	}
	value, ok := f.kind.parse(text)
	if !ok {
		return text
	}
	if f.kind == kindJSON {
		f.last.Store(&parsed{text: text, value: value})
	}
	return value
}

// format returns the note of a message whose metadata is entries, and whose document has the words typed.
func format(route, failedAt string, entries []entry, typed []string) string {
	words := slices.Clone(typed)
	if route != "" {
		words = append(words, string(routeLetter)+url.QueryEscape(route))
	}
	if failedAt != "" {
		words = append(words, string(failedAtLetter)+url.QueryEscape(failedAt))
	}
	isImplied := len(words) == 0
	for _, e := range entries {
		isImplied = isImplied && e.kind == impliedKinds[e.key]
		if e.kind != kindString {
			words = append(words, string(rune(e.kind))+url.QueryEscape(e.key))
		}
	}
	switch {
	case isImplied:
		return ""
	case len(words) == 0:
		return nothing
	}
	return strings.Join(words, " ")
}
