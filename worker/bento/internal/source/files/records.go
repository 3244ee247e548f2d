package files

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/csvrows"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
)

// readSize is how much of a regular file is read at once for a scanner, which may ask for little.
const readSize = 64 << 10

// begin starts reading at the top of the file.
func (o *openFile) begin() error {
	if o.scanner == nil {
		o.lines = codec.NewReader(o, codec.Lines, o.maxMessage())
		o.lines.SkipBOM()
		return nil
	}
	var source io.Reader = o
	if o.isRegular() {
		source = bufio.NewReaderSize(o, int(min(o.info.Size(), readSize)))
	}
	if o.csv != nil {
		o.rows = o.csv.read(source)
		return nil
	}
	if o.text {
		source = transform.NewReader(source, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	}
	details := service.NewScannerSourceDetails()
	details.SetName(o.path)
	var err error
	o.records, err = o.scanner.Create(io.NopCloser(source), func(context.Context, error) error { return nil }, details)
	return err
}

// next fills items with up to limit lines, as many as can be had without waiting, or
// with whole batches of a scanner's records. Items may come along with an error.
func (o *openFile) next(ctx context.Context, items []proto.Item, limit int) ([]proto.Item, error) {
	if o.lines == nil {
		return o.nextRecords(ctx, items[:0], limit)
	}
	return o.nextLines(items[:0], limit)
}

func (o *openFile) nextLines(items []proto.Item, limit int) ([]proto.Item, error) {
	for size := 0; len(items) < limit && size < proto.BatchBytes && (len(items) == 0 || o.lines.Ready()); {
		line, err := o.lines.Next()
		if tooLarge, ok := errors.AsType[*codec.TooLargeError](err); ok {
			o.count++
			o.passOver(hint.Wrap(fmt.Errorf("line %d was skipped: it is longer than the limit of %d bytes", o.count, tooLarge.Limit), "raise --max-message"))
			continue
		} else if err != nil {
			return items, err
		}
		o.count++
		if len(line) > 0 || !o.omitEmpty {
			items, size = append(items, o.blank), size+len(line)
			items[len(items)-1].Body = line
		}
	}
	return items, nil
}

func (o *openFile) nextRecords(ctx context.Context, items []proto.Item, limit int) (_ []proto.Item, err error) {
	for size, more := 0, true; more; more = o.isRegular() && len(items) < limit && size < proto.BatchBytes {
		first := len(items)
		items, err = o.appendBatch(ctx, items)
		if err != nil {
			return items, err
		}
		o.last = items[first:]
		feed.Join(o.last)
		for i := range o.last {
			size += len(o.last[i].Body)
		}
	}
	return items, nil
}

func (o *openFile) appendBatch(ctx context.Context, items []proto.Item) ([]proto.Item, error) {
	if o.rows != nil {
		return o.appendRows(items)
	}
	batch, err := o.nextBatch(ctx)
	for _, msg := range batch {
		item := o.itemOf(msg)
		fits := o.fits(&item)
		if fits {
			items = append(items, item)
		}
	}
	return items, err
}

// nextBatch returns one batch of a scanner's records, which is empty if it had to pass one over.
func (o *openFile) nextBatch(ctx context.Context) (service.MessageBatch, error) {
	batch, ack, err := o.records.NextBatch(ctx)
	if err != nil {
		return nil, o.unlessSkipped(err)
	}
	o.count++
	for _, msg := range batch {
		o.withMeta(msg)
		if err := msg.GetError(); err != nil {
			msg.SetError(aboutFile(o.path, err))
		}
	}
	return batch, ack(ctx, nil)
}

// unlessSkipped returns err, unless that only says that one record was passed over.
func (o *openFile) unlessSkipped(err error) error {
	if !scanners.IsSkipped(err) {
		return err
	}
	if errors.As(err, new(*csvrows.Error)) {
		err = fmt.Errorf("skipped %w", err)
	}
	o.count++
	o.passOver(err)
	return nil
}

// itemOf returns a record as it goes to the supervisor.
func (o *openFile) itemOf(msg *service.Message) proto.Item {
	item := o.encoder.Item(msg)
	if err := msg.GetError(); err != nil && scanners.IsUnreadRow(err) {
		feed.Fail(&item, item.Meta[proto.MetaError], item.Meta[proto.MetaError])
	}
	return item
}

// fits passes over a record that is too large.
func (o *openFile) fits(item *proto.Item) bool {
	err := item.CheckSize(item.Message.Size(), o.maxMessage())
	if err != nil {
		o.passOver(fmt.Errorf("record %d was skipped: %w", o.count, err))
	}
	return err == nil
}
