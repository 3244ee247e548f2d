// Package csvrows reads CSV as one object or array for each row. Where a text could
// be read in two ways it chooses neither, and says which line and what to do.
package csvrows

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// sampleRows is how many rows the first one is compared with, if they are at hand.
const sampleRows = 20

// Options say how a text is written.
type Options struct {
	// Delimiter is 0 where the user has chosen none, which means a comma.
	Delimiter rune
	// DelimiterField is the setting that a cure names.
	DelimiterField string
	// Header makes the first row the names of objects. Without it, rows are arrays.
	Header bool
	// AnyWidth lets arrays differ in length.
	AnyWidth bool
	// LazyQuotes takes a quote in the middle of a field for text.
	LazyQuotes bool
	// MaxRow is the most bytes of one row that are held.
	MaxRow   int
	Expected Expected
}

// ParseDelimiter returns the Delimiter that a setting names.
func ParseDelimiter(text string) (rune, error) {
	delimiter, size := utf8.DecodeRuneInString(text)
	if size != len(text) || delimiter == utf8.RuneError || strings.ContainsRune("\x00\"\r\n", delimiter) {
		return 0, fmt.Errorf(`%q is not one character that can divide fields; a tab is "\t", in double quotes`, text)
	}
	return delimiter, nil
}

// Row is one row that is not empty.
type Row struct {
	// Value is a map[string]any or a []any. A bad row has one only if all that is wrong is that it stops short.
	Value any
	// JSON is what NextJSON gives in the place of Value.
	JSON []byte
	// Text is the row as it was written, without its line end.
	Text string
	// Bad is set for a row that cannot be read. The rows after it can.
	Bad *Error
}

// Reader reads the rows of one text.
type Reader struct {
	options Options
	decoder *decoder
	records splitter
	header  *header
	// first is the first record that is no header, and has line 0 until that is read.
	first record
	ended error
}

// NewReader reads UTF-8, or the Unicode form that a byte order mark declares.
func NewReader(text io.Reader, options Options) *Reader {
	decoder := new(decoder)
	return &Reader{options: options, decoder: decoder, records: splitter{
		in: bufio.NewReader(transform.NewReader(text, decoder)), delimiter: string(cmp.Or(options.Delimiter, ',')),
		lazyQuotes: options.LazyQuotes, limit: options.MaxRow, line: 1,
	}}
}

// Names returns the header's names in their order, once Next has returned a row.
func (r *Reader) Names() []any {
	if r.header == nil {
		return nil
	}
	return array(r.header.named())
}

// Next returns the next row, or io.EOF. Every error is final, but for an Error that is Skipped.
func (r *Reader) Next() (Row, error) {
	row, fields, err := r.next()
	switch {
	case fields == nil:
	case r.header == nil:
		row.Value = array(fields)
	default:
		row.Value = r.header.object(fields)
	}
	return row, err
}

// NextJSON is Next, but appends the row's value to dst, as encoding/json writes it with HTML escaping off.
func (r *Reader) NextJSON(dst []byte) (Row, error) {
	row, fields, err := r.next()
	switch {
	case fields == nil:
	case r.header == nil:
		row.JSON = appendArray(dst, fields)
	default:
		row.JSON = r.header.appendObject(dst, fields)
	}
	return row, err
}

// next returns the fields of a row that has a value. They last until the next call.
func (r *Reader) next() (row Row, fields []string, err error) {
	if r.ended != nil {
		return row, nil, r.ended
	}
	var next record
	if r.first.line == 0 {
		r.first, r.ended = r.begin()
		next, r.records.fields, r.records.reusesFields = r.first, nil, true
	} else {
		next, r.ended = r.records.next()
	}
	switch {
	case r.ended != nil:
		return row, nil, r.ended
	case next.tooLong:
		err := tooLong(next.line, r.options.MaxRow)
		err.Skipped = true
		return row, nil, err
	}
	row = Row{Text: next.text, Bad: r.check(next)}
	if row.Bad != nil {
		return row, nil, nil
	}
	row.Bad = r.checkShort(next)
	return row, next.fields, nil
}

// begin judges the start of the text, and returns the first record that is no header.
func (r *Reader) begin() (record, error) {
	top, err := r.records.next()
	switch {
	case err != nil:
		return top, err
	case top.tooLong:
		return top, tooLong(top.line, r.options.MaxRow)
	case strings.Contains(top.text, "\x00"):
		return top, notUTF8(top.line) // UTF-16 with no byte order mark has NULs.
	case r.options.Header && !utf8.ValidString(top.text):
		return top, r.decoder.invalid(top.line)
	case r.options.Expected.check(top) != nil:
		return top, r.options.Expected.check(top)
	case r.options.Header:
		return r.beginBelow(top)
	}
	if err := r.checkDelimiter(top, r.records.peek(sampleRows)); err != nil {
		return top, err
	}
	return top, nil
}

func (r *Reader) beginBelow(top record) (record, error) {
	first, readErr := r.records.next()
	var below []record
	if readErr == nil {
		below = append([]record{first}, r.records.peek(sampleRows-1)...)
	} else if !errors.Is(readErr, io.EOF) && !errors.As(readErr, new(*Error)) {
		return first, readErr
	}
	if err := r.checkDelimiter(top, below); err != nil {
		return first, err
	}
	if err := r.checkOneColumn(top, below); err != nil {
		return first, err
	}
	if top.strayQuote {
		return first, strayQuote(top)
	}
	header, err := newHeader(top)
	if err != nil {
		return first, err
	}
	if header.isTitle(below) {
		return first, notAHeader(top.line)
	}
	r.header = header
	return first, readErr
}

// check finds what would make a row's value differ from its text.
func (r *Reader) check(next record) *Error {
	h, width := r.header, len(next.fields)
	switch {
	case !utf8.ValidString(next.text):
		return r.decoder.invalid(next.line)
	case next.strayQuote:
		return strayQuote(next)
	case h == nil && width > len(r.first.fields) && r.hasFixedWidth():
		return wrongWidth(next, len(r.first.fields), r.first.line)
	case h == nil:
		return nil
	}
	// Empty fields past the header are a column only if the first row has them too.
	// In one row alone, they may be its last values, pushed on by a delimiter that lacks quotes.
	column := h.unnamedColumn(next.fields)
	if width > len(h.names) && (column >= 0 || width != len(r.first.fields) || h.unnamedColumn(r.first.fields) >= 0) {
		return wrongWidth(next, len(h.names), h.line)
	}
	if column >= 0 {
		return unnamedValue(next.line, column)
	}
	return nil
}

func (r *Reader) checkShort(next record) *Error {
	switch h, width := r.header, len(next.fields); {
	case h != nil && width < h.least:
		return wrongWidth(next, len(h.names), h.line)
	case h == nil && width < len(r.first.fields) && r.hasFixedWidth():
		return wrongWidth(next, len(r.first.fields), r.first.line)
	}
	return nil
}

// hasFixedWidth reports whether each array must be as long as the first.
func (r *Reader) hasFixedWidth() bool {
	return (!r.options.AnyWidth || r.options.Expected.Width > 0) && !r.first.strayQuote
}
