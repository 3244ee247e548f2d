package benthos

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file reads what an engine binary says, Benthos's or Bento's: its linter, its log and its streams API.

// FallbackErrorKey is the metadata in which a fallback output tells of the refusal before, with an http_client's response in it.
const FallbackErrorKey = "fallback_error"

// BinaryLint is one finding of a binary's linter.
type BinaryLint struct {
	Line int
	Text string
	// Deprecation is set for a warning that does not keep the config from running. Only Bento gives those.
	Deprecation bool
}

var deprecation = regexp.MustCompile(`^(?:component|field) \S+ is deprecated$`)

// ParseLints returns the findings about a file in all that a linter has printed, each once.
func ParseLints(said, file string) (lints []BinaryLint) {
	finding := regexp.MustCompile(`(?m)` + regexp.QuoteMeta(file) + `\((\d+),\d+\) (.*)$`)
	for _, match := range finding.FindAllStringSubmatch(said, -1) {
		line, _ := strconv.Atoi(match[1])
		if lint := (BinaryLint{Line: line, Text: match[2], Deprecation: deprecation.MatchString(match[2])}); !slices.Contains(lints, lint) {
			lints = append(lints, lint)
		}
	}
	return lints
}

// LogLine is a line of a binary's log.
type LogLine struct {
	Level slog.Level
	// Fatal is set if the binary ends after it.
	Fatal        bool
	Text, Stream string
	// Path is that of the component that wrote it, if one did.
	Path string
	// Fields has the component's label, and what a log processor has added.
	Fields map[string]any
}

var levels = map[string]slog.Level{"info": slog.LevelInfo, "warning": slog.LevelWarn, "error": slog.LevelError, "fatal": slog.LevelError}

// ParseLogLine reads a line in the format json.
func ParseLogLine(text []byte) (line LogLine, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&line.Fields) != nil {
		return line, false
	}
	take := func(key string) string {
		value, _ := line.Fields[key].(string)
		delete(line.Fields, key)
		return value
	}
	level, known := take("level"), false
	if line.Level, known = levels[level]; !known {
		line.Level = slog.LevelDebug
	}
	line.Fatal, line.Text, line.Stream = level == "fatal", take("msg"), take("stream")
	if path, _ := line.Fields["path"].(string); strings.HasPrefix(path, "root.") {
		line.Path = strings.TrimPrefix(take("path"), "root.")
	}
	for _, key := range []string{"@service", CustomLogKey, "time"} {
		take(key)
	}
	if label := take("label"); label != "" {
		line.Fields["label"] = label
	}
	return line, true
}

// SaysServerFailed reports whether a log line says that the binary cannot serve its API. It does not end for that.
func SaysServerFailed(line string) bool { return strings.HasPrefix(line, "HTTP Server error") }

// SaysOfConfig reports whether a log line is about a config that the binary was given, and not about its work.
func SaysOfConfig(line string) bool {
	return strings.Contains(line, " CRUD ") || strings.HasPrefix(line, "Config lint")
}

// RefusalOfConfig returns the reason in the reply to a config that the streams API has refused.
func RefusalOfConfig(reply []byte) string {
	return strings.TrimSpace(strings.TrimPrefix(string(reply), "Error: "))
}

// AtPath returns the words by which a constructor's error names a component. SplitBuildError finds them.
func AtPath(path string) string { return "path root." + path }

// MovePaths returns a constructor's error with other paths for the components that it names.
func MovePaths(text string, move func(path string) string) string {
	return pathInError.ReplaceAllStringFunc(text, func(at string) string { return AtPath(move(strings.TrimPrefix(at, AtPath("")))) })
}

// FirstCase matches the step of a path that leads into the first case of a switch processor, which Bento leaves out.
const FirstCase = `(?:\.0)?`

var caseInPath = regexp.MustCompile(`(\.(?:switch|group_by))\.\d+|(\.workflow)\.branches\.[^.]+`)

// WithoutCases returns a processor's path as Bento gives it, which does not say in which case or branch it stands.
func WithoutCases(path string) string { return caseInPath.ReplaceAllString(path, "$1$2") }

// HasStreamEnded reports whether the list of streams has one as finished. A binary that is shutting down lists none.
func HasStreamEnded(list []byte, id string) bool {
	var streams map[string]struct{ Active bool }
	err := json.Unmarshal(list, &streams)
	status, listed := streams[id]
	return err == nil && listed && !status.Active
}

// Stat is the value of one of a binary's metrics.
type Stat struct {
	// Series is the same each time for the same name and labels.
	Series, Name string
	Stream, Path string
	// Keys and Values are its other labels.
	Keys, Values []string
	Value        float64
	// Quantile is set for what the engine tells of a timer.
	Quantile bool
}

// IsOfConnector reports whether an input or an output has counted it.
func (s Stat) IsOfConnector() bool {
	return strings.HasPrefix(s.Name, "input_") || strings.HasPrefix(s.Name, "output_")
}

var seriesLabel = regexp.MustCompile(`([^{,=]+)=("(?:[^"\\]|\\.)*")`)

// ParseStats reads what the json_api exporter serves. A label "stream" is the Stream if isStream holds of it, and else a metric processor's.
func ParseStats(reply []byte, isStream func(string) bool) (stats []Stat) {
	var all map[string]any
	_ = json.Unmarshal(reply, &all) // Then there are none.
	for series, value := range all {
		s := parseSeries(series, isStream)
		percentiles, isTimer := value.(map[string]any)
		if !isTimer {
			s.Value, _ = value.(float64)
			stats = append(stats, s)
		}
		for name, value := range percentiles {
			q := s
			q.Series, q.Name, q.Quantile = series+name, s.Name+"_"+name, true
			q.Value, _ = value.(float64)
			stats = append(stats, q)
		}
	}
	return stats
}

func parseSeries(series string, isStream func(string) bool) Stat {
	name, labels, _ := strings.Cut(series, "{")
	s := Stat{Series: series, Name: name}
	for _, match := range seriesLabel.FindAllStringSubmatch(labels, -1) {
		switch value, _ := strconv.Unquote(match[2]); {
		case match[1] == "stream" && isStream(value):
			s.Stream = value
		case match[1] == "path":
			s.Path = strings.TrimPrefix(value, "root.")
		default:
			s.Keys, s.Values = append(s.Keys, match[1]), append(s.Values, value)
		}
	}
	s.Keys, s.Values = slices.Clip(s.Keys), slices.Clip(s.Values)
	return s
}
