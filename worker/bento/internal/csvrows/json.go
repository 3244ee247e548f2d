package csvrows

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
)

// member is a column, and what stands before its value in an object's JSON.
type member struct {
	column int
	key    string
}

func membersOf(names []string) (members []member) {
	for i, name := range names {
		if name != "" || i == 0 {
			members = append(members, member{column: i, key: string(appendString(nil, name)) + ":"})
		}
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(names[a.column], names[b.column]) })
	return members
}

func (h *header) appendObject(dst []byte, fields []string) []byte {
	dst = append(dst, '{')
	empty := len(dst)
	for _, m := range h.members {
		if m.column >= len(fields) || (h.names[m.column] == "" && isBlank(fields[m.column])) {
			continue
		}
		if len(dst) > empty {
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

var needsCare = func() (table [256]bool) {
	for b := range table {
		table[b] = b < ' ' || b >= utf8.RuneSelf || b == '"' || b == '\\'
	}
	return table
}()

// appendString spares most fields the allocation that makes them a value for fastjson.
func appendString(dst []byte, text string) []byte {
	for i := range len(text) {
		if needsCare[text[i]] {
			dst, _ = fastjson.Append(dst, text) // Every string encodes.
			return dst
		}
	}
	return append(append(append(dst, '"'), text...), '"')
}
