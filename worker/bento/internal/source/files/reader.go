// Package files is the file, csv and stdin inputs. As a Leaf, one hands its records to the supervisor with
// a cursor. Inside an input that the engine runs, it is a plugin.
package files

import (
	"errors"
	"fmt"
	"os"

	"github.com/redpanda-data/benthos/v4/public/service"
	enginecodec "github.com/redpanda-data/benthos/v4/public/service/codec"
	"github.com/rs/zerolog"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Host is the worker that an input reads in.
type Host struct {
	// Session is nil where a config is only checked. Nothing is read then.
	Session *session.Session
	// Member is nil unless the input is a Leaf of one.
	Member *feed.Member
	Log    zerolog.Logger
	// HasStdin is set if os.Stdin is the supervisor's.
	HasStdin bool
}

func (h Host) maxMessage() int {
	if h.Session == nil {
		return proto.DefaultMaxMessage
	}
	return h.Session.Config.MaxMessage
}

func (h Host) reportUnread(path string, err error) {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = fmt.Errorf("cannot %s it: %w", pathErr.Op, pathErr.Err)
	}
	h.Session.Report(aboutFile(path, err), proto.Fault{})
}

func aboutFile(path string, err error) error { return fmt.Errorf("file %q: %w", path, err) }

// fieldsOf returns those of the engine's file or stdin input.
func fieldsOf(kind string) []*service.ConfigField {
	fields := append(enginecodec.DeprecatedCodecFields("lines"), service.NewAutoRetryNacksToggleField())
	if kind == "stdin" {
		return fields
	}
	return append(fields, service.NewStringListField("paths").Default([]any{}), service.NewBoolField("delete_on_finish").Default(false))
}

// reader is the config of an input.
type reader struct {
	Host
	// route is the one for the notes of its items.
	route string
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
	// csv is set where a Leaf reads rows itself, in the scanner's place.
	csv *csvFormat
}

// newReader takes the same fields in two forms.
func newReader(host Host, conf *service.ParsedConfig, fields *yaml.Node, fs *service.FS) (*reader, error) {
	r := &reader{
		Host: host, stdin: !conf.Contains("paths"),
		text: analyse.ReadsText(fields), omitEmpty: analyse.OmitsEmpty(fields),
	}
	var err error
	if r.stdin {
		r.paths = []string{"stdin"}
	} else {
		err = r.findFiles(conf, fs)
	}
	if err == nil && !analyse.ReadsLines(fields) {
		r.scanner, err = scanners.FromParsed(conf, host.maxMessage())
	}
	return r, err
}

func (r *reader) findFiles(conf *service.ParsedConfig, fs *service.FS) error {
	var patternsErr, globErr, deleteErr error
	r.patterns, patternsErr = conf.FieldStringList("paths")
	r.paths, globErr = service.Globs(fs, r.patterns...)
	r.deleteOnFinish, deleteErr = conf.FieldBool("delete_on_finish")
	return errors.Join(patternsErr, globErr, deleteErr)
}

// checkFound refuses a csv input that has no file, unless an earlier worker or run may have deleted them all.
func (r *reader) checkFound(fields *yaml.Node, hasBegun bool) error {
	switch {
	case len(r.paths) > 0 || r.Session == nil:
	case analyse.IsCSVInput(fields) && !r.Session.Config.Restarted && !hasBegun:
		return hint.Wrap(fmt.Errorf("no file matches %q", r.patterns), "correct the paths; if there may be no file, use a file input with the csv scanner")
	default:
		r.Log.Warn().Msgf("no file matches %q", r.patterns)
	}
	return nil
}
