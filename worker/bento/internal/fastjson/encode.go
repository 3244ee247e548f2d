package fastjson

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Append appends value as encoding/json writes it with HTML escaping off. Where
// that would fail, or the value is very deep, it returns dst as it was and false.
func Append(dst []byte, value any) ([]byte, bool) {
	return new(Encoder).Append(dst, value)
}

// An Encoder is Append for a caller who has to know what was in the value.
type Encoder struct {
	// MetForeign is set once it has met a value that may be of a type that JSON has not.
	MetForeign bool
}

// Append is as the function of that name.
func (e *Encoder) Append(dst []byte, value any) ([]byte, bool) {
	if out, ok := e.appendValue(dst, value, 0); ok {
		return out, true
	}
	return dst, false
}

func (e *Encoder) appendValue(dst []byte, value any, depth int) ([]byte, bool) {
	switch v := value.(type) {
	case string:
		return appendString(dst, v), true
	case json.Number:
		if n := numberLength(string(v)); n > 0 && n == len(v) {
			return append(dst, v...), true
		}
	case map[string]any:
		if depth >= maxDepth {
			return dst, false
		} else if v != nil {
			return e.appendObject(dst, v, depth+1)
		}
	case []any:
		if depth >= maxDepth {
			return dst, false
		} else if v != nil {
			return e.appendArray(dst, v, depth+1)
		}
	case opaque:
		return (&decoder{text: string(v)}).rewrite(dst), true
	case bool:
		return strconv.AppendBool(dst, v), true
	case nil:
		return append(dst, "null"...), true
	case int64:
		return strconv.AppendInt(dst, v, 10), true
	case int:
		return strconv.AppendInt(dst, int64(v), 10), true
	case float64:
		// Outside this range encoding/json uses an exponent, in a style of its own.
		if size := math.Abs(v); size == 0 || (size >= 1e-6 && size < 1e21) {
			return strconv.AppendFloat(dst, v, 'f', -1, 64), true
		}
	}
	e.MetForeign = true
	return appendStandard(dst, value)
}

func appendStandard(dst []byte, value any) ([]byte, bool) {
	buf := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err == nil
}

func (e *Encoder) appendObject(dst []byte, object map[string]any, depth int) (_ []byte, ok bool) {
	members := make([]member, 0, 24)
	for key, value := range object {
		members = append(members, member{key, value})
	}
	sortMembers(members)
	dst = append(dst, '{')
	for i, m := range members {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, ok = e.appendValue(append(appendString(dst, m.key), ':'), m.value, depth); !ok {
			return dst, false
		}
	}
	return append(dst, '}'), true
}

// sortMembers spares the few members of a usual object the calls of a general sort.
func sortMembers(members []member) {
	if len(members) > 16 {
		slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
		return
	}
	for i := 1; i < len(members); i++ {
		m, at := members[i], i
		for ; at > 0 && isBefore(m.key, members[at-1].key); at-- {
			members[at] = members[at-1]
		}
		members[at] = m
	}
}

// isBefore is a < b, which the first bytes mostly decide.
func isBefore(a, b string) bool {
	if a != "" && b != "" && a[0] != b[0] {
		return a[0] < b[0]
	}
	return a < b
}

func (e *Encoder) appendArray(dst []byte, array []any, depth int) (_ []byte, ok bool) {
	dst = append(dst, '[')
	for i, element := range array {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, ok = e.appendValue(dst, element, depth); !ok {
			return dst, false
		}
	}
	return append(dst, ']'), true
}

func appendString(dst []byte, s string) []byte {
	start := len(dst)
	dst = append(dst, '"')
	for rest := s; ; {
		n := plainLength(rest)
		if dst, rest = append(dst, rest[:n]...), rest[n:]; rest == "" {
			return append(dst, '"')
		}
		switch r, size := utf8.DecodeRuneInString(rest); {
		case r == '"' || r == '\\':
			dst, rest = append(dst, '\\', rest[0]), rest[1:]
		case r == '\n':
			dst, rest = append(dst, '\\', 'n'), rest[1:]
		case size > 1 && r != '\u2028' && r != '\u2029':
			dst, rest = append(dst, rest[:size]...), rest[size:]
		default:
			dst, _ = appendStandard(dst[:start], s) // Every string encodes.
			return dst
		}
	}
}
