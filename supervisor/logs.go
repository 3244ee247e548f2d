package supervisor

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/rs/zerolog"
)

func (p *gearPlan) logLevel(options Options) zerolog.Level {
	name := cmp.Or(p.LogLevel, p.traits.LogLevel)
	if name == "off" || name == "none" {
		return zerolog.Disabled
	}
	if level, err := zerolog.ParseLevel(name); err == nil && name != "" {
		return level
	}
	if !options.Log.Error().Enabled() {
		return zerolog.ErrorLevel // Nobody reads it, but a death keeps its last lines.
	}
	return options.Log.GetLevel()
}

// relayLog returns the function that logs a worker's stderr. A line that is a
// JSON object with a level and a message keeps those, and its other fields.
func (g *gear) relayLog(plan *gearPlan) func(line string) {
	log := g.log.Level(plan.logLevel(g.sup.options))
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
