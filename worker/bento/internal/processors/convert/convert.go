// Package convert is the xml and msgpack processors.
package convert

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/formats/msgpackdoc"
	"github.com/gearbox-project/gearbox/worker/bento/internal/formats/xmldoc"
)

// A Func is a processor that changes a message in place, or leaves it as it is and fails it.
type Func func(*service.Message) error

// Process calls f.
func (f Func) Process(_ context.Context, msg *service.Message) (service.MessageBatch, error) {
	if err := f(msg); err != nil {
		return nil, err
	}
	return service.MessageBatch{msg}, nil
}

// Close does nothing.
func (Func) Close(context.Context) error { return nil }

// Choice reads a field that has to be one of options. The engine's linter lets other spellings by.
func Choice(conf *service.ParsedConfig, name string, options ...string) (string, error) {
	value, err := conf.FieldString(name)
	if err == nil && !slices.Contains(options, value) {
		err = fmt.Errorf("%s cannot be %q; use %s", name, value, strings.Join(options, ", "))
	}
	return value, err
}

// RegisterXML adds the xml processor.
func RegisterXML(env *service.Environment) error {
	spec := service.NewConfigSpec().Fields(service.NewStringEnumField("operator", "to_json"), service.NewBoolField("cast").Default(false))
	return env.RegisterProcessor("xml", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.Processor, error) {
		cast, err := conf.FieldBool("cast")
		return parser("XML", func(body []byte) (any, error) { return xmldoc.Parse(body, cast) }), err
	})
}

// RegisterMsgpack adds the msgpack processor.
func RegisterMsgpack(env *service.Environment) error {
	spec := service.NewConfigSpec().Field(service.NewStringEnumField("operator", "to_json", "from_json"))
	return env.RegisterProcessor("msgpack", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.Processor, error) {
		operator, err := Choice(conf, "operator", "to_json", "from_json")
		if operator == "from_json" {
			return Func(toMsgpack), err
		}
		return parser("MessagePack", msgpackdoc.Parse), err
	})
}

func parser(format string, parse func([]byte) (any, error)) Func {
	return func(msg *service.Message) error {
		body, err := msg.AsBytes()
		if err != nil {
			return err
		}
		document, err := parse(body)
		if err == nil {
			err = checkFinite(document)
		}
		if err != nil {
			return fmt.Errorf("cannot read the message as %s: %w", format, err)
		}
		if document == nil {
			msg.SetBytes([]byte("null")) // The engine takes a nil document for no body.
		} else {
			msg.SetStructuredMut(document)
		}
		return nil
	}
}

// checkFinite refuses what the engine would write as an empty body.
func checkFinite(value any) error {
	switch value := value.(type) {
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("JSON has no %v", value)
		}
	case []any:
		for _, element := range value {
			if err := checkFinite(element); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, element := range value {
			if err := checkFinite(element); err != nil {
				return err
			}
		}
	}
	return nil
}

func toMsgpack(msg *service.Message) error {
	document, err := msg.AsStructured()
	if err != nil {
		return fmt.Errorf("cannot read the message as JSON: %w", err)
	}
	body, err := msgpackdoc.Format(document)
	if err == nil {
		msg.SetBytes(body)
	}
	return err
}
