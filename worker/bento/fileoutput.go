package bento

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// fileOutput is every file output that is not a fileSink. Unlike the engine's it follows its path.
type fileOutput struct {
	gear *gear
	path *service.InterpolatedString
	// suffix ends each message that lacks it. With replaces, each message is a whole file.
	suffix   []byte
	replaces bool

	mu     sync.Mutex
	target paths.Appender
	// toStdout is set while the target's path names standard output.
	toStdout bool
}

func (g *gear) registerFileOutput(env *service.Environment) error {
	spec := service.NewConfigSpec().Fields(service.NewInterpolatedStringField("path"), service.NewStringField("codec").Default("lines"))
	return env.RegisterOutput("file", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.Output, int, error) {
		path, pathErr := conf.FieldInterpolatedString("path")
		codec, codecErr := conf.FieldString("codec")
		f := &fileOutput{gear: g, path: path, replaces: codec == "all-bytes"}
		if delimiter, ok := strings.CutPrefix(codec, "delim:"); ok && delimiter != "" {
			f.suffix = []byte(delimiter)
		} else if codec == "lines" {
			f.suffix = []byte("\n")
		} else if codec != "append" && !f.replaces {
			codecErr = fmt.Errorf("unknown codec %q; use lines, append, all-bytes or delim:TEXT", codec)
		}
		if g.session != nil {
			f.target = paths.Appender{Delimiter: f.suffix, Starts: outputStarts(g.session)}
		}
		return f, 1, errors.Join(pathErr, codecErr) // One in flight keeps the order.
	})
}

func outputStarts(s *session.Session) *paths.Starts {
	return paths.NewStarts(s.Config.Kept, func(change cursor.Kept) { keepNow(s, change) })
}

func (*fileOutput) Connect(context.Context) error { return nil }

func (f *fileOutput) Write(ctx context.Context, msg *service.Message) error {
	path, err := f.path.TryString(msg)
	if err != nil {
		return processingError{fmt.Errorf("path interpolation error: %w", err)}
	}
	body, _ := msg.AsBytes() // It has no errors.
	if !bytes.HasSuffix(body, f.suffix) {
		body = append(body[:len(body):len(body)], f.suffix...)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.turnTo(filepath.Clean(path)); err != nil {
		return err
	}
	switch {
	case f.toStdout:
		return f.print(ctx, msg, body)
	case f.replaces:
		return f.replace(body)
	}
	return f.target.Append(body)
}

func (f *fileOutput) turnTo(path string) error {
	if path == f.target.Path {
		return nil
	}
	err := f.target.Close()
	f.target.Path, f.toStdout = path, paths.IsStdout(path)
	return err
}

func (f *fileOutput) print(ctx context.Context, msg *service.Message, body []byte) error {
	if !f.gear.plan.Stdout {
		return hint.New("the path has come to name standard output, which the gear was not started with", "use a stdout output")
	}
	msg = msg.Copy()
	msg.SetBytes(body)
	return f.gear.writePort(ctx, service.MessageBatch{msg}, proto.PortStdoutRaw)
}

func (f *fileOutput) replace(body []byte) error {
	file, err := paths.Create(f.target.Path, os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.Write(body)
	return errors.Join(err, file.Close())
}

func (f *fileOutput) Close(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.target.Close()
}
