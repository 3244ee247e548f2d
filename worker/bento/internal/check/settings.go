package check

import (
	"time"

	"github.com/gearbox-project/gearbox/internal/scenario"
)

// Settings is what a check hands a gear's workers, in their configure frames.
type Settings struct {
	// Config is the tidy config, and Metrics the section of that name, both as YAML. Engine is the path of supervise.engine.
	Config, Metrics, Engine string
	OnError                 scenario.OnError
	Attempts                int
	StartTimeout            time.Duration
	// Patience is retry_for, or 0 if the gear does not set it.
	Patience time.Duration
}

func (s Settings) encode() map[string]any {
	return map[string]any{
		"config": s.Config, "metrics": s.Metrics, "engine": s.Engine, "on_error": string(s.OnError),
		"attempts": s.Attempts, "start_timeout_ms": s.StartTimeout.Milliseconds(), "patience_ns": s.Patience.Nanoseconds(),
	}
}

// SettingsOf reads those of a configure frame.
func SettingsOf(frame map[string]any) Settings {
	text := func(key string) string {
		value, _ := frame[key].(string)
		return value
	}
	attempts, _ := frame["attempts"].(uint64)
	startTimeout, _ := frame["start_timeout_ms"].(uint64)
	patience, _ := frame["patience_ns"].(uint64)
	return Settings{
		Config: text("config"), Metrics: text("metrics"), Engine: text("engine"), OnError: scenario.OnError(text("on_error")),
		Attempts: int(attempts), StartTimeout: time.Duration(startTimeout) * time.Millisecond, Patience: time.Duration(patience),
	}
}
