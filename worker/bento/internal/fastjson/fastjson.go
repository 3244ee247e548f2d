// Package fastjson decodes and encodes JSON as the engine does, only quicker.
package fastjson

import (
	"github.com/segmentio/encoding/json"
)

// Decode returns the object or array in text, or nil.
func Decode(text []byte) any {
	var v any
	rest, err := json.Parse(text, &v, json.UseNumber|json.ZeroCopy)
	if err != nil || len(rest) > 0 {
		return nil
	}
	switch v.(type) {
	case map[string]any, []any:
		return v
	}
	return nil
}

// Append appends v.
func Append(dst []byte, v any) ([]byte, bool) {
	out, err := json.Append(dst, v, json.SortMapKeys)
	if err != nil {
		return dst, false
	}
	return out, true
}
