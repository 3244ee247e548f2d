// Package bytefields says which values of a document are byte strings. JSON
// writes those as base64, and cannot tell them from text when it reads them back.
package bytefields

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
)

// Fields is a document's outline, as JSON: objects that lead by key or by index
// to true wherever it has bytes, as in {"icc":true,"list":{"2":true}}.
// The zero value means that nothing is known.
type Fields string

// None is the outline of a document without bytes.
const None Fields = "{}"

// Any reports whether there are known to be bytes.
func (f Fields) Any() bool { return f != "" && f != None }

// Of returns the fields of an object or array that are bytes.
func Of(document any) Fields {
	outline, found := outlineOf(document).(map[string]any)
	if !found {
		return None
	}
	text, err := json.Marshal(outline)
	if err != nil {
		return ""
	}
	return Fields(text)
}

// outlineOf returns true for bytes, a map for what holds some, and otherwise nil.
func outlineOf(value any) any {
	var outline map[string]any
	switch v := value.(type) {
	case []byte:
		return true
	case map[string]any:
		outline = outlineOfMap(v)
	case map[any]any:
		outline = outlineOfMap(v)
	case []any:
		for i, element := range v {
			outline = with(outline, i, element)
		}
	}
	if outline == nil {
		return nil
	}
	return outline
}

func outlineOfMap[K comparable](entries map[K]any) (outline map[string]any) {
	for key, element := range entries {
		outline = with(outline, key, element)
	}
	return outline
}

func with[K any](outline map[string]any, key K, element any) map[string]any {
	if inner := outlineOf(element); inner != nil {
		if outline == nil {
			outline = map[string]any{}
		}
		outline[fmt.Sprint(key)] = inner
	}
	return outline
}

// Decode turns the fields back into bytes, in a document that was read from JSON.
// One that is missing, or is not base64, stays as it is.
func (f Fields) Decode(document any) {
	var outline map[string]any
	if f.Any() && json.Unmarshal([]byte(f), &outline) == nil {
		decoded(document, outline)
	}
}

func decoded(value, outline any) any {
	inner, _ := outline.(map[string]any)
	switch v := value.(type) {
	case string:
		if raw, err := base64.StdEncoding.DecodeString(v); err == nil && outline == true {
			return raw
		}
	case map[string]any:
		for key, outline := range inner {
			if element, found := v[key]; found {
				v[key] = decoded(element, outline)
			}
		}
	case []any:
		for key, outline := range inner {
			if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(v) {
				v[i] = decoded(v[i], outline)
			}
		}
	}
	return value
}

// After returns those of the fields of one JSON text that have the same place and value in another.
func (f Fields) After(before, after []byte) Fields {
	if !f.Any() || bytes.Equal(before, after) {
		return f
	}
	old := Parse(before)
	f.Decode(old)
	return Of(keepBytes(Parse(after), old))
}

// With returns the fields of a JSON text that either of two outlines of it has.
func (f Fields) With(other Fields, text []byte) Fields {
	switch {
	case !other.Any() || other == f:
		return f
	case !f.Any():
		return other
	}
	document := Parse(text)
	f.Decode(document)
	other.Decode(document)
	return Of(document)
}

// Parse reads a JSON text, with json.Number for numbers. It returns nil for what is not JSON.
func Parse(text []byte) (document any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if !json.Valid(text) || decoder.Decode(&document) != nil {
		return nil
	}
	return document
}

func keepBytes(edited, old any) any {
	switch v := edited.(type) {
	case string:
		if raw, wasBytes := old.([]byte); wasBytes && v == base64.StdEncoding.EncodeToString(raw) {
			return raw
		}
	case map[string]any:
		object, _ := old.(map[string]any)
		for key, element := range v {
			v[key] = keepBytes(element, object[key])
		}
	case []any:
		list, _ := old.([]any)
		for i := range min(len(v), len(list)) {
			v[i] = keepBytes(v[i], list[i])
		}
	}
	return edited
}
