// Package tail is the file_tail input. It hands the lines of a growing file to the supervisor, each time with its place.
package tail

import (
	"context"
	"errors"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// Kind is the input's name in a config.
const Kind = "file_tail"

func fields() []*service.ConfigField {
	return []*service.ConfigField{
		service.NewStringField("path"),
		service.NewDurationField("poll_interval").Default("1s"),
		service.NewIntField("line_buffer").Default(1000), // The supervisor's credit does its work.
		service.NewStringEnumField("start_position", "start", "end").Default("start"),
		service.NewAutoRetryNacksToggleField(),
	}
}

type config struct {
	path     string
	interval time.Duration
	atEnd    bool
}

func parse(conf *service.ParsedConfig) (config, error) {
	path, pathErr := conf.FieldString("path")
	interval, intervalErr := conf.FieldDuration("poll_interval")
	position, positionErr := conf.FieldString("start_position")
	if intervalErr == nil && interval <= 0 {
		intervalErr = errors.New("poll_interval must be more than 0")
	}
	return config{path: path, interval: max(interval, time.Millisecond), atEnd: position == "end"}, errors.Join(pathErr, intervalErr, positionErr)
}

// Register lets the engine lint and try the input. It cannot run one, since it would keep no place.
func Register(env *service.Environment, isDryRun bool) error {
	return env.RegisterBatchInput(Kind, service.NewConfigSpec().Fields(fields()...),
		func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchInput, error) {
			if !isDryRun {
				return nil, errors.New("a file_tail cannot keep its place here; write it out in the gear's input, a broker or a dynamic input")
			}
			_, err := parse(conf)
			return tried{}, err
		})
}

// tried reads nothing.
type tried struct{}

func (tried) Connect(context.Context) error { return nil }
func (tried) Close(context.Context) error   { return nil }

func (tried) ReadBatch(context.Context) (service.MessageBatch, service.AckFunc, error) {
	return nil, nil, service.ErrEndOfInput
}
