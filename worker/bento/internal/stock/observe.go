package stock

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// spoken starts the message of every log processor, to tell its lines from the engine's own.
const spoken = "gearbox_spoken:"

// Line is a line of the engine's log. Unless it is Spoken, its text may quote a payload by accident.
type Line struct {
	Level slog.Level
	Text  string
	// Path is in the gear's stream.
	Path string
	// Spoken is set for words that the user wrote. Only those have Fields.
	Spoken bool
	Fields map[string]any
}

var levels = map[any]slog.Level{"info": slog.LevelInfo, "warning": slog.LevelWarn, "error": slog.LevelError, "fatal": slog.LevelError}

func (e *Engine) relay(text []byte, log func(Line)) {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); decoder.Decode(&fields) != nil {
		_, _ = os.Stderr.Write(text)
		return
	}
	take := func(key string) string {
		value, _ := fields[key].(string)
		delete(fields, key)
		return value
	}
	level, known := levels[fields["level"]]
	if !known {
		level = slog.LevelDebug
	}
	line, fatal, id := Line{Level: level}, take("level") == "fatal", take("stream")
	line.Text, line.Spoken = strings.CutPrefix(take("msg"), spoken)
	exact := false
	if path, _ := fields["path"].(string); strings.HasPrefix(path, "root.") {
		line.Path, exact = e.place(id, take("path"))
	}
	switch {
	case line.Spoken || fatal:
		for _, key := range []string{"@service", "custom_source", "time"} {
			take(key)
		}
		if label := take("label"); label != "" {
			fields["label"] = label
		}
		line.Spoken, line.Fields = true, fields
	case strings.HasPrefix(line.Text, "HTTP Server error"):
		line.Spoken = true
		go e.abandon(http.ErrServerClosed)
	case !exact && (id != "" || level == slog.LevelInfo || strings.Contains(line.Text, " CRUD ") || strings.HasPrefix(line.Text, "Config lint")):
		line.Level = slog.LevelDebug // It is about the bridge.
	}
	log(line)
}

// Unconnected returns the IDs of the inputs and outputs that are not connected.
func (e *Engine) Unconnected() []string {
	_, reply := e.call(http.MethodGet, "/ready", nil)
	return streamID.FindAllString(string(reply), -1)
}

// Sample is the present value of a metric of a processor or a resource.
type Sample struct {
	// Series is the same each time for the same name and labels.
	Series, Name string
	// Keys and Values are its labels. The path among them is in the gear's stream.
	Keys, Values []string
	Value        float64
	// Quantile is set for what the engine tells of a timer.
	Quantile bool
}

var label = regexp.MustCompile(`([^{,=]+)=("(?:[^"\\]|\\.)*")`)

// Samples returns the engine's metrics, but for the bridge's own and those of inputs and outputs, which the worker counts.
func (e *Engine) Samples() (samples []Sample) {
	_, reply := e.call(http.MethodGet, "/stats", nil)
	var all map[string]any
	_ = json.Unmarshal(reply, &all) // Then there are none.
	for series, value := range all {
		s, ok := e.parseSeries(series)
		if !ok {
			continue
		}
		percentiles, isTimer := value.(map[string]any)
		if s.Value, _ = value.(float64); !isTimer {
			samples = append(samples, s)
		}
		for name, value := range percentiles {
			q := Sample{Series: series + name, Name: s.Name + "_" + name, Keys: s.Keys, Values: s.Values, Quantile: true}
			q.Value, _ = value.(float64)
			samples = append(samples, q)
		}
	}
	return samples
}

func (e *Engine) parseSeries(series string) (s Sample, ok bool) {
	name, labels, _ := strings.Cut(series, "{")
	s = Sample{Series: series, Name: name}
	var id, path string
	for _, match := range label.FindAllStringSubmatch(labels, -1) {
		switch value, _ := strconv.Unquote(match[2]); {
		case match[1] == "stream" && streamID.MatchString(value):
			id = value
		case match[1] == "path":
			path = value
		default:
			s.Keys, s.Values = append(s.Keys, match[1]), append(s.Values, value)
		}
	}
	path, ok = e.place(id, path)
	s.Keys, s.Values = append(s.Keys, "path"), append(s.Values, "root."+path)
	return s, ok && !strings.HasPrefix(name, "input_") && !strings.HasPrefix(name, "output_")
}
