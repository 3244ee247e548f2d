// Package scanners cuts streams into records as the engine's scanners and codecs do,
// but holds no record that is larger than the message limit.
//
// The engine's decompress, skip_bom and switch hold no record, and lead to these.
package scanners

import (
	"context"
	"errors"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// Register puts our scanners in the place of the engine's.
func Register(env *service.Environment, maxMessage int) error {
	register := func(name string, spec *service.ConfigSpec, construct func(*service.ParsedConfig, int) (service.BatchScannerCreator, error)) error {
		return env.RegisterBatchScannerCreator(name, spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchScannerCreator, error) {
			return construct(conf, maxMessage)
		})
	}
	plain := func(name string, f func(limit int) format) error {
		spec := service.NewConfigSpec().Field(service.NewObjectField("").Default(map[string]any{}))
		return register(name, spec, func(*service.ParsedConfig, int) (service.BatchScannerCreator, error) { return f(maxMessage), nil })
	}
	return errors.Join(
		register("lines", linesSpec(), newLinesScanner),
		register("csv", csvSpec(), newCSVScanner),
		register("re_match", matchSpec(), newMatchScanner),
		register("chunker", chunkerSpec(), newChunkerScanner),
		register("xml_documents", xmlSpec(), newXMLScanner),
		plain("to_the_end", whole),
		plain("tar", func(limit int) format { return tarFiles(limit, true) }),
		plain("json_documents", jsonDocuments),
		plain("json_array", jsonArray),
	)
}

// A format begins to read one source, whose name may be empty.
type format func(source io.Reader, name string) (records, error)

// records returns the next record, or io.EOF. It may be called again after a *tooLargeError that is skipped.
// A record that an error of the source cuts short is never returned.
type records func(context.Context) (service.MessageBatch, error)

func one(body []byte) service.MessageBatch { return service.MessageBatch{service.NewMessage(body)} }

func (format) Close(context.Context) error { return nil }

func (f format) Create(source io.ReadCloser, ack service.AckFunc, details *service.ScannerSourceDetails) (service.BatchScanner, error) {
	var name string
	if details != nil {
		name = details.Name()
	}
	next, err := f(source, name)
	if err != nil {
		return nil, err
	}
	return service.AutoAggregateBatchScannerAcks(&scanner{next: next, source: source}, ack), nil
}

// scanner numbers the records of one source, for its errors.
type scanner struct {
	next   records
	source io.Closer
	count  int64
}

func (s *scanner) NextBatch(ctx context.Context) (service.MessageBatch, error) {
	s.count++
	batch, err := s.next(ctx)
	if err == nil {
		return batch, nil
	}
	if tooLarge, ok := errors.AsType[*tooLargeError](err); ok {
		tooLarge.record = s.count
	}
	return nil, err
}

func (s *scanner) Close(context.Context) error { return s.source.Close() }

// recordsOf reads a scanner that has nothing to release and nobody to tell of acknowledgements.
func recordsOf(scanner service.BatchScanner) records {
	return func(ctx context.Context) (service.MessageBatch, error) {
		batch, _, err := scanner.NextBatch(ctx)
		return batch, err
	}
}

func ignoreAck(context.Context, error) error { return nil }
