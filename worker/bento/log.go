package bento

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/holdup"
)

// engineLog takes the engine's log and writes it as zerolog's JSON lines, which
// the supervisor relays. The engine's errors quote payload values, so only the
// part of a line that cannot hold one gets through.
type engineLog struct {
	out    zerolog.Logger
	path   string
	fields []slog.Attr
	// custom is set for the logger of a log processor, whose lines and fields the user wrote.
	custom bool
	// output is told of failures to write or connect.
	output *holdup.Output
}

func newEngineLog(w io.Writer, level string) *engineLog {
	parsed, _ := zerolog.ParseLevel(level) // The supervisor has checked it.
	return &engineLog{out: zerolog.New(w).Level(parsed)}
}

func levelOf(level slog.Level) zerolog.Level {
	switch {
	case level >= slog.LevelError:
		return zerolog.ErrorLevel
	case level >= slog.LevelWarn:
		return zerolog.WarnLevel
	case level >= slog.LevelInfo:
		return zerolog.InfoLevel
	}
	return zerolog.DebugLevel
}

func (l *engineLog) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn || levelOf(level) >= l.out.GetLevel()
}

func (l *engineLog) WithGroup(string) slog.Handler { return l }

func (l *engineLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *l
	for _, attr := range attrs {
		if attr.Key == customLogKey {
			with.custom = true
		} else if attr.Key == "path" && !l.custom {
			with.path = config.UserPath(attr.Value.String())
		} else if l.custom || (attr.Value.String() != "" && attr.Value.String() != config.Scaffolding) {
			with.fields = append(slices.Clip(with.fields), attr)
		}
	}
	return &with
}

func (l *engineLog) Handle(_ context.Context, record slog.Record) error {
	level, text := levelOf(record.Level), strings.TrimSpace(record.Message)
	speaker := l.custom && !logProcessorError.MatchString(text)
	switch {
	case speaker:
	case strings.Contains(l.path, config.Pipe) || pipeOpened.MatchString(text):
		return nil
	case l.custom:
		text = "a log processor could not make its line of a message"
	case strings.Contains(l.path, "processor") && level != zerolog.InfoLevel:
		// The supervisor logs each message that fails in the end, and a catch may yet handle this one.
		level, text = zerolog.DebugLevel, "a processor reported an error"+safeCause(text)
	case level == zerolog.InfoLevel && nowActive.MatchString(text):
		level = zerolog.DebugLevel
	case level == zerolog.InfoLevel, strings.HasPrefix(text, "no file matches"), strings.HasPrefix(text, "Failed to connect to"):
	default:
		if at := valueStart.FindStringIndex(text); at != nil {
			text = text[:at[0]] + safeCause(text[at[0]:])
		}
	}
	if !l.custom && isOutput(l.path) {
		l.overhear(strings.TrimSpace(record.Message), text)
	}
	event := l.out.WithLevel(level)
	if l.path != "" && !slices.ContainsFunc(l.fields, func(field slog.Attr) bool { return field.Key == "path" }) {
		event = event.Str("path", l.path)
	}
	for _, field := range l.fields {
		if speaker || field.Key == "label" {
			event = event.Interface(field.Key, field.Value.Any())
		}
	}
	event.Msg(text)
	return nil
}

// The end of a line may hold a peer's words, so only its start, which is the engine's, decides anything.
var (
	pipeOpened = regexp.MustCompile(`^(?:Sending inproc messages to ID: |Receiving inproc messages from ID: |Failed to connect to inproc output ')` + config.Pipe)
	nowActive  = regexp.MustCompile(`^(?:In|Out)put type \w+ is now active$`)
	// valueStart is where the engine's own words end in a line.
	valueStart = regexp.MustCompile(`: | ['"]`)
	// logProcessorError is a line that a log processor writes when it fails to make the user's.
	logProcessorError = regexp.MustCompile(`^(Failed to execute fields mapping|Failed to extract fields object|(Message|Field .*) interpolation error): `)
)

// registerCrash replaces the crash processor, whose last words could not be told from an error that quotes a payload.
func (l *engineLog) registerCrash(env *service.Environment) error {
	spec := service.NewConfigSpec().Field(service.NewInterpolatedStringField(""))
	return env.RegisterBatchProcessor("crash", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
		words, err := conf.FieldInterpolatedString()
		return processorFunc(func(_ context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
			text, _ := batch.TryInterpolatedString(0, words)
			l.out.Error().Msg(cmp.Or(text, "a crash processor was reached"))
			os.Exit(1)
			return nil, nil
		}), err
	})
}

// overhear passes on what a line of an output's says of its writes, which the engine tells in no other way. Safe is the line as it is logged.
func (l *engineLog) overhear(line, safe string) {
	_, reason, _ := strings.Cut(line, ": ")
	refusal := holdup.Refusal{Summary: "its output: " + safe, Text: reason}
	switch {
	case strings.HasPrefix(line, "Failed to connect to"):
		l.output.Unreachable(refusal)
	case strings.HasPrefix(line, "Failed to send message to"):
		l.output.Refused(l.path, refusal, time.Now())
	case strings.HasPrefix(line, "Failed to send message"):
		l.output.Retrying(refusal, time.Now())
	case strings.HasPrefix(line, "Message dropped due to"):
		l.output.Dropped()
	}
}

// knownCauses are words in an error that help an operator and come from no payload.
var knownCauses = regexp.MustCompile(`connection refused|connection reset|no such host|network is unreachable|no route to host|` +
	`broken pipe|deadline exceeded|i/o timeout|permission denied|no space left on device|read-only file system|` +
	`no such file or directory|is a directory|not a directory|too many open files|address already in use|` +
	`certificate (signed by unknown authority|has expired|is not valid)|unexpected response code \(\d{3}\)|unexpected EOF`)

// safeCause returns ": " and the known cause in an error's text, or "".
func safeCause(text string) string {
	if cause := knownCauses.FindString(text); cause != "" {
		return ": " + cause
	}
	return ""
}
