package scanners

import (
	"context"
	"errors"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/codec"
)

func linesSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(
		service.NewStringField("custom_delimiter").Default(""),
		service.NewIntField("max_buffer_size").Default(0),
		service.NewBoolField("omit_empty").Default(false),
	)
}

// newLinesScanner differs from the engine's: it takes lines up to the message limit, and leaves out a BOM.
func newLinesScanner(conf *service.ParsedConfig, maxMessage int) (service.BatchScannerCreator, error) {
	delimiter, delimiterErr := conf.FieldString("custom_delimiter")
	omitEmpty, omitErr := conf.FieldBool("omit_empty")
	f := lines(maxMessage, true)
	if delimiter != "" {
		f = delimited(delimiter, maxMessage)
	}
	if omitEmpty {
		f = withoutEmpty(f)
	}
	return f, errors.Join(delimiterErr, omitErr)
}

// Lines reads lines as they are, with any byte order mark.
func Lines(maxMessage int) service.BatchScannerCreator { return lines(maxMessage, false) }

func lines(limit int, skipBOM bool) format {
	return func(source io.Reader, _ string) (records, error) {
		reader := codec.NewReader(source, codec.Lines, limit)
		if skipBOM {
			reader.SkipBOM()
		}
		return func(context.Context) (service.MessageBatch, error) {
			line, err := reader.Next()
			if err == nil {
				return one(line), nil
			}
			if errors.As(err, new(*codec.TooLargeError)) {
				err = skipped(limit)
			}
			return nil, err
		}, nil
	}
}

func withoutEmpty(f format) format {
	return func(source io.Reader, name string) (records, error) {
		next, err := f(source, name)
		return func(ctx context.Context) (service.MessageBatch, error) {
			for {
				batch, err := next(ctx)
				if err != nil || sizeOf(batch) > 0 {
					return batch, err
				}
			}
		}, err
	}
}

func sizeOf(batch service.MessageBatch) (size int) {
	for _, msg := range batch {
		body, _ := msg.AsBytes() // It has no errors.
		size += len(body)
	}
	return size
}
