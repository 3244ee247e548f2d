package stock

import (
	"log/slog"
	"net/http"
	"os"
	"strings"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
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

func (e *Engine) relay(text []byte, log func(Line)) {
	said, ok := benthos.ParseLogLine(text)
	if !ok {
		_, _ = os.Stderr.Write(text)
		return
	}
	line, exact := Line{Level: said.Level}, false
	line.Text, line.Spoken = strings.CutPrefix(said.Text, spoken)
	if said.Path != "" {
		line.Path, exact = e.place(said.Stream, said.Path)
	}
	switch {
	case line.Spoken || said.Fatal:
		line.Spoken, line.Fields = true, said.Fields
	case benthos.SaysServerFailed(line.Text):
		line.Spoken = true
		go e.abandon(http.ErrServerClosed)
	case !exact && (said.Stream != "" || said.Level == slog.LevelInfo || benthos.SaysOfConfig(line.Text)):
		line.Level = slog.LevelDebug // It is about the bridge.
	}
	log(line)
}

// Unconnected returns the IDs of the inputs and outputs that are not connected.
func (e *Engine) Unconnected() []string {
	_, reply := e.call(http.MethodGet, "/ready", nil)
	return streamID.FindAllString(string(reply), -1)
}

// Samples returns the engine's metrics, but for the bridge's own and those of inputs and outputs, which the worker counts.
// The last label of each is its path in the gear's stream.
func (e *Engine) Samples() (samples []benthos.Stat) {
	_, reply := e.call(http.MethodGet, "/stats", nil)
	for _, s := range benthos.ParseStats(reply, streamID.MatchString) {
		if path, exact := e.place(s.Stream, s.Path); exact && !s.IsOfConnector() {
			s.Keys, s.Values = append(s.Keys, "path"), append(s.Values, "root."+path)
			samples = append(samples, s)
		}
	}
	return samples
}
