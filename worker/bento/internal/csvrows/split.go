package csvrows

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// record is one row as the file has it, before the header gives it a meaning.
type record struct {
	// line is the one that it starts on, from 1.
	line   int
	text   string
	fields []string
	// strayQuote is set if a quote stands where none may. The row's end is certain all the same.
	strayQuote bool
	// pastQuote is set if that quote seemed to close its field. Lazy quotes would then read on for another.
	pastQuote bool
	// tooLong is set in place of text and fields.
	tooLong bool
}

func (r record) isEmpty() bool {
	for _, field := range r.fields {
		if !isBlank(field) {
			return false
		}
	}
	return !r.tooLong && !r.strayQuote
}

func isBlank(field string) bool { return strings.Trim(field, " \t") == "" }

// splitter cuts text into records. Unlike encoding/csv it keeps a row's own text,
// holds no more of a row than the limit, and knows whether a bad row's end is certain.
type splitter struct {
	in         *bufio.Reader
	delimiter  string
	lazyQuotes bool
	limit      int

	line int
	// hasLF is set by the first line that ends in LF. From there on a CR alone is data.
	hasLF, afterCR bool

	// text is the row so far. values holds its fields end to end, and ends where each of them does.
	text, values []byte
	ends         []int
	// reusesFields lets each record have the memory of the last one's fields.
	reusesFields bool
	fields       []string
}

// position is where in a field the splitter is.
type position int

const (
	atStart position = iota
	unquoted
	quoted
	afterQuote
)

// next returns the next record that is not empty.
func (s *splitter) next() (record, error) {
	for {
		r, err := s.split()
		if err != nil || !r.isEmpty() {
			return r, err
		}
	}
}

func (s *splitter) split() (record, error) {
	s.skipLFAfterCR()
	if r, isPlain := s.splitPlain(); isPlain {
		return r, nil
	}
	s.text, s.values, s.ends = s.text[:0], s.values[:0], s.ends[:0]
	r, at, quoteLine := record{line: s.line}, atStart, 0
	tookLazyQuote := false
	for {
		if len(s.text) > s.limit {
			r.tooLong = true
			s.text, s.values, s.ends = s.text[:0], s.values[:0], s.ends[:0]
		}
		if at == quoted || at == unquoted {
			s.takeOrdinary()
		}
		b, err := s.in.ReadByte()
		switch {
		case err != nil && (!errors.Is(err, io.EOF) || (len(s.text) == 0 && !r.tooLong)):
			return r, err
		case err != nil && at == quoted && (!s.lazyQuotes || s.spansLines(quoteLine)):
			return r, openQuote(quoteLine)
		case err != nil:
			return s.finish(r), nil
		case at == quoted:
			at = s.takeQuoted(b)
			if tookLazyQuote && s.line > quoteLine {
				return r, openQuote(quoteLine)
			}
		case b == s.delimiter[0] && s.takeRestOfDelimiter():
			s.text, s.ends, at = append(s.text, s.delimiter...), append(s.ends, len(s.values)), atStart
		case (b == '\n' || b == '\r') && s.takeLineEnd(b):
			return s.finish(r), nil
		case b == '"' && at == atStart:
			s.text, at, quoteLine, tookLazyQuote = append(s.text, b), quoted, s.line, false
		case b == '"' && at == afterQuote:
			s.text, s.values, at = append(s.text, b), append(s.values, b), quoted
		case at == afterQuote && s.line > quoteLine:
			// This may as well be a later row's opening quote, with whole rows before it.
			return r, openQuote(quoteLine)
		case at == afterQuote && s.lazyQuotes:
			s.text, s.values, at, tookLazyQuote = append(s.text, b), append(s.values, '"', b), quoted, true
		default:
			r.pastQuote = r.pastQuote || at == afterQuote
			r.strayQuote = r.strayQuote || r.pastQuote || (b == '"' && !s.lazyQuotes)
			s.text, s.values, at = append(s.text, b), append(s.values, b), unquoted
		}
	}
}

func (s *splitter) buffered() []byte {
	text, _ := s.in.Peek(s.in.Buffered()) // That much needs no read.
	return text
}

// splitPlain takes a row at once if all of it is at hand, and it has no quote and no CR but that of its end.
func (s *splitter) splitPlain() (r record, ok bool) {
	line, _, ends := bytes.Cut(s.buffered(), []byte("\n"))
	size := len(line) + 1
	line = bytes.TrimSuffix(line, []byte("\r"))
	if !ends || size > s.limit || bytes.IndexByte(line, '"') >= 0 || bytes.IndexByte(line, '\r') >= 0 {
		return r, false
	}
	r = record{line: s.line, text: string(line), fields: s.roomForFields()}
	for field := range strings.SplitSeq(r.text, s.delimiter) {
		r.fields = append(r.fields, field)
	}
	_, _ = s.in.Discard(size)
	s.line, s.hasLF, s.fields = s.line+1, true, r.fields
	return r, true
}

func (s *splitter) roomForFields() []string {
	if s.reusesFields {
		return s.fields[:0]
	}
	return nil
}

// takeOrdinary takes the bytes at hand that only add to a field, up to the limit.
func (s *splitter) takeOrdinary() {
	run, delimiter := s.buffered(), s.delimiter[0]
	run = run[:min(len(run), s.limit-len(s.text))]
	for i, b := range run {
		if b == delimiter || b == '"' || b == '\n' || b == '\r' {
			run = run[:i]
			break
		}
	}
	s.text, s.values = append(s.text, run...), append(s.values, run...)
	_, _ = s.in.Discard(len(run))
}

// spansLines reports whether there is more after the line that a quote opened on.
func (s *splitter) spansLines(quoteLine int) bool {
	return s.line > quoteLine+1 || (s.line > quoteLine && !bytes.HasSuffix(s.text, []byte("\n")))
}

func (s *splitter) takeQuoted(b byte) position {
	s.text = append(s.text, b)
	switch {
	case b == '"':
		return afterQuote
	case b == '\r' && s.follows("\n"):
		return quoted
	case b == '\n', b == '\r' && !s.hasLF:
		s.line++
	}
	s.values = append(s.values, b)
	return quoted
}

func (s *splitter) takeRestOfDelimiter() bool {
	return len(s.delimiter) == 1 || s.take(s.delimiter[1:])
}

// takeLineEnd reports whether b, a CR or an LF, ends the line.
func (s *splitter) takeLineEnd(b byte) bool {
	switch {
	case b == '\n':
		s.hasLF = true
	case !s.hasLF:
		s.afterCR = true // To look for an LF now would hold the row back on a pipe.
	case s.take("\n"), s.take("\r\n"), s.atEnd():
	default:
		return false
	}
	s.line++
	return true
}

func (s *splitter) skipLFAfterCR() {
	if s.afterCR {
		s.afterCR, s.hasLF = false, s.take("\n")
	}
}

func (s *splitter) follows(text string) bool {
	next, _ := s.in.Peek(len(text)) // The next read meets the error again.
	return string(next) == text
}

func (s *splitter) take(text string) bool {
	found := s.follows(text)
	if found {
		_, _ = s.in.Discard(len(text))
	}
	return found
}

func (s *splitter) atEnd() bool {
	_, err := s.in.Peek(1)
	return errors.Is(err, io.EOF)
}

func (s *splitter) finish(r record) record {
	if r.tooLong {
		return r
	}
	s.ends = append(s.ends, len(s.values))
	r.text, r.fields = string(s.text), s.roomForFields()
	values, from := string(s.values), 0
	for _, end := range s.ends {
		r.fields, from = append(r.fields, values[from:end]), end
	}
	s.fields = r.fields
	return r
}

// peek returns up to count of the coming records, as many as there are without waiting for more text.
func (s *splitter) peek(count int) (records []record) {
	ahead := *s
	ahead.in = bufio.NewReader(bytes.NewReader(s.buffered()))
	for len(records) < count {
		r, err := ahead.next()
		if err != nil {
			break
		}
		records = append(records, r)
	}
	return records
}
