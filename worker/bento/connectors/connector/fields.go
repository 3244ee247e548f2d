package connector

import (
	"errors"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// Fields gathers what is wrong with a config while it is read, so that a constructor need look only once.
type Fields struct {
	*service.ParsedConfig
	Err error
}

// Fail adds err, which may be nil, to what is wrong.
func (f *Fields) Fail(err error) { f.Err = errors.Join(f.Err, err) }

// Text returns a string field, which is empty if it is absent.
func (f *Fields) Text(path ...string) string { return Optional(f, f.FieldString, path...) }

// Flag returns a bool field.
func (f *Fields) Flag(path ...string) bool { return Get(f, f.FieldBool, path...) }

// Number returns an int field.
func (f *Fields) Number(path ...string) int { return Get(f, f.FieldInt, path...) }

// Duration returns a duration field.
func (f *Fields) Duration(path ...string) time.Duration { return Get(f, f.FieldDuration, path...) }

// Get returns a field, as in Get(f, f.FieldString, "topic").
func Get[T any](f *Fields, get func(...string) (T, error), path ...string) T {
	value, err := get(path...)
	f.Fail(err)
	return value
}

// Optional is Get for a field that may be absent, which gives the zero value.
func Optional[T any](f *Fields, get func(...string) (T, error), path ...string) (value T) {
	if f.Contains(path...) {
		value = Get(f, get, path...)
	}
	return value
}

// Texts gives a field's text for each message of one batch.
type Texts func(index int) (string, error)

// Interpolate returns nil for a field that is nil.
func Interpolate(batch service.MessageBatch, field *service.InterpolatedString) Texts {
	if field == nil {
		return nil
	}
	if text, isFixed := field.Static(); isFixed {
		return func(int) (string, error) { return text, nil }
	}
	return batch.InterpolationExecutor(field).TryString
}
