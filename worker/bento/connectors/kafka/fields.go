package kafka

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// largestSize is the most that the client takes for any size.
const largestSize = 1 << 30

// sizeIn reads a number of bytes with a unit.
func sizeIn(f *connector.Fields, path ...string) int32 {
	text := f.Text(path...)
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 {
		f.Fail(hint.New(fmt.Sprintf("%s cannot be %q", strings.Join(path, "."), text), "give a size, such as 1MiB"))
	}
	return int32(min(size, largestSize))
}

// listIn reads items, each of which may be several with commas between.
func listIn(f *connector.Fields, name string) (items []string) {
	for _, joined := range connector.Get(f, f.FieldStringList, name) {
		for item := range strings.SplitSeq(joined, ",") {
			if item := strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
	}
	if items == nil {
		f.Fail(fmt.Errorf("%s is empty", name))
	}
	return items
}

// choose returns what a field's value stands for.
func choose[T any](f *connector.Fields, name, value string, choices map[string]T) T {
	choice, known := choices[value]
	if !known {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(choices)), func(name string) bool { return name == "" })
		f.Fail(hint.New(fmt.Sprintf("%s cannot be %q", name, value), "use one of "+strings.Join(names, ", ")))
	}
	return choice
}
