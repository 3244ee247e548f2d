package csvrows

import (
	"fmt"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// Error is something wrong with the text. It quotes none of it.
type Error struct {
	Line          int
	Problem, Cure string
	// Skipped is set where only one row was passed over, and reading may go on.
	Skipped bool
}

func (e *Error) Error() string { return e.Unwrap().Error() }

// Unwrap gives the error in the form that has its cure as a field.
func (e *Error) Unwrap() error {
	return hint.New(fmt.Sprintf("line %d: %s", e.Line, e.Problem), e.Cure)
}

func openQuote(line int) *Error {
	return &Error{
		Line: line, Problem: "a quote opens here and is not closed where a field ends, so the rows after it cannot be told apart",
		Cure: `close it, and write each quote inside the field twice, as in "5"" pipe"`,
	}
}

func strayQuote(r record) *Error {
	cure := `quote the whole field and write each quote inside it twice, as in "5"" pipe"`
	if !r.pastQuote {
		cure += ", or set lazy_quotes: true"
	}
	return &Error{Line: r.line, Problem: "a quote stands in the middle of a field", Cure: cure}
}

func notUTF16(line int) *Error {
	return &Error{
		Line: line, Problem: "the text is marked as UTF-16, and has half of a character",
		Cure: "type that character again, or export the file anew with the encoding UTF-8",
	}
}

func notUTF8(line int) *Error {
	return &Error{
		Line: line, Problem: "the text is not UTF-8",
		Cure: "save the file with the encoding UTF-8, or convert it, as in iconv -f windows-1252 -t utf-8",
	}
}

func tooLong(line, limit int) *Error {
	return &Error{Line: line, Problem: fmt.Sprintf("the row is longer than the limit of %d bytes", limit), Cure: "raise --max-message"}
}

func wrongWidth(r record, width, firstLine int) *Error {
	cure := "give the row every field, even an empty one; to take short rows, use the csv scanner with continue_on_error: true and a catch"
	if len(r.fields) > width {
		cure = "quote each value that has the delimiter in it, and remove any title above the header"
	}
	return &Error{Line: r.line, Problem: fmt.Sprintf("the number of fields is %d, and line %d has %d", len(r.fields), firstLine, width), Cure: cure}
}

func unnamedValue(line, column int) *Error {
	return &Error{
		Line: line, Problem: fmt.Sprintf("column %d has a value, and no name in the header", column+1),
		Cure: "name the column, and remove any title above the header",
	}
}

func repeatedName(line, first, second int) *Error {
	return &Error{
		Line: line, Problem: fmt.Sprintf("the header repeats a name: column %d has that of column %d", second+1, first+1),
		Cure: "rename one of them, or set parse_header_row: false if the file has no header",
	}
}

func notAHeader(line int) *Error {
	return &Error{
		Line: line, Problem: "this is taken for the header, but the rows below it have values in columns that it does not name",
		Cure: "remove any title above the header, name every column, and quote each value that has the delimiter in it",
	}
}

func titleAboveOther(line int, field, delimiter string) *Error {
	return &Error{
		Line: line, Problem: fmt.Sprintf("this seems to be a title, above rows whose delimiter is %q", delimiter),
		Cure: fmt.Sprintf(`remove it, and set %s: %q; if the file has only one column, set %[1]s: ","`, field, delimiter),
	}
}
