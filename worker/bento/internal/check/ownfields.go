package check

import (
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// ownFields are those that the worker reads itself in a component of the engine's, each with the keys that it may stand under.
var ownFields = map[string][]string{
	"jitter":           {"batching", "batch_policy", "policy"},
	"expected_headers": {"csv"}, "expected_number_of_fields": {"csv"},
}

// withoutOwnFields leaves out the engine's complaints of them.
func withoutOwnFields(lints []service.Lint, rendered string) []service.Lint {
	return slices.DeleteFunc(lints, func(lint service.Lint) bool {
		match := benthos.UnknownField.FindStringSubmatch(lint.What)
		if match == nil || ownFields[match[1]] == nil {
			return false
		}
		linted, _ := tree.Parse(rendered)
		keys := tree.KeysAround(linted, lint.Line)
		return len(keys) > 1 && slices.Contains(ownFields[match[1]], keys[1])
	})
}
