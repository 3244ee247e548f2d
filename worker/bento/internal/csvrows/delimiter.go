package csvrows

import (
	"fmt"
	"strings"
)

// usualDelimiters are those that a file is suspected of having in place of the one that is set.
var usualDelimiters = []string{";", "\t", "|", ","}

// checkDelimiter looks for another delimiter that divides the first record and those below it alike.
func (r *Reader) checkDelimiter(first record, below []record) *Error {
	own := countUnquoted(first.text, r.records.delimiter)
	for _, other := range usualDelimiters {
		n := countUnquoted(first.text, other)
		if n == 0 || other == r.records.delimiter {
			continue
		}
		cure := fmt.Sprintf("set %s: %q", r.options.DelimiterField, other)
		switch {
		case r.options.Header && own == 0:
			divided := count(below, func(row record) bool { return countUnquoted(row.text, other) > 0 })
			if divided == 0 && !first.strayQuote {
				continue
			}
			cure += "; if the file has only one column, put its name in quotes"
		case r.options.Delimiter == 0 && (own == 0 || (r.options.Header && n >= own && len(below) > 0)):
			alike := count(below, func(row record) bool { return countUnquoted(row.text, other) == n })
			if 2*(alike+1) <= len(below)+1 {
				continue
			}
			cure += `, or "," if that is right`
		default:
			continue
		}
		if first.text == "sep="+other {
			cure = fmt.Sprintf("remove this line, and set %s: %q", r.options.DelimiterField, other)
		}
		return &Error{Line: first.line, Problem: fmt.Sprintf("the delimiter seems to be %q, not %q", other, r.records.delimiter), Cure: cure}
	}
	return nil
}

// checkOneColumn looks below a header of one name for rows that another delimiter divides alike, as it would below a title.
func (r *Reader) checkOneColumn(top record, below []record) *Error {
	if len(top.fields) > 1 || r.options.Delimiter != 0 {
		return nil
	}
	for _, other := range usualDelimiters {
		if other == r.records.delimiter || strings.Contains(top.text, other) {
			continue
		}
		rowsWith := map[int]int{}
		for _, row := range below {
			n := countUnquoted(row.text, other)
			rowsWith[n]++
			if n > 0 && rowsWith[n] > max(1, len(below)/2) {
				return titleAboveOther(top.line, r.options.DelimiterField, other)
			}
		}
	}
	return nil
}

func countUnquoted(text, delimiter string) (n int) {
	inQuotes := false
	for part := range strings.SplitSeq(text, `"`) {
		if !inQuotes {
			n += strings.Count(part, delimiter)
		}
		inQuotes = !inQuotes
	}
	return n
}
