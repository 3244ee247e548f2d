package analyse

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// mappingFields are the fields that hold Bloblang statements.
var mappingFields = []string{
	"mapping", "mutation", "bloblang", "check", "request_map", "result_map",
	"args_mapping", "fields_mapping", "timestamp_mapping", "open_message_mapping", "skip_on",
}

// EachMapping visits the Bloblang mappings in a tree. A template's functions are among them.
func EachMapping(root *yaml.Node, visit func(mapping *yaml.Node)) {
	tree.EachEntry(root, func(key string, value *yaml.Node) {
		if value.Kind == yaml.ScalarNode && slices.Contains(mappingFields, key) {
			visit(value)
		} else if functions := tree.Get(value, "functions"); key == "template" && functions != nil {
			for i := 1; i < len(functions.Content); i += 2 {
				// One with the name of such a field is visited as that.
				if !slices.Contains(mappingFields, functions.Content[i-1].Value) {
					visit(functions.Content[i])
				}
			}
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

// verbatimFields are those of a component, or with "" of any, in which "${!" is only text.
var verbatimFields = map[string][]string{
	// The first is a cache's data, and the second lists the fields of an engine binary's output.
	"":   {"init_values", "interpolated"},
	"jq": {"query"}, "jmespath": {"query"}, "template": {"text", "sub_templates"},
}

// Lower turns the brackets in a tree's Bloblang into calls, in place. An engine binary gets the text as it was written.
func (g Gear) Lower(root *yaml.Node) {
	if g.Delegates {
		return
	}
	likelyMappings, verbatim := map[*yaml.Node]bool{}, map[*yaml.Node]bool{}
	tree.EachEntry(root, func(key string, value *yaml.Node) {
		likelyMappings[value] = strings.HasSuffix(key, "_mapping")
		for _, field := range slices.Concat(verbatimFields[""], verbatimFields[key]) {
			if values := tree.Get(value, field); values != nil {
				tree.EachScalar(values, func(text *yaml.Node) { verbatim[text] = true })
			}
		}
	})
	EachText(root, func(text *yaml.Node, isMapping bool) {
		if isMapping || likelyMappings[text] {
			text.Value = blobl.Lower(text.Value)
		} else if !verbatim[text] {
			text.Value = blobl.LowerInterpolation(text.Value)
		}
	})
}

func writesToCaches(facts blobl.Facts) bool {
	for call := range facts.Calls() {
		if !call.IsMethod && slices.Contains([]string{"cache_add", "cache_delete", "cache_set"}, call.Name) {
			return true
		}
	}
	return !facts.Parsed()
}
