package csvrows

import (
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
)

// header gives the fields of a row their names.
type header struct {
	line int
	// names has "" for a column with no name.
	names []string
	// members are the columns that a row's object has, sorted by name as the engine writes them.
	members []member
	// least is the fewest fields that reach every named column.
	least int
}

type member struct {
	column int
	// key is the name as JSON, with its colon.
	key []byte
}

func newHeader(r record) (*header, *Error) {
	h := &header{line: r.line, names: make([]string, len(r.fields))}
	columns := map[string]int{}
	for i, name := range r.fields {
		if first, repeated := columns[name]; repeated {
			return nil, repeatedName(r.line, first, i)
		}
		if !isBlank(name) {
			columns[name], h.names[i], h.least = i, name, i+1
		}
		// Data frames are written with their index in a first column that has no name.
		if i == 0 || h.names[i] != "" {
			h.members = append(h.members, member{column: i, key: append(appendString(nil, h.names[i]), ':')})
		}
	}
	slices.SortFunc(h.members, func(a, b member) int { return strings.Compare(h.names[a.column], h.names[b.column]) })
	return h, nil
}

func (h *header) named() []string {
	return slices.DeleteFunc(slices.Clone(h.names), func(name string) bool { return name == "" })
}

// unnamedColumn returns the first column whose value the row's object has no place for, or -1.
func (h *header) unnamedColumn(fields []string) int {
	for i := 1; i < len(fields); i++ {
		if (i >= len(h.names) || h.names[i] == "") && !isBlank(fields[i]) {
			return i
		}
	}
	return -1
}

// isTitle reports whether the rows below are too many to be bad rows that each have a value too many.
func (h *header) isTitle(below []record) bool {
	wide := count(below, func(r record) bool { return h.unnamedColumn(r.fields) >= 0 })
	lead := wide - (len(below) - wide)
	return lead > 1 || (lead > 0 && len(h.named()) == 1)
}

func (h *header) appendObject(dst []byte, fields []string) []byte {
	dst = append(dst, '{')
	start := len(dst)
	for _, m := range h.members {
		if m.column >= len(fields) || (h.names[m.column] == "" && isBlank(fields[m.column])) {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = appendString(append(dst, m.key...), fields[m.column])
	}
	return append(dst, '}')
}

func appendArray(dst []byte, fields []string) []byte {
	dst = append(dst, '[')
	for i, field := range fields {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendString(dst, field)
	}
	return append(dst, ']')
}

func appendString(dst []byte, text string) []byte {
	dst, _ = fastjson.Append(dst, text) // Every string encodes.
	return dst
}

func count(records []record, holds func(record) bool) (n int) {
	for _, r := range records {
		if holds(r) {
			n++
		}
	}
	return n
}
