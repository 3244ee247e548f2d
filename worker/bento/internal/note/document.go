package note

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The letters of the values in a document that JSON turns into strings.
const (
	bytesLetter     = 'B'
	timestampLetter = 'T'
)

// A typedValue is where one of those stands.
type typedValue struct {
	letter byte
	path   []string
}

// appendTyped appends the word of each such value in a document, which stands at path.
func appendTyped(words []string, value any, path []string) []string {
	letter := bytesLetter
	switch v := value.(type) {
	case map[string]any:
		for key, child := range v {
			words = appendTyped(words, child, append(path, key))
		}
		return words
	case []any:
		for i, child := range v {
			words = appendTyped(words, child, append(path, strconv.Itoa(i)))
		}
		return words
	case time.Time:
		letter = timestampLetter
	case []byte:
	default:
		return words
	}
	var text strings.Builder
	for _, key := range path {
		text.WriteString("/" + url.PathEscape(key))
	}
	return append(words, string(letter)+url.QueryEscape(text.String()))
}

func parseTyped(letter byte, text string) typedValue {
	path := strings.Split(text, "/")[1:]
	for i, escaped := range path {
		path[i], _ = url.PathUnescape(escaped) // What is no key matches nothing.
	}
	return typedValue{letter: letter, path: slices.Clip(path)}
}

// HasTypes reports whether the document had values that JSON has not.
func (n Note) HasTypes() bool { return n.typed != nil }

// Retype gives those their types back, in place, and returns the document.
func (n Note) Retype(document any) any {
	for _, t := range n.typed {
		document = t.restore(document, t.path)
	}
	return document
}

func (t typedValue) restore(value any, path []string) any {
	if len(path) == 0 {
		return t.parse(value)
	}
	switch v := value.(type) {
	case map[string]any:
		if child, exists := v[path[0]]; exists {
			v[path[0]] = t.restore(child, path[1:])
		}
	case []any:
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < len(v) {
			v[i] = t.restore(v[i], path[1:])
		}
	}
	return value
}

// parse leaves alone what someone has edited in a dead letter to be something else.
func (t typedValue) parse(value any) any {
	text, isText := value.(string)
	if at, err := time.Parse(time.RFC3339Nano, text); isText && t.letter == timestampLetter && err == nil {
		return at
	}
	if data, err := base64.StdEncoding.DecodeString(text); isText && t.letter == bytesLetter && err == nil {
		return data
	}
	return value
}
