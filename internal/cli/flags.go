package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

// size is a flag such as 256MiB.
type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return "0"
	}
	return humanize.IBytes(uint64(*s))
}

func (s *size) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return errors.New("expected a size such as 256MiB")
	}
	*s = size(n)
	return nil
}

// level is a flag that names a log level.
type level struct{ zerolog.Level }

func (l *level) Type() string { return "level" }

func (l *level) Set(text string) error {
	if text == "off" {
		text = "disabled"
	}
	if l.UnmarshalText([]byte(text)) != nil || l.Level == zerolog.NoLevel {
		return errors.New("expected debug, info, warn, error or off")
	}
	return nil
}

// supervisorFlags are those of every command that starts gears.
type supervisorFlags struct {
	reading      scenario.Options
	maxMessage   size
	drainTimeout time.Duration
	logLevel     level
	noMetrics    bool
	logBook      control.LogBook
}

func addSetFlag(flags *pflag.FlagSet, set *[]string) {
	flags.FuncP("set", "s", "set a field of the scenario, as `PATH=VALUE`; may be repeated", func(text string) error {
		if !strings.Contains(text, "=") {
			return errors.New("expected PATH=VALUE")
		}
		*set = append(*set, text)
		return nil
	})
}

// addReadingFlags adds all that change how a scenario is read.
func addReadingFlags(flags *pflag.FlagSet, options *scenario.Options) {
	addSetFlag(flags, &options.Set)
	addImportFlags(flags, &options.ImportPaths, "may be repeated")
}

func addImportFlags(flags *pflag.FlagSet, paths *scenario.ImportPaths, more string) {
	addTo := func(patterns *[]string) func(string) error {
		return func(text string) error {
			given := strings.Split(text, ",")
			if slices.Contains(given, "") {
				return errors.New("expected a path, or a glob in quotes")
			}
			*patterns = append(*patterns, given...)
			return nil
		}
	}
	flags.FuncP("resources", "r", "take Bento resources from `FILES`, a path or a quoted glob; "+more, addTo(&paths.Resources))
	flags.FuncP("templates", "t", "take Bento templates from `FILES`, a path or a quoted glob; "+more, addTo(&paths.Templates))
}

func (f *supervisorFlags) add(flags *pflag.FlagSet, logLevel zerolog.Level) {
	f.maxMessage, f.logLevel = proto.DefaultMaxMessage, level{logLevel}
	addReadingFlags(flags, &f.reading)
	flags.Var(&f.maxMessage, "max-message", "the largest message, at most 32MiB")
	flags.DurationVar(&f.drainTimeout, "drain-timeout", supervisor.DefaultDrainTimeout, "how long a drain may take after SIGINT or SIGTERM")
	flags.BoolVar(&f.noMetrics, "no-metrics", false, "collect no metrics, in the workers either")
	flags.Var(&f.logLevel, "log-level", "debug, info, warn, error or off")
}

func (f *supervisorFlags) options(engine *supervisor.Engine) (supervisor.Options, error) {
	if f.maxMessage < 1 || f.maxMessage > proto.LargestMaxMessage {
		return supervisor.Options{}, usagef("--max-message must be between 1 byte and %s", humanize.IBytes(proto.LargestMaxMessage))
	}
	if f.drainTimeout <= 0 {
		return supervisor.Options{}, usagef("--drain-timeout must be more than zero")
	}
	return supervisor.Options{
		Engine: engine, Log: newLogger(f.logLevel.Level, &f.logBook),
		MaxMessage: int(f.maxMessage), DrainTimeout: f.drainTimeout, NoMetrics: f.noMetrics,
	}, nil
}

// newLogger logs to stderr: for people on a terminal, and as JSON otherwise.
func newLogger(level zerolog.Level, book *control.LogBook) zerolog.Logger {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	var out io.Writer = stderrLog
	if isTerminal(os.Stderr) {
		console := consoleWriter(os.Stderr)
		console.Out = stderrLog
		out = console
	}
	return zerolog.New(zerolog.MultiLevelWriter(book, out)).Level(level).With().Timestamp().Logger()
}

func consoleWriter(out *os.File) zerolog.ConsoleWriter {
	return zerolog.ConsoleWriter{
		Out: out, NoColor: !isTerminal(out), TimeFormat: time.TimeOnly, FieldsOrder: []string{"gear"},
		FormatMessage: func(message any) string {
			if message == nil {
				return ""
			}
			return printable.Text(fmt.Sprint(message))
		},
		FormatFieldName: func(name any) string { return printable.Line(fmt.Sprint(name)) + "=" },
		FieldsExclude:   []string{hint.Field},
		FormatExtra: func(event map[string]any, line *bytes.Buffer) error {
			if cure, has := event[hint.Field]; has {
				line.WriteString(hint.Join("", printable.Text(fmt.Sprint(cure))))
			}
			return nil
		},
	}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
