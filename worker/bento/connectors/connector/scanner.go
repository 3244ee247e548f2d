package connector

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

// ScannerFields are scanner, with the default that is named, and the older codec and max_buffer.
func ScannerFields(usual string) []*service.ConfigField { return codec.DeprecatedCodecFields(usual) }

// A Scanner cuts streams into records, and takes none into memory that is larger than Host.MaxMessage.
type Scanner struct{ codec codec.DeprecatedFallbackCodec }

// Scanner returns the one that a config's ScannerFields describe.
func (h *Host) Scanner(conf *service.ParsedConfig) (Scanner, error) {
	c, err := scanners.FromParsed(conf, h.MaxMessage())
	return Scanner{codec: c}, err
}

// Scan calls take with each record of source and about its size. A record is one message, or several that are one batch.
// It calls skip for each that it passes over, with an error that quotes no payload. It returns nil once it has come to the end.
func (s Scanner) Scan(ctx context.Context, source io.Reader, name string, take func(record service.MessageBatch, size int), skip func(error)) error {
	details := service.NewScannerSourceDetails()
	details.SetName(name)
	records, err := s.codec.Create(io.NopCloser(source), func(context.Context, error) error { return nil }, details)
	if err != nil {
		return err
	}
	defer records.Close(ctx)
	for ctx.Err() == nil {
		record, _, err := records.NextBatch(ctx)
		switch {
		case scanners.IsSkipped(err):
			skip(err)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(record) == 1 && scanners.IsUnreadRow(record[0].GetError()):
			skip(fmt.Errorf("skipped %w", record[0].GetError()))
		case len(record) > 0:
			take(record, sizeOf(record))
		}
	}
	return ctx.Err()
}

// sizeOf does not serialise a document, which the worker does faster.
func sizeOf(record service.MessageBatch) (size int) {
	for _, msg := range record {
		if document, ok := benthos.OnlyStructured(msg); ok {
			size += documentSize(document)
		} else {
			body, _ := msg.AsBytes() // It has no errors.
			size += len(body)
		}
	}
	return size
}

func documentSize(value any) int {
	size := 16
	switch v := value.(type) {
	case string:
		size += len(v)
	case json.Number:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, inner := range v {
			size += documentSize(inner)
		}
	case map[string]any:
		for key, inner := range v {
			size += len(key) + documentSize(inner)
		}
	}
	return size
}
