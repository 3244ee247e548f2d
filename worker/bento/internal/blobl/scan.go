package blobl

import (
	"strconv"
	"strings"
)

const tripleQuote = `"""`

// scanner moves through a text. Once it has failed it stays at the end, where every loop stops.
type scanner struct {
	text   string
	at     int
	failed bool
}

func (s *scanner) fail() { s.failed, s.at = true, len(s.text) }

func (s *scanner) atEnd() bool { return s.at == len(s.text) }

func (s *scanner) sees(prefix string) bool { return strings.HasPrefix(s.text[s.at:], prefix) }

// peek returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	if s.atEnd() {
		return 0
	}
	return s.text[s.at]
}

// take moves past prefix if it comes next.
func (s *scanner) take(prefix string) bool {
	found := s.sees(prefix)
	if found {
		s.at += len(prefix)
	}
	return found
}

func (s *scanner) need(prefix string) { s.require(s.take(prefix)) }

func (s *scanner) require(holds bool) {
	if !holds {
		s.fail()
	}
}

// attempt keeps the scanner's place unless moves reports success.
func (s *scanner) attempt(moves func() bool) bool {
	before := *s
	if moves() && !s.failed {
		return true
	}
	*s = before
	return false
}

// ahead reports what moves does, and keeps the scanner's place.
func (s *scanner) ahead(moves func() bool) bool {
	before := *s
	found := moves()
	*s = before
	return found
}

func (s *scanner) takeWhile(fits func(byte) bool) string {
	from := s.at
	for !s.atEnd() && fits(s.text[s.at]) {
		s.at++
	}
	return s.text[from:s.at]
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWordByte(c byte) bool { return isDigit(c) || c == '_' || ('a' <= c|0x20 && c|0x20 <= 'z') }

func (s *scanner) word() string { return s.takeWhile(isWordByte) }

// spaces moves past spaces and tabs, and reports whether there were any.
func (s *scanner) spaces() bool {
	return s.takeWhile(func(c byte) bool { return c == ' ' || c == '\t' }) != ""
}

// keyword moves past a word and the spaces that have to follow it.
func (s *scanner) keyword(word string) bool {
	return s.attempt(func() bool { return s.take(word) && s.spaces() })
}

// afterSpaces moves past spaces and a sign, if that comes next.
func (s *scanner) afterSpaces(sign string) bool {
	return s.attempt(func() bool {
		s.spaces()
		return s.take(sign)
	})
}

// comment moves up to the end of a comment's line.
func (s *scanner) comment() bool {
	return s.peek() == '#' && s.takeWhile(func(c byte) bool { return c != '\n' }) != ""
}

// lineBreak moves past what ends a statement.
func (s *scanner) lineBreak() bool {
	return s.take("\n") || s.take("\r\n") || s.take(";") || s.comment()
}

// blank moves past spaces, line breaks and comments.
func (s *scanner) blank() {
	for more := true; more; {
		more = s.spaces() || s.lineBreak()
	}
}

// passQuoted moves past the string that starts here, or to the end of its line, and reports whether it is closed.
func (s *scanner) passQuoted() bool {
	for s.at++; !s.atEnd() && s.peek() != '\n'; {
		if s.take(`"`) {
			return true
		}
		if !s.take(`\\`) && !s.take(`\"`) {
			s.at++
		}
	}
	return false
}

// passTripleQuoted moves past the string that starts here, or to the end, and reports whether it is closed.
func (s *scanner) passTripleQuoted() bool {
	_, rest, closed := strings.Cut(s.text[s.at+len(tripleQuote):], tripleQuote)
	s.at = len(s.text) - len(rest)
	return closed
}

func (s *scanner) quoted() string {
	from := s.at
	s.require(s.peek() == '"' && s.passQuoted())
	value, err := strconv.Unquote(s.text[from:s.at])
	s.require(err == nil)
	return value
}

func (s *scanner) tripleQuoted() string {
	from := s.at
	s.require(s.passTripleQuoted())
	if s.failed {
		return ""
	}
	// The engine reads runes, so a byte that is not UTF-8 is replaced.
	return string([]rune(s.text[from+len(tripleQuote) : s.at-len(tripleQuote)]))
}

// name reads a word or a quoted string.
func (s *scanner) name() string {
	if s.peek() == '"' {
		return s.quoted()
	}
	word := s.word()
	s.require(word != "")
	return word
}

func (s *scanner) seesName() bool { return s.peek() == '"' || isWordByte(s.peek()) }
