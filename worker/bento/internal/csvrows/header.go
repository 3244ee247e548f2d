package csvrows

import "slices"

// header gives the fields of a row their names.
type header struct {
	line int
	// names has "" for a column with no name.
	names []string
	// least is the fewest fields that reach every named column.
	least int
	// members are the columns that an object may have, in the order of its JSON.
	members []member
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
	}
	h.members = membersOf(h.names)
	return h, nil
}

func (h *header) named() []string {
	return slices.DeleteFunc(slices.Clone(h.names), func(name string) bool { return name == "" })
}

// unnamedColumn returns the first column whose value the row's object has no place for, or -1.
// The very first always has one: data frames are written with their index there, and no name for it.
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

func (h *header) object(fields []string) map[string]any {
	object := make(map[string]any, h.least)
	for i, field := range fields[:min(len(fields), len(h.names))] {
		if h.names[i] != "" || !isBlank(field) {
			object[h.names[i]] = field
		}
	}
	return object
}

func array(fields []string) []any {
	values := make([]any, len(fields))
	for i, field := range fields {
		values[i] = field
	}
	return values
}

func count(records []record, holds func(record) bool) (n int) {
	for _, r := range records {
		if holds(r) {
			n++
		}
	}
	return n
}
