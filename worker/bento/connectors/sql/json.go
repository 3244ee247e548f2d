package sql

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
)

// A rowEncoder writes a row as the engine would write it as an object: the keys in order, and the last of two with one name.
type rowEncoder []member

type member struct {
	// lead is what comes before the value.
	lead   []byte
	column int
}

func encoderOf(columns []string) (e rowEncoder) {
	places := map[string]int{}
	for i, name := range columns {
		places[name] = i
	}
	var comma []byte
	for _, name := range slices.Sorted(maps.Keys(places)) {
		e = append(e, member{lead: append(appendJSON(comma, name), ':'), column: places[name]})
		comma = []byte{','}
	}
	return e
}

func (e rowEncoder) append(to []byte, values []any) []byte {
	to = append(to, '{')
	for _, m := range e {
		to = appendJSON(append(to, m.lead...), values[m.column])
	}
	return append(to, '}')
}

// appendJSON leaves all that is not plain to encoding/json.
func appendJSON(to []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(to, "null"...)
	case bool:
		return strconv.AppendBool(to, v)
	case int64:
		return strconv.AppendInt(to, v, 10)
	case float64:
		if size := math.Abs(v); size == 0 || 1e-6 <= size && size < 1e21 {
			return strconv.AppendFloat(to, v, 'f', -1, 64)
		}
	case time.Time:
		return append(v.AppendFormat(append(to, '"'), time.RFC3339Nano), '"')
	case string:
		if isPlain(v) {
			return append(append(append(to, '"'), v...), '"')
		}
	}
	buffer := bytes.NewBuffer(to)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // A session gives nothing that JSON lacks.
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

func isPlain(text string) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}
