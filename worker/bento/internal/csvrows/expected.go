package csvrows

import (
	"fmt"
	"slices"
)

// Expected is what the user has said of a text's first record. The zero value takes any.
type Expected struct {
	Names []string
	Width int
}

// check returns an error for the whole text, or nil.
func (e Expected) check(top record) error {
	if e.Width > 0 && len(top.fields) != e.Width {
		return &Error{
			Line: top.line, Problem: fmt.Sprintf("the row has %d fields, and expected_number_of_fields is %d", len(top.fields), e.Width),
			Cure: "correct the file, its delimiter or that setting",
		}
	}
	if len(e.Names) == 0 || slices.Equal(e.Names, top.fields) {
		return nil
	}
	column := 0
	for column < min(len(e.Names), len(top.fields)) && e.Names[column] == top.fields[column] {
		column++
	}
	return &Error{
		Line: top.line, Problem: fmt.Sprintf("the header differs from expected_headers in column %d", column+1),
		Cure: "correct the file, its delimiter or that setting; the order of the names counts",
	}
}
