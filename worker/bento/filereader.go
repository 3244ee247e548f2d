package bento

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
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
	gear           *gear
	paths          []string
	deleteOnFinish bool
	// stdin is set for a stdin input, which has no paths field and reads like one file.
	stdin bool
	// scanner is nil for plain lines, which we split ourselves.
	scanner   enginecodec.DeprecatedFallbackCodec
	form      config.TextForm
	omitEmpty bool
}

func (g *gear) newFileReader(conf *service.ParsedConfig, fields *yaml.Node, resources *service.Resources) (*fileReader, error) {
	f := &fileReader{gear: g, form: config.TextFormOf(fields), omitEmpty: config.OmitsEmpty(fields)}
	var err error
	if f.stdin = !conf.Contains("paths"); f.stdin {
		f.paths = []string{"stdin"}
	} else {
		err = f.findFiles(conf, resources)
	}
	if err == nil && !config.ReadsLines(fields) {
		f.scanner, err = enginecodec.DeprecatedCodecFromParsed(conf)
	}
	return f, err
}

func (f *fileReader) findFiles(conf *service.ParsedConfig, resources *service.Resources) error {
	patterns, err := conf.FieldStringList("paths")
	if err != nil {
		return err
	}
	if f.paths, err = service.Globs(resources.FS(), patterns...); err != nil {
		return err
	}
	if len(f.paths) == 0 {
		resources.Logger().Warnf("no file matches %q", patterns)
	}
	f.deleteOnFinish, err = conf.FieldBool("delete_on_finish")
	return err
}

// openFile is one file that is being read.
type openFile struct {
	*fileReader
	path string
	file *os.File
	info os.FileInfo
	meta map[string]string

	lines   *codec.Reader
	records enginecodec.DeprecatedFallbackStream
	// base is the offset at which lines began to read.
	base int64
	// count is the number of lines or records read so far.
	count int64
	// incomplete is set once any of the file has been passed over.
	incomplete bool
}

func (f *fileReader) open(path string) (*openFile, error) {
	if f.stdin {
		return &openFile{fileReader: f, path: path, file: os.Stdin}, nil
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
	return &openFile{fileReader: f, path: path, file: file, info: info, meta: map[string]string{
		"path": path, "mod_time_unix": strconv.FormatInt(modified.Unix(), 10), "mod_time": modified.Format(time.RFC3339),
	}}, nil
}

// begin starts reading after count lines or records, which for lines end at offset.
func (o *openFile) begin(ctx context.Context, offset, count int64) error {
	if o.scanner == nil {
		o.lines, o.base, o.count = codec.NewReader(o.file, codec.Lines, o.gear.maxMessage()), offset, count
		if offset == 0 {
			o.lines.SkipBOM()
			return nil
		}
		_, err := o.file.Seek(offset, io.SeekStart)
		return err
	}
	source := tidied(o.file, o.form)
	details := service.NewScannerSourceDetails()
	details.SetName(o.path)
	var err error
	o.records, err = o.scanner.Create(io.NopCloser(source), func(context.Context, error) error { return nil }, details)
	for err == nil && o.count < count {
		_, err = o.next(ctx, 1)
	}
	return err
}

func (o *openFile) offset() int64 {
	if o.lines == nil {
		return 0
	}
	return o.base + o.lines.Offset()
}

// next returns up to limit lines, as many as can be had without waiting, or one
// batch of a scanner's records. It may return messages along with an error.
func (o *openFile) next(ctx context.Context, limit int) (messages []proto.Message, err error) {
	if o.lines == nil {
		return o.nextRecords(ctx)
	}
	messages = make([]proto.Message, 0, min(limit, 1024))
	for size := 0; len(messages) < limit && size < proto.BatchBytes && (len(messages) == 0 || o.lines.Ready()); {
		line, err := o.lines.Next()
		var tooLarge *codec.TooLargeError
		if errors.As(err, &tooLarge) {
			o.count++
			o.passOver(fmt.Errorf("line %d was skipped: it is longer than the limit of %d bytes\nhint: raise --max-message", o.count, tooLarge.Limit))
			continue
		} else if err != nil {
			return messages, err
		}
		if o.count++; len(line) > 0 || !o.omitEmpty {
			messages, size = append(messages, proto.Message{Body: line, Meta: o.meta}), size+len(line)
		}
	}
	return messages, nil
}

func (o *openFile) nextRecords(ctx context.Context) (messages []proto.Message, err error) {
	batch, ack, err := o.records.NextBatch(ctx)
	if err != nil {
		return nil, err
	}
	o.count++
	for _, msg := range batch {
		m := proto.Message{Meta: metaOf(msg, identity{}, nil)}
		maps.Copy(m.Meta, o.meta)
		m.Body, _ = msg.AsBytes()
		if err := m.CheckSize(m.Size(), o.gear.maxMessage()); err != nil {
			o.passOver(fmt.Errorf("record %d was skipped: %w", o.count, err))
		} else {
			messages = append(messages, m)
		}
	}
	return messages, ack(ctx, nil)
}

// passOver reports that some of the file will not be read.
func (o *openFile) passOver(err error) {
	o.incomplete = true
	o.gear.reportUnread(o.path, err)
}

func (g *gear) reportUnread(path string, err error) {
	var pathErr *os.PathError
	if errors.As(err, &pathErr) {
		err = fmt.Errorf("cannot %s it: %w", pathErr.Op, pathErr.Err)
	}
	g.session.Post(&proto.Fault{Text: proto.Text(fmt.Sprintf("file %q: %v", path, err))})
}

// end takes the error that ended the reading, and closes the file.
func (o *openFile) end(ctx context.Context, err error) {
	if !errors.Is(err, io.EOF) && ctx.Err() == nil {
		if before, _, quotes := strings.Cut(err.Error(), " '"); quotes && !errors.As(err, new(*os.PathError)) {
			err = errors.New(before) // What a scanner quotes is a piece of the file.
		}
		o.passOver(fmt.Errorf("abandoned after %d records: %w", o.count, err))
	}
	if o.records != nil {
		_ = o.records.Close(ctx)
	}
	if !o.stdin {
		_ = o.file.Close()
	}
}

func (f *fileReader) remove(path string) {
	if err := os.Remove(path); err != nil {
		f.gear.log.out.Error().Err(err).Msg("cannot delete a finished file")
	}
}
