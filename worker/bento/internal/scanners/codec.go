package scanners

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// FromParsed returns the scanner that an input's scanner field, or its older codec field, describes.
// It stands for the engine's DeprecatedCodecFromParsed, whose codecs have no bound.
func FromParsed(conf *service.ParsedConfig, maxMessage int) (enginecodec.DeprecatedFallbackCodec, error) {
	if !conf.Contains("codec") {
		return enginecodec.DeprecatedCodecFromParsed(conf)
	}
	name, err := conf.FieldString("codec")
	if err != nil {
		return nil, err
	}
	f, err := parseCodec(name, maxMessage)
	return AsCodec(f), err
}

// AsCodec gives a scanner the type that FromParsed returns.
func AsCodec(creator service.BatchScannerCreator) enginecodec.DeprecatedFallbackCodec {
	return fallback{creator}
}

type fallback struct{ service.BatchScannerCreator }

func (f fallback) Create(source io.ReadCloser, ack service.AckFunc, details *service.ScannerSourceDetails) (enginecodec.DeprecatedFallbackStream, error) {
	return f.BatchScannerCreator.Create(source, ack, details)
}

// parseCodec reads a chain: any steps that change bytes, one that makes records, and then perhaps multipart.
func parseCodec(chain string, limit int) (format, error) {
	switch chain {
	case "auto":
		return byName(limit), nil
	case "csv-gzip", "tar-gzip":
		chain = "gzip/" + strings.TrimSuffix(chain, "-gzip")
	}
	if rest, ok := strings.CutSuffix(chain, "/multipart"); ok {
		f, err := parseCodec(rest, limit)
		return multipart(f, limit), err
	}
	step, rest, chained := strings.Cut(chain, "/")
	if !chained {
		return parseLastStep(step, limit)
	}
	f, err := parseCodec(rest, limit)
	switch step {
	case "gzip", "pgzip":
		return gunzipped(f), err
	case "skipbom":
		return withoutBOM(f), err
	}
	return nil, fmt.Errorf("the codec %q cannot follow %q", rest, step)
}

func parseLastStep(step string, limit int) (format, error) {
	kind, argument, _ := strings.Cut(step, ":")
	switch {
	case step == "all-bytes":
		return whole(limit), nil
	case step == "lines":
		return lines(limit, false), nil
	case step == "tar":
		return tarFiles(limit, false), nil
	case step == "csv":
		return plainCSV(limit), nil
	case kind == "delim" && argument != "":
		return delimited(argument, limit), nil
	case kind == "regex" && argument != "":
		return matches(argument, limit)
	case kind == "chunker":
		size, err := strconv.ParseInt(argument, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("the size of a chunk: %w", err)
		}
		return chunks(size, limit)
	case kind == "avro-ocf":
		return avroBlocks(step, limit)
	case kind == "csv" || kind == "csv-safe":
		return metered(step, limit)
	}
	return nil, hint.Wrap(fmt.Errorf("the codec %q is unknown or incomplete", step), "use the scanner field")
}

func byName(limit int) format {
	return func(source io.Reader, name string) (records, error) {
		chain := "all-bytes"
		switch extension := filepath.Ext(name); {
		case extension == ".csv" || extension == ".tar":
			chain = extension[1:]
		case extension == ".avro":
			chain = "avro-ocf"
		case extension == ".tgz" || strings.HasSuffix(name, ".tar.gz") || strings.HasSuffix(name, ".tar.gzip"):
			chain = "gzip/tar"
		}
		f, err := parseCodec(chain, limit)
		if err != nil {
			return nil, err
		}
		return f(source, name)
	}
}

func plainCSV(limit int) format {
	return func(source io.Reader, _ string) (records, error) {
		rows, err := AutoCSV(limit).Create(io.NopCloser(source), ignoreAck, nil)
		return recordsOf(rows), err
	}
}

func enginesCodec(step string) (enginecodec.DeprecatedFallbackCodec, error) {
	conf, err := service.NewConfigSpec().Fields(enginecodec.DeprecatedCodecFields("lines")...).ParseYAML("codec: "+strconv.Quote(step), nil)
	if err != nil {
		return nil, err
	}
	return enginecodec.DeprecatedCodecFromParsed(conf)
}

// metered leaves a format to the engine, and gives up on a source at a record that is too large.
func metered(step string, limit int) (format, error) {
	engines, err := enginesCodec(step)
	return func(source io.Reader, _ string) (records, error) {
		m := &meter{source: source, left: limit + 1}
		stream, err := engines.Create(io.NopCloser(m), ignoreAck, service.NewScannerSourceDetails())
		if err != nil && m.refused {
			err = &tooLargeError{record: 1, limit: limit}
		}
		return func(ctx context.Context) (service.MessageBatch, error) {
			m.left = limit + 1
			batch, _, err := stream.NextBatch(ctx)
			if m.refused { // The engine keeps only the text of some errors.
				return nil, &tooLargeError{limit: limit}
			}
			return batch, err
		}, err
	}, err
}

func gunzipped(f format) format {
	return func(source io.Reader, name string) (records, error) {
		unzipped, err := gzip.NewReader(source)
		if err != nil {
			return nil, err
		}
		return f(unzipped, name)
	}
}

// byteOrderMarks has each mark before any that it begins with.
var byteOrderMarks = []string{"\x00\x00\xfe\xff", "\xff\xfe\x00\x00", "\xef\xbb\xbf", "\xfe\xff", "\xff\xfe"}

func withoutBOM(f format) format {
	return func(source io.Reader, name string) (records, error) {
		buffered := bufio.NewReader(source)
		start, _ := buffered.Peek(len(byteOrderMarks[0])) // The source will repeat its error.
		for _, mark := range byteOrderMarks {
			if bytes.HasPrefix(start, []byte(mark)) {
				_, _ = buffered.Discard(len(mark))
				break
			}
		}
		return f(buffered, name)
	}
}

const (
	// batchLimits is how many times the message limit the parts of one batch, or the records of one block, may come to.
	batchLimits = 8
	// partOverhead is about what a message takes beside its body.
	partOverhead = 128
)

// multipart makes a batch of the records up to each empty one. It skips the whole of a batch if it must skip any.
func multipart(f format, limit int) format {
	return func(source io.Reader, name string) (records, error) {
		next, err := f(source, name)
		skipping := false
		return func(ctx context.Context) (batch service.MessageBatch, _ error) {
			for total := 0; ; {
				part, err := next(ctx)
				size := sizeOf(part)
				switch {
				case IsSkipped(err) && skipping:
				case errors.Is(err, io.EOF) && len(batch) > 0:
					return batch, nil
				case err != nil:
					skipping = true
					return nil, err
				case size == 0 && len(batch) > 0:
					return batch, nil
				case size == 0:
					skipping = false
				case !skipping:
					batch, total = append(batch, part...), total+size+partOverhead
				}
				if total > batchLimits*limit {
					skipping = true
					return nil, skipped(batchLimits * limit)
				}
			}
		}, err
	}
}
