package connector

import (
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// Fields gathers what is wrong with a config while it is read, so that a constructor need look only once.
type Fields struct {
	*service.ParsedConfig
	Err error
}

// Get returns a field, as in Get(f, f.FieldString, "topic").
func Get[T any](f *Fields, get func(...string) (T, error), path ...string) T {
	value, err := get(path...)
	f.Err = errors.Join(f.Err, err)
	return value
}

// Optional is Get for a field that may be absent, which gives the zero value.
func Optional[T any](f *Fields, get func(...string) (T, error), path ...string) (value T) {
	if f.Contains(path...) {
		value = Get(f, get, path...)
	}
	return value
}
