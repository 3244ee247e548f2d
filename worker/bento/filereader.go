package bento

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/csvrows"
	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// fileFields are those of the engine's file input.
func fileFields() []*service.ConfigField {
	return append(enginecodec.DeprecatedCodecFields("lines"),
		service.NewStringListField("paths").Default([]any{}),
		service.NewBoolField("delete_on_finish").Default(false),
		service.NewAutoRetryNacksToggleField())
}

// fileReader is the config of a file input.
type fileReader struct {
	gear *gear
	// paths is what patterns came to.
	patterns, paths []string
	deleteOnFinish  bool
	// stdin is set for a stdin input, which has no paths field and reads like one file.
	stdin bool
	// scanner is nil for plain lines, which we split ourselves.
	scanner enginecodec.DeprecatedFallbackCodec
	// text is set where the scanner is to be spared a byte order mark.
	text      bool
	omitEmpty bool
	// byExtension is set for the auto codec.
	byExtension bool
	stride      cursor.Stride
}

func (g *gear) newFileReader(conf *service.ParsedConfig, fields *yaml.Node, resources *service.Resources) (*fileReader, error) {
	f := &fileReader{gear: g, text: config.ReadsText(fields), omitEmpty: config.OmitsEmpty(fields), byExtension: tree.Text(fields, "codec") == "auto"}
	var err error
	if f.stdin = !conf.Contains("paths"); f.stdin {
		f.paths = []string{"stdin"}
	} else {
		err = f.findFiles(conf, resources, config.IsCSVInput(fields))
	}
	if err == nil && !config.ReadsLines(fields) {
		f.scanner, err = enginecodec.DeprecatedCodecFromParsed(conf)
	}
	return f, err
}

func (f *fileReader) findFiles(conf *service.ParsedConfig, resources *service.Resources, required bool) error {
	var err error
	if f.patterns, err = conf.FieldStringList("paths"); err != nil {
		return err
	}
	if f.paths, err = service.Globs(resources.FS(), f.patterns...); err != nil {
		return err
	}
	if len(f.paths) == 0 {
		// An earlier worker or run may have deleted them all.
		if s := f.gear.session; required && s != nil && !s.Config.Restarted && !cursor.HasBegun(s.Config.Kept) {
			return hint.Wrap(fmt.Errorf("no file matches %q", f.patterns), "correct the paths; if there may be no file, use a file input with the csv scanner")
		}
		resources.Logger().Warnf("no file matches %q", f.patterns)
	}
	f.deleteOnFinish, err = conf.FieldBool("delete_on_finish")
	return err
}

// openFile is one file that is being read.
type openFile struct {
	*fileReader
	path string
	file *os.File
	// info is nil for stdin.
	info os.FileInfo
	meta map[string]string
	// lastMeta is the last record's, which the next shares if it is the same.
	lastMeta map[string]string

	lines   *codec.Reader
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

func (f *fileReader) open(path string) (*openFile, error) {
	if f.stdin {
		return &openFile{fileReader: f, path: path, file: os.Stdin}, nil
	}
	if paths.IsStdin(path) {
		return f.openStdin(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	modified := info.ModTime().UTC()
	return &openFile{fileReader: f, path: path, file: file, info: info, asRead: info, meta: map[string]string{
		"path": path, "mod_time_unix": strconv.FormatInt(modified.Unix(), 10), "mod_time": modified.Format(time.RFC3339),
	}}, nil
}

func (f *fileReader) openStdin(path string) (*openFile, error) {
	if f.gear.plan.Stdin != engine.StdinRaw || !slices.Contains(f.patterns, path) {
		return nil, hint.New("it is a name for stdin, which the input was not started with", "put /dev/stdin itself in paths")
	}
	return &openFile{fileReader: f, path: path, file: os.Stdin, meta: map[string]string{"path": path}}, nil
}

func (o *openFile) isRegular() bool { return o.info != nil && o.info.Mode().IsRegular() }

// Read notes what the file was at its end, which a scanner may meet long before it has handed on its last record.
func (o *openFile) Read(p []byte) (int, error) {
	if o.metEnd && o.isRegular() {
		return 0, io.EOF // What has been added since may be the rest of a record that has gone already.
	}
	n, err := o.file.Read(p)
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

// closeOn closes the file when ctx ends, as nothing else wakes a read from a named pipe.
func (o *openFile) closeOn(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = o.file.Close() })
}

// begin starts reading at the top of the file.
func (o *openFile) begin() error {
	if o.scanner == nil {
		o.lines = codec.NewReader(o, codec.Lines, o.gear.maxMessage())
		o.lines.SkipBOM()
		return nil
	}
	var source io.Reader = o
	if o.text {
		source = transform.NewReader(source, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	}
	var err error
	o.records, err = o.scan(io.NopCloser(source))
	return err
}

func (o *openFile) scan(source io.ReadCloser) (enginecodec.DeprecatedFallbackStream, error) {
	details := service.NewScannerSourceDetails()
	details.SetName(o.path)
	ack := func(context.Context, error) error { return nil }
	if o.byExtension && filepath.Ext(o.path) == ".csv" {
		return o.gear.autoCSVScanner().Create(source, ack, details)
	}
	return o.scanner.Create(source, ack, details)
}

// next returns up to limit lines, as many as can be had without waiting, or whole batches of a
// scanner's records. An item has no port yet, unless it has failed. Items may come along with an error.
func (o *openFile) next(ctx context.Context, limit int) (items []proto.Item, err error) {
	items = make([]proto.Item, 0, min(limit, 1024))
	if o.lines == nil {
		return o.nextRecords(ctx, items, limit)
	}
	for size := 0; len(items) < limit && size < proto.BatchBytes && (len(items) == 0 || o.lines.Ready()); {
		line, err := o.lines.Next()
		var tooLarge *codec.TooLargeError
		if errors.As(err, &tooLarge) {
			o.count++
			o.passOver(hint.Wrap(fmt.Errorf("line %d was skipped: it is longer than the limit of %d bytes", o.count, tooLarge.Limit), "raise --max-message"))
			continue
		} else if err != nil {
			return items, err
		}
		o.count++
		if len(line) > 0 || !o.omitEmpty {
			items, size = append(items, proto.Item{Message: proto.Message{Body: line, Meta: o.meta}}), size+len(line)
		}
	}
	return items, nil
}

func (o *openFile) nextRecords(ctx context.Context, items []proto.Item, limit int) ([]proto.Item, error) {
	for size, more := 0, true; more; more = o.isRegular() && len(items) < limit && size < proto.BatchBytes {
		batch, err := o.nextBatch(ctx)
		if err != nil {
			return items, err
		}
		first := len(items)
		for _, msg := range batch {
			if item, fits := o.itemOf(msg); fits {
				items, size = append(items, item), size+item.Size()
			}
		}
		o.last = items[first:]
	}
	return items, nil
}

// nextBatch returns one batch of a scanner's records, which is empty if it had to pass one over.
func (o *openFile) nextBatch(ctx context.Context) (service.MessageBatch, error) {
	batch, ack, err := o.records.NextBatch(ctx)
	if row, ok := errors.AsType[*csvrows.Error](err); ok && row.Skipped {
		o.count++
		o.passOver(fmt.Errorf("skipped %w", err))
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	o.count++
	return batch, ack(ctx, nil)
}

// itemOf returns a record as it goes to the supervisor. It passes over one that is too large.
func (o *openFile) itemOf(msg *service.Message) (item proto.Item, fits bool) {
	meta := metaOf(msg, identity{}, nil)
	maps.Copy(meta, o.meta)
	if err := msg.GetError(); err != nil {
		reason := aboutFile(o.path, err).Error()
		meta[proto.MetaError] = reason
		if errors.As(err, new(unreadRow)) {
			item.Port, item.Failure = proto.PortError, &proto.Failure{Reason: proto.Text(reason), At: proto.Text(reason)}
		}
	}
	if !maps.Equal(meta, o.lastMeta) {
		o.lastMeta = meta
	}
	item.Meta, item.Body = o.lastMeta, bytesOf(msg)
	err := item.CheckSize(item.Size(), o.gear.maxMessage())
	if err != nil {
		o.passOver(fmt.Errorf("record %d was skipped: %w", o.count, err))
	}
	return item, err == nil
}

// bytesOf is AsBytes, with quicker JSON.
func bytesOf(msg *service.Message) []byte {
	if value, structured := onlyStructured(msg); structured {
		if body, ok := fastjson.Append(make([]byte, 0, 128), value); ok {
			return body
		}
	}
	body, _ := msg.AsBytes() // It has no errors.
	return body
}

func aboutFile(path string, err error) error { return fmt.Errorf("file %q: %w", path, err) }

// passOver reports that some of the file will not be read.
func (o *openFile) passOver(err error) {
	o.incomplete = true
	if !o.rereading {
		o.gear.reportUnread(o.path, err)
	}
}

func (g *gear) reportUnread(path string, err error) {
	var pathErr *os.PathError
	if errors.As(err, &pathErr) {
		err = fmt.Errorf("cannot %s it: %w", pathErr.Op, pathErr.Err)
	}
	g.session.Report(aboutFile(path, err), proto.Fault{})
}

// end takes the error that ended the reading, and closes the file.
func (o *openFile) end(ctx context.Context, err error) {
	switch {
	case errors.Is(err, io.EOF):
	case ctx.Err() != nil:
		o.incomplete = true
	default:
		if before, _, quotes := strings.Cut(err.Error(), " '"); quotes && !errors.As(err, new(*os.PathError)) {
			err = errors.New(before) // What a scanner quotes is a piece of the file.
		}
		o.passOver(fmt.Errorf("abandoned after %d records: %w", o.count, err))
	}
	if o.records != nil {
		_ = o.records.Close(ctx)
	}
	if o.info != nil {
		_ = o.file.Close()
	}
}
