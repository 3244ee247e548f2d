package bento

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// This file holds the only calls that Benthos has and Bento lacks. On Bento,
// the first two could return false and the last do nothing.

// customLogKey is the field by which Benthos marks the lines of a log processor.
const customLogKey = "custom_source"

// onlyStructured returns msg's value if it has not been serialised yet.
func onlyStructured(msg *service.Message) (value any, ok bool) {
	if msg.HasBytes() {
		return nil, false
	}
	return structured(msg)
}

// structured returns msg's value if it has one without being parsed.
func structured(msg *service.Message) (value any, ok bool) {
	if !msg.HasStructured() {
		return nil, false
	}
	value, err := msg.AsStructured()
	return value, err == nil
}

// buildProcessorResource constructs a processor resource, which Benthos otherwise leaves until its first use.
func buildProcessorResource(ctx context.Context, resources *service.Resources, label string) error {
	return resources.AccessProcessor(ctx, label, func(*service.ResourceProcessor) {})
}
