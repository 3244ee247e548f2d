package benthos

import "github.com/redpanda-data/benthos/v4/public/service"

// OnlyStructured returns msg's value if it has not been serialised yet.
func OnlyStructured(msg *service.Message) (value any, ok bool) {
	if msg.HasBytes() {
		return nil, false
	}
	return Structured(msg)
}

// Structured returns msg's value if it has one without being parsed.
func Structured(msg *service.Message) (value any, ok bool) {
	if !msg.HasStructured() {
		return nil, false
	}
	value, err := msg.AsStructured()
	return value, err == nil
}
