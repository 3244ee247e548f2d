package scanners

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/codec"
)

// linesScanner is the lines scanner for sockets, archives and the like. Unlike
// the engine's it takes lines up to the message limit, and leaves out a BOM.
type linesScanner struct {
	delimiter []byte
	limit     int
	omitEmpty bool
}

func linesSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewStringField("custom_delimiter").Default(""),
		service.NewIntField("max_buffer_size").Default(0),
		service.NewBoolField("omit_empty").Default(false),
	)
}

func newLinesScanner(conf *service.ParsedConfig, maxMessage int) (service.BatchScannerCreator, error) {
	delimiter, delimiterErr := conf.FieldString("custom_delimiter")
	omitEmpty, omitErr := conf.FieldBool("omit_empty")
	return &linesScanner{delimiter: []byte(delimiter), limit: maxMessage, omitEmpty: omitEmpty}, errors.Join(delimiterErr, omitErr)
}

func (*linesScanner) Close(context.Context) error { return nil }

func (s *linesScanner) Create(source io.ReadCloser, ack service.AckFunc, _ *service.ScannerSourceDetails) (service.BatchScanner, error) {
	stream := &linesStream{source: source, omitEmpty: s.omitEmpty, next: s.splitByDelimiter(source)}
	if len(s.delimiter) == 0 {
		lines := codec.NewReader(source, codec.Lines, s.limit)
		lines.SkipBOM()
		stream.next = lines.Next
	}
	return service.AutoAggregateBatchScannerAcks(stream, ack), nil
}

func (s *linesScanner) splitByDelimiter(source io.Reader) func() ([]byte, error) {
	records := bufio.NewScanner(source)
	records.Buffer(nil, s.limit+len(s.delimiter))
	records.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.Index(data, s.delimiter); i >= 0 {
			return i + len(s.delimiter), data[:i], nil
		} else if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return func() ([]byte, error) {
		if records.Scan() {
			return bytes.Clone(records.Bytes()), nil
		} else if errors.Is(records.Err(), bufio.ErrTooLong) {
			return nil, fmt.Errorf("a record is longer than the limit of %d bytes", s.limit)
		} else if records.Err() != nil {
			return nil, records.Err()
		}
		return nil, io.EOF
	}
}

type linesStream struct {
	source    io.Closer
	next      func() ([]byte, error)
	omitEmpty bool
}

func (s *linesStream) NextBatch(context.Context) (service.MessageBatch, error) {
	for {
		line, err := s.next()
		if err != nil {
			return nil, err
		}
		if len(line) > 0 || !s.omitEmpty {
			return service.MessageBatch{service.NewMessage(line)}, nil
		}
	}
}

func (s *linesStream) Close(context.Context) error { return s.source.Close() }
