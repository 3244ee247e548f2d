package proto

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gearbox-project/gearbox/internal/bytefields"
)

// This file converts between an envelope's data and the JSON body that a gear sees.

func jsonBody(data map[string]any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(data) != nil { // Few messages need the copy.
		value, err := withTextKeys(data)
		if err == nil {
			err = encoder.Encode(value)
		}
		if err != nil {
			return nil, fmt.Errorf("the message's data has no JSON form: %w", err)
		}
	}
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), nil
}

// withTextKeys copies value with the keys of its maps as text: CBOR has keys of any type.
func withTextKeys(value any) (_ any, err error) {
	switch v := value.(type) {
	case map[string]any:
		return objectOf(v)
	case map[any]any:
		return objectOf(v)
	case []any:
		list := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			list[i], err = withTextKeys(v[i])
		}
		return list, err
	}
	return value, nil
}

func objectOf[K comparable](entries map[K]any) (object map[string]any, err error) {
	object = make(map[string]any, len(entries))
	for key, element := range entries {
		if object[fmt.Sprint(key)], err = withTextKeys(element); err != nil {
			return nil, err
		}
	}
	if len(object) < len(entries) {
		return nil, errors.New("two keys of one map read the same as text")
	}
	return object, nil
}

// dataOf returns body as an envelope's data, given its byte fields and the data that it was made of.
// It returns nil if body is no object, or one that CBOR data could not hold whole.
func dataOf(body []byte, byteFields bytefields.Fields, old map[string]any) map[string]any {
	object, _ := bytefields.Parse(body).(map[string]any)
	if object == nil || !utf8.Valid(body) {
		return nil
	}
	byteFields.Decode(object)
	keepTypes(object, old)
	if _, ok := nativeNumbers(object, 2); !ok {
		return nil
	}
	return object
}

// keepTypes gives back to a value that was read from JSON what the old value in its place had
// and JSON has not: keys that are not text, and the type of a float, a long integer, a time or a tag
// that still reads the same.
func keepTypes(value, old any) any {
	object, isObject := value.(map[string]any)
	switch old := old.(type) {
	case nil, bool, string, int64, uint64, []byte:
	case map[string]any:
		for key, element := range object {
			object[key] = keepTypes(element, old[key])
		}
	case map[any]any:
		if isObject {
			return withOldKeys(object, old)
		}
	case []any:
		list, _ := value.([]any)
		for i := range min(len(list), len(old)) {
			list[i] = keepTypes(list[i], old[i])
		}
	default:
		if readsTheSame(value, old) {
			return old
		}
	}
	return value
}

func withOldKeys(object map[string]any, old map[any]any) map[any]any {
	entries := make(map[any]any, len(object))
	for key, oldElement := range old {
		text := fmt.Sprint(key)
		if element, kept := object[text]; kept {
			entries[key] = keepTypes(element, oldElement)
			delete(object, text)
		}
	}
	for key, element := range object {
		entries[key] = element
	}
	return entries
}

func readsTheSame(value, old any) bool {
	if number, _ := value.(json.Number); strings.Contains(string(number), ".") {
		return false // It will be a float anyway.
	}
	text, err := json.Marshal(old)
	return err == nil && reflect.DeepEqual(value, bytefields.Parse(text))
}

func nativeNumbers(value any, depth int) (native any, ok bool) {
	ok = depth <= MaxNesting
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n, true
		}
		if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return n, true
		}
		n, err := v.Float64()
		return n, err == nil && bytes.ContainsAny([]byte(v), ".eE") // A longer integer would lose digits.
	case map[string]any:
		ok = ok && nativeEntries(v, depth)
	case map[any]any:
		ok = ok && nativeEntries(v, depth)
	case []any:
		ok = ok && len(v) <= MaxItems
		for i := 0; i < len(v) && ok; i++ {
			v[i], ok = nativeNumbers(v[i], depth+1)
		}
	default:
		ok = true
	}
	return value, ok
}

func nativeEntries[K comparable](entries map[K]any, depth int) bool {
	ok := len(entries) <= MaxItems
	for key, element := range entries {
		if ok {
			entries[key], ok = nativeNumbers(element, depth+1)
		}
	}
	return ok
}
