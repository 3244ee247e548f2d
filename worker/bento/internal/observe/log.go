// Package observe takes the engine's log, metrics and spans to the supervisor, with no payload in them.
package observe

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/redact"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

// Log takes the engine's log and writes it as zerolog's JSON lines, which
// the supervisor relays. The engine's errors quote payload values, so only the
// part of a line that cannot hold one gets through.
type Log struct {
	Out zerolog.Logger
	// Connections, if set, is told of inputs that end, and Unreachable of why an output cannot connect.
	Connections *Connections
	Unreachable func(error)

	path   string
	fields []slog.Attr
	// custom is set for the logger of a log processor, whose lines and fields the user wrote.
	custom bool
}

// NewLog takes a level that the supervisor has checked.
func NewLog(w io.Writer, level string) *Log {
	parsed, _ := zerolog.ParseLevel(level)
	return &Log{Out: zerolog.New(w).Level(parsed)}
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

// Enabled implements slog.Handler.
func (l *Log) Enabled(_ context.Context, level slog.Level) bool {
	if l.isProcessor() && level != slog.LevelInfo {
		level = slog.LevelDebug
	}
	return level >= slog.LevelWarn || levelOf(level) >= l.Out.GetLevel() || (l.Connections != nil && l.Connections.anyDown.Load())
}

func (l *Log) isProcessor() bool { return !l.custom && strings.Contains(l.path, "processor") }

// WithGroup implements slog.Handler.
func (l *Log) WithGroup(string) slog.Handler { return l }

// WithAttrs implements slog.Handler.
func (l *Log) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *l
	for _, attr := range attrs {
		switch text := attr.Value.String(); {
		case attr.Key == benthos.CustomLogKey:
			with.custom = true
		case attr.Key == "path" && !l.custom:
			with.path = rewrite.UserPath(text)
		case l.custom || (text != "" && text != benthos.Scaffolding):
			with.fields = append(slices.Clip(with.fields), attr)
		}
	}
	return &with
}

// Handle implements slog.Handler.
func (l *Log) Handle(_ context.Context, record slog.Record) error {
	level, text := levelOf(record.Level), strings.TrimSpace(record.Message)
	l.overhear(text)
	_, unreachable := benthos.SaysUnreachable(text)
	speaker := l.custom && !benthos.SaysLogProcessorFailed(text)
	switch {
	case speaker:
	case l.custom:
		text = "a log processor could not make its line of a message"
	case l.isProcessor() && level != zerolog.InfoLevel:
		// The supervisor logs each message that fails in the end, and a catch may yet handle this one.
		level, text = zerolog.DebugLevel, "a processor reported an error"+redact.Cause(text)
	case level == zerolog.InfoLevel && benthos.SaysActive(text):
		level = zerolog.DebugLevel
	case level == zerolog.InfoLevel, unreachable:
	default:
		words, values := benthos.CutValues(text)
		text = words + redact.Cause(values)
	}
	event := l.Out.WithLevel(level)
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

// overhear passes on what the engine tells in no other way.
func (l *Log) overhear(line string) {
	if l.custom || l.Connections == nil {
		return
	}
	if line == benthos.InputEnded {
		l.Connections.Ended(l.path)
	}
	if reason, says := benthos.SaysUnreachable(line); says && strings.HasPrefix(l.path, "output") {
		l.Unreachable(errors.New(reason))
	}
}
