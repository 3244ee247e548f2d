package supervisor

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/plan"
)

// gearLog is one gear's part of the log.
type gearLog struct {
	log zerolog.Logger
	// noisyLog is for what can happen to every message, and drops what would be a flood.
	noisyLog zerolog.Logger
}

func newGearLog(all zerolog.Logger, p *plan.Gear) gearLog {
	log := all.With().Str("gear", p.Name).Logger()
	return gearLog{log: log, noisyLog: log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Second})}
}

// relayLog returns the function that logs a worker's stderr. A line that is a
// JSON object with a level and a message keeps those, and its other fields.
func (g *gearLog) relayLog(p *plan.Gear) func(line string) {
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
