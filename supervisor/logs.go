package supervisor

import (
	"encoding/json"
	"strings"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/plan"
)

// relayLog returns the function that logs a worker's stderr. A line that is a
// JSON object with a level and a message keeps those, and its other fields.
func (g *gear) relayLog(p *plan.Gear) func(line string) {
	log := g.log.Level(p.Level)
	return func(line string) {
		var fields map[string]any
		if strings.HasPrefix(line, "{") {
			_ = json.Unmarshal([]byte(line), &fields) // If it is not JSON, it is text.
		}
		name, _ := fields[zerolog.LevelFieldName].(string)
		message, hasMessage := fields[zerolog.MessageFieldName].(string)
		level, err := zerolog.ParseLevel(name)
		if !hasMessage || name == "" || err != nil {
			log.Info().Str("stream", "stderr").Msg(line)
			return
		}
		for _, ours := range []string{zerolog.LevelFieldName, zerolog.MessageFieldName, zerolog.TimestampFieldName, "gear"} {
			delete(fields, ours)
		}
		log.WithLevel(min(level, zerolog.ErrorLevel)).Fields(fields).Msg(message)
	}
}
