package files

import (
	"bytes"
	"context"
	"io"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/torn"
	"github.com/gearbox-project/gearbox/proto"
)

// resume starts reading at old, the place where an earlier worker or run stood, or at the top if the file has been
// replaced. It returns the place, and any items that come before the next read. The error is io.EOF if nothing is new.
func (o *openFile) resume(ctx context.Context, old cursor.Place, known bool) (at cursor.Place, first []proto.Item, err error) {
	var stamp cursor.Stamp
	holds := false
	if o.isRegular() {
		stamp, err = cursor.StampOf(o.file)
	}
	if err == nil && known {
		holds, err = old.HoldsFor(o.file, stamp)
	}
	if err != nil {
		return old, nil, err
	}
	// Where files are deleted, the same content under the same name may be a second delivery.
	if !holds || (o.deleteOnFinish && !old.IsSameFile(stamp)) {
		if old.Count > 0 {
			o.Log.Warn().Str("file", o.path).Msg("the file has been truncated or replaced since it was last read; starting it over")
		}
		return cursor.Place{Stamp: stamp}, nil, o.begin()
	}

	at, o.incomplete, o.read = old, old.Incomplete, old.Read
	switch {
	case old.Done && stamp.Size == old.Size():
		at.Stamp = stamp
		return at, nil, io.EOF
	case o.scanner == nil:
		err = o.resumeLines(old)
	default:
		first, err = o.resumeRecords(ctx, old, stamp.Size > old.Stamp.Size)
	}
	at.Stamp, at.Done = stamp, false
	return at, first, err
}

// resumeLines goes on at the offset. A last line that had no end is read again if it has grown, so that no half of one is sent.
func (o *openFile) resumeLines(at cursor.Place) error {
	if at.Count == 0 || at.Offset == 0 {
		return o.begin()
	}
	o.count = at.Count
	around := make([]byte, 3)
	n, err := o.file.ReadAt(around, at.Offset-1)
	switch {
	case n > 0 && around[0] == '\n':
		return o.readLinesFrom(at.Offset, false)
	case n <= 1:
		return err
	case around[1] == '\n', bytes.HasPrefix([]byte("\r\n"), around[1:n]):
		return o.readLinesFrom(at.Offset, true)
	}
	start, err := torn.LineStart(o.file, 0, at.Offset)
	if err != nil {
		return err
	}
	o.count--
	o.warnOfGrownRecord()
	return o.readLinesFrom(start, false)
}

// readLinesFrom reads from offset on. With atLineEnd, what comes first there is the end of a line that has been sent.
func (o *openFile) readLinesFrom(offset int64, atLineEnd bool) error {
	if offset == 0 {
		return o.begin()
	}
	o.lines, o.base, o.position = codec.NewReader(o, codec.Lines, o.maxMessage()), offset, offset
	_, err := o.file.Seek(offset, io.SeekStart)
	if err == nil && atLineEnd {
		_, err = o.lines.Next()
	}
	return err
}

// resumeRecords scans past the records that were sent, as gzip and CSV cannot be entered in the middle.
// It returns the last of them again if that has grown.
func (o *openFile) resumeRecords(ctx context.Context, at cursor.Place, grown bool) (last []proto.Item, err error) {
	o.rereading = true
	defer func() { o.rereading = false }()
	err = o.begin()
	for err == nil && o.count < at.Count-1 {
		err = o.skipBatch(ctx)
	}
	if err == nil && at.Count > 0 {
		last, err = o.next(ctx, nil, 0)
	}
	if err != nil || !grown || sumOfItems(last) == at.LastSum {
		return nil, err
	}
	o.warnOfGrownRecord()
	return last, nil
}

func (o *openFile) skipBatch(ctx context.Context) (err error) {
	if o.rows != nil {
		_, err = o.appendRows(nil)
	} else {
		_, err = o.nextBatch(ctx)
	}
	return err
}

func (o *openFile) warnOfGrownRecord() {
	o.Log.Warn().Str("file", o.path).Msg("the file's last record had no end when it was read, and has grown; sending it again, whole")
}

func sumOfItems(items []proto.Item) (sum uint32) {
	for i := range items {
		sum = cursor.Sum(sum, items[i].Body)
	}
	return sum
}

// advance moves at to the end of what next has returned.
func (o *openFile) advance(at *cursor.Place) {
	at.Count, at.Read, at.Incomplete = o.count, o.read, at.Incomplete || o.incomplete
	if o.lines != nil {
		at.Offset = o.base + o.lines.Offset()
	} else if o.last != nil {
		at.LastSum, o.last = sumOfItems(o.last), nil // The next read takes the items' memory.
	}
}

// endOr returns io.EOF if all lines of the file have been sent, and otherwise stop, the reason to read no further.
func (o *openFile) endOr(stop error, at *cursor.Place) error {
	if o.lines != nil && o.isRegular() && at.Offset == at.Size() {
		return io.EOF
	}
	return stop
}
