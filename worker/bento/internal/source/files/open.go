package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
)

// openFile is one file that is being read.
type openFile struct {
	*reader
	path   string
	source io.ReadCloser
	// file and info are nil for stdin.
	file *os.File
	info os.FileInfo

	// meta is what each of its messages has, and blank an item with just that.
	meta    map[string]any
	blank   proto.Item
	encoder note.Encoder

	// One of these three reads it.
	lines   *codec.Reader
	rows    *csvRows
	records enginecodec.DeprecatedFallbackStream
	// base is the offset at which lines began to read.
	base int64
	// count is the number of lines or records read so far.
	count int64
	// incomplete is set once any of the file has been passed over.
	incomplete bool
	// asRead is the file as it was when a read first met its end, and until then as it was opened.
	asRead os.FileInfo
	metEnd bool

	// position is the offset of the next read, and read all of the file that this worker or an earlier one has read.
	position int64
	read     cursor.Prefix
	// last is the items of a scanner's latest record.
	last []proto.Item
	// rereading is set while a scanner goes over what was handed over before, whose faults have been reported.
	rereading bool
}

func (r *reader) open(ctx context.Context, path string) (*openFile, error) {
	o := &openFile{reader: r, path: path, encoder: note.Encoder{Route: r.route}}
	var err error
	switch {
	case r.stdin:
		o.source = closableStdin()
	case !paths.IsStdin(path):
		err = o.openPath(ctx)
	case r.HasStdin && slices.Contains(r.patterns, path):
		o.source, o.meta = closableStdin(), map[string]any{"path": path}
	default:
		err = hint.New("it is a name for stdin, which the input was not started with", "put /dev/stdin itself in paths")
	}
	if err != nil {
		return nil, err
	}
	o.blank = o.encoder.Item(o.withMeta(service.NewMessage(nil)))
	return o, nil
}

func (o *openFile) openPath(ctx context.Context) (err error) {
	o.file, err = openUntil(ctx, o.path)
	if err != nil {
		return err
	}
	o.info, err = o.file.Stat()
	if err != nil {
		return errors.Join(err, o.file.Close())
	}
	modified := o.info.ModTime().UTC()
	o.source, o.asRead = o.file, o.info
	o.meta = map[string]any{"path": o.path, "mod_time_unix": modified.Unix(), "mod_time": modified.Format(time.RFC3339)}
	return nil
}

// openUntil is os.Open, but does not wait past ctx for a named pipe to get a writer.
func openUntil(ctx context.Context, path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return os.Open(path)
	}
	var file *os.File
	opened := make(chan error)
	go func() {
		var err error
		file, err = os.Open(path)
		select {
		case opened <- err:
		case <-ctx.Done():
			_ = file.Close()
		}
	}()
	select {
	case err := <-opened:
		return file, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// closableStdin returns stdin in a form whose Close ends a read.
func closableStdin() io.ReadCloser {
	out, in := io.Pipe()
	stdin := os.Stdin
	go func() {
		_, err := io.Copy(in, stdin)
		in.CloseWithError(err)
	}()
	return out
}

func (o *openFile) withMeta(msg *service.Message) *service.Message {
	for key, value := range o.meta {
		msg.MetaSetMut(key, value)
	}
	return msg
}

func (o *openFile) isRegular() bool { return o.info != nil && o.info.Mode().IsRegular() }

// Read notes what the file was at its end, which a scanner may meet long before it has handed on its last record.
func (o *openFile) Read(p []byte) (int, error) {
	if o.metEnd && o.isRegular() {
		return 0, io.EOF // What has been added since may be the rest of a record that has gone already.
	}
	n, err := o.source.Read(p)
	o.read.Extend(o.position, p[:n])
	o.position += int64(n)
	if errors.Is(err, io.EOF) && o.info != nil && !o.metEnd {
		o.metEnd = true
		now, statErr := o.file.Stat()
		if statErr == nil && (!o.isRegular() || now.Size() == o.position) {
			o.asRead = now
		}
	}
	return n, err
}

// closeOn closes the file when ctx ends, as nothing else wakes a read from a pipe.
func (o *openFile) closeOn(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = o.source.Close() })
}

// passOver reports that some of the file will not be read.
func (o *openFile) passOver(err error) {
	o.incomplete = true
	if !o.rereading {
		o.reportUnread(o.path, err)
	}
}

// end takes the error that ended the reading, and closes the file.
func (o *openFile) end(ctx context.Context, err error) {
	switch {
	case errors.Is(err, io.EOF):
	case ctx.Err() != nil:
		o.incomplete = true
	default:
		o.passOver(fmt.Errorf("abandoned after %d records: %w", o.count, benthos.WithoutQuotedInput(err)))
	}
	if o.records != nil {
		_ = o.records.Close(ctx)
	}
	_ = o.source.Close()
}
