package redis

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"time"
)

// argumentOf returns a Bloblang value as the library can send it. It cannot send an array or an object.
func argumentOf(value any) (argument any, ok bool) {
	switch v := value.(type) {
	case nil, string, []byte, bool, time.Time, float32, float64, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64:
		return value, true
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole, true
		}
		if fraction, err := v.Float64(); err == nil {
			return fraction, true
		}
		return v.String(), true
	}
	return nil, false
}

// documentOf returns a reply as a value that JSON can hold. It may reuse the reply's arrays.
func documentOf(reply any) any {
	switch v := reply.(type) {
	case []any:
		for i, item := range v {
			v[i] = documentOf(item)
		}
	case map[any]any:
		object := make(map[string]any, len(v))
		for key, item := range v {
			object[fmt.Sprint(key)] = documentOf(item)
		}
		return object
	case float64:
		switch {
		case math.IsNaN(v):
			return "nan"
		case math.IsInf(v, 1):
			return "inf"
		case math.IsInf(v, -1):
			return "-inf"
		}
	case *big.Int:
		return json.Number(v.String())
	case error:
		return v.Error()
	}
	return reply
}
