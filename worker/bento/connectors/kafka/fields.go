package kafka

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// fields reads a config, and gathers what is wrong with it.
type fields struct{ *connector.Fields }

func (f fields) text(path ...string) string {
	return connector.Optional(f.Fields, f.FieldString, path...)
}
func (f fields) flag(path ...string) bool  { return connector.Get(f.Fields, f.FieldBool, path...) }
func (f fields) number(path ...string) int { return connector.Get(f.Fields, f.FieldInt, path...) }
func (f fields) duration(path ...string) time.Duration {
	return connector.Get(f.Fields, f.FieldDuration, path...)
}

func (f fields) fail(err error) { f.Err = errors.Join(f.Err, err) }

// largestSize is the most that the client takes for any size.
const largestSize = 1 << 30

// size reads a number of bytes with a unit.
func (f fields) size(path ...string) int32 {
	text := f.text(path...)
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 {
		f.fail(hint.New(fmt.Sprintf("%s cannot be %q", strings.Join(path, "."), text), "give a size, such as 1MiB"))
	}
	return int32(min(size, largestSize))
}

// list reads items, each of which may be several with commas between.
func (f fields) list(name string) (items []string) {
	for _, joined := range connector.Get(f.Fields, f.FieldStringList, name) {
		for item := range strings.SplitSeq(joined, ",") {
			if item := strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
	}
	if items == nil {
		f.fail(fmt.Errorf("%s is empty", name))
	}
	return items
}

// choose returns what a field's value stands for.
func choose[T any](f fields, name, value string, choices map[string]T) T {
	choice, known := choices[value]
	if !known {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(choices)), func(name string) bool { return name == "" })
		f.fail(hint.New(fmt.Sprintf("%s cannot be %q", name, value), "use one of "+strings.Join(names, ", ")))
	}
	return choice
}
