package scanners

import (
	"bytes"
	"context"
	"io"
	"regexp"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"
)

const (
	leastRoom = 32 << 10
	// longestMatch is how long a match may be and still be found next to a record that is at the limit or past it.
	longestMatch = 4 << 10
)

// A boundary finds where the first record of data ends and the next begins, or returns -1 for both.
type boundary func(data []byte) (end, next int)

func delimited(delimiter string, limit int) format {
	mark := []byte(delimiter)
	return split(limit, len(mark), func(data []byte) (int, int) {
		if at := bytes.Index(data, mark); at >= 0 {
			return at, at + len(mark)
		}
		return -1, -1
	})
}

func matchSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(service.NewStringField("pattern"), service.NewIntField("max_buffer_size").Default(0))
}

func newMatchScanner(conf *service.ParsedConfig, maxMessage int) (service.BatchScannerCreator, error) {
	pattern, err := conf.FieldString("pattern")
	if err != nil {
		return nil, err
	}
	return matches(pattern, maxMessage)
}

// matches begins a record at each match of pattern.
func matches(pattern string, limit int) (format, error) {
	starts, err := regexp.Compile(pattern)
	return split(limit, longestMatch, func(data []byte) (int, int) {
		// A match at 0 is the record's own, or has taken a cut in a skipped record for the start of a line.
		for _, match := range starts.FindAllIndex(data, 2) {
			if match[0] > 0 {
				return match[0], match[0]
			}
		}
		return -1, -1
	}), err
}

// split cuts a source at boundaries, none of which takes more than overlap bytes to recognise.
func split(limit, overlap int, find boundary) format {
	return func(source io.Reader, _ string) (records, error) {
		return (&splitter{source: source, find: find, limit: limit, overlap: overlap}).next, nil
	}
}

type splitter struct {
	source         io.Reader
	find           boundary
	limit, overlap int

	held []byte
	// skipping is set while held begins inside a record that was refused.
	skipping bool
	ended    error
}

func (s *splitter) next(context.Context) (service.MessageBatch, error) {
	for {
		end, next := s.find(s.held)
		if end < 0 && s.ended == io.EOF && len(s.held) > 0 { //nolint:errorlint // Only a bare io.EOF is a clean end.
			end, next = len(s.held), len(s.held)
		}
		switch {
		case end >= 0:
			record, refused := s.held[:end], s.skipping
			s.held, s.skipping = s.held[next:], false
			if refused {
				continue
			}
			if len(record) > s.limit {
				return nil, skipped(s.limit)
			}
			return one(bytes.Clone(record)), nil
		case s.ended != nil:
			return nil, s.ended
		case s.skipping:
			s.held = s.held[max(0, len(s.held)-s.overlap):]
		case len(s.held) > s.limit+s.overlap:
			s.skipping = true
			return nil, skipped(s.limit)
		}
		s.fill()
	}
}

// fill reads once. It doubles the room, which keeps the searching of a long record linear if the source keeps up.
func (s *splitter) fill() {
	if len(s.held) == cap(s.held) {
		s.held = slices.Grow(s.held, max(leastRoom, min(len(s.held), s.limit+s.overlap+1-len(s.held))))
	}
	var n int
	n, s.ended = s.source.Read(s.held[len(s.held):cap(s.held)])
	s.held = s.held[:len(s.held)+n]
}
