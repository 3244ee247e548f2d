package dedupe

import (
	"context"
	"fmt"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// withStrategy reads the field that says which of a batch's duplicates is kept.
func withStrategy(conf *service.ParsedConfig, f *filter) (service.BatchProcessor, error) {
	switch strategy, err := conf.FieldString("strategy"); {
	case err != nil || strategy == "FIFO":
		return f, err
	case strategy == "LIFO":
		return lastOfBatch{f}, nil
	default:
		return nil, fmt.Errorf("strategy cannot be %q; use FIFO or LIFO", strategy)
	}
}

// lastOfBatch keeps a key's last message in a batch. A key of an earlier batch still makes a duplicate.
type lastOfBatch struct{ *filter }

func (l lastOfBatch) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	kept := l.keep(ctx, batch, slices.Backward(batch))
	for _, result := range kept {
		slices.Reverse(result)
	}
	return kept, nil
}
