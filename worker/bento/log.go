package bento

import (
	"context"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// engineLog takes the engine's log and writes it as zerolog's JSON lines, which
// the supervisor relays. The engine's errors quote payload values, so only the
// part of a line that cannot hold one gets through.
type engineLog struct {
	out zerolog.Logger
	// speakers are the paths of the processors whose lines the user wrote. Those pass whole.
	speakers []string
	path     string
	fields   []slog.Attr
	// outputTrouble is the last failure to write or connect, until someone takes it.
	outputTrouble *atomic.Pointer[string]
}

func newEngineLog(w io.Writer, level string, speakers []string) *engineLog {
	parsed, _ := zerolog.ParseLevel(level) // The supervisor has checked it.
	return &engineLog{out: zerolog.New(w).Level(parsed), speakers: speakers, outputTrouble: new(atomic.Pointer[string])}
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
	return level >= slog.LevelError || levelOf(level) >= l.out.GetLevel()
}

func (l *engineLog) WithGroup(string) slog.Handler { return l }

func (l *engineLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *l
	for _, attr := range attrs {
		if attr.Key == "path" {
			with.path = config.UserPath(attr.Value.String())
		} else if attr.Value.String() != "" {
			with.fields = append(slices.Clip(with.fields), attr)
		}
	}
	return &with
}

func (l *engineLog) Handle(_ context.Context, record slog.Record) error {
	level, text := levelOf(record.Level), strings.TrimSpace(record.Message)
	speaker := slices.ContainsFunc(l.speakers, func(path string) bool { return config.SamePath(path, l.path) })
	switch {
	case speaker:
	case strings.Contains(l.path, "processor") && level != zerolog.InfoLevel:
		// The supervisor logs each message that fails in the end, and a catch may yet handle this one.
		level, text = zerolog.DebugLevel, "a processor reported an error"+safeCause(text)
	case strings.HasSuffix(text, " is now active"):
		level = zerolog.DebugLevel
	case strings.HasPrefix(text, "Receiving HTTP"), strings.HasPrefix(text, "no file matches"):
	case strings.HasPrefix(text, "Failed to connect to"):
		l.noteTrouble(text)
	default:
		if head, rest, cut := strings.Cut(text, ": "); cut {
			text = head + safeCause(rest)
		}
		if strings.HasPrefix(text, "Failed to send message") {
			l.noteTrouble(text)
		}
	}
	event := l.out.WithLevel(level)
	if l.path != "" {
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

func (l *engineLog) noteTrouble(text string) {
	if strings.HasPrefix(l.path, "output") {
		text = "its output: " + text
		l.outputTrouble.Store(&text)
	}
}

func (l *engineLog) takeOutputTrouble() string {
	if text := l.outputTrouble.Swap(nil); text != nil {
		return *text
	}
	return ""
}

// knownCauses are words in an error that help an operator and come from no payload.
var knownCauses = regexp.MustCompile(`connection refused|connection reset|no such host|network is unreachable|no route to host|` +
	`broken pipe|deadline exceeded|i/o timeout|permission denied|no space left on device|read-only file system|` +
	`no such file or directory|is a directory|not a directory|too many open files|address already in use|` +
	`certificate [a-z ]+|unexpected response code \(\d{3}\)|unexpected EOF`)

// safeCause returns ": " and the known cause in an error's text, or "".
func safeCause(text string) string {
	if cause := knownCauses.FindString(text); cause != "" {
		return ": " + cause
	}
	return ""
}
