package analyse

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// mappingFields are the fields that hold Bloblang statements.
var mappingFields = []string{
	"mapping", "mutation", "bloblang", "check", "request_map", "result_map",
	"args_mapping", "fields_mapping", "timestamp_mapping", "open_message_mapping", "skip_on",
}

// EachMapping visits the Bloblang mappings in a tree.
func EachMapping(root *yaml.Node, visit func(mapping *yaml.Node)) {
	tree.EachEntry(root, func(key string, value *yaml.Node) {
		if value.Kind == yaml.ScalarNode && slices.Contains(mappingFields, key) {
			visit(value)
		}
	})
}

// EachText visits the scalars of a tree, and says of each whether its field is known to hold a mapping.
func EachText(root *yaml.Node, visit func(text *yaml.Node, isMapping bool)) {
	mappings := map[*yaml.Node]bool{}
	EachMapping(root, func(mapping *yaml.Node) { mappings[mapping] = true })
	tree.EachScalar(root, func(text *yaml.Node) { visit(text, mappings[text]) })
}

// AnyBloblang reports whether holds is true of some Bloblang in a tree. A plugin may have that in any field.
func AnyBloblang(root *yaml.Node, holds func(blobl.Facts) bool) (found bool) {
	EachText(root, func(text *yaml.Node, isMapping bool) {
		if isMapping {
			found = found || holds(blobl.Mapping(text.Value))
		} else {
			found = found || holds(blobl.AnyText(text.Value))
		}
	})
	return found
}
