package proto

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"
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

// jsonObject returns body as an object with native numbers. It returns nil for
// anything else, and for what CBOR data could not hold whole.
func jsonObject(body []byte) map[string]any {
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if !utf8.Valid(body) || !json.Valid(body) || decoder.Decode(&object) != nil {
		return nil
	}
	if _, ok := nativeNumbers(object, 2); !ok {
		return nil
	}
	return object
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
		ok = ok && len(v) <= MaxItems
		for key, element := range v {
			if ok {
				v[key], ok = nativeNumbers(element, depth+1)
			}
		}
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
