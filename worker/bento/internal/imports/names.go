package imports

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

// names holds the labels that a config names, each with the keys that it stands under.
type names map[string][]string

// namingKeys match the keys under which a component names a resource of each section.
// A topic or a path that happens to read like a label names nothing.
var namingKeys = map[string]func(key string) bool{
	"processor_resources":  func(key string) bool { return key == "order" },
	"cache_resources":      func(key string) bool { return key == "target" || key == "multilevel" || strings.Contains(key, "cache") },
	"rate_limit_resources": func(key string) bool { return strings.Contains(key, "rate_limit") },
}

func namesIn(root *yaml.Node) names {
	found := names{}
	var walk func(key string, node *yaml.Node)
	walk = func(key string, node *yaml.Node) {
		if node.Kind == yaml.ScalarNode {
			found[node.Value] = append(found[node.Value], key)
			for label := range blobl.AnyText(node.Value).Caches() {
				found[label] = append(found[label], "cache")
			}
		}
		for i, element := range node.Content {
			if node.Kind == yaml.SequenceNode {
				walk(key, element)
			} else if i%2 == 1 {
				walk(node.Content[i-1].Value, element)
			}
		}
	}
	walk("", root)
	return found
}

func (n names) has(r scenario.Resource) bool {
	isNaming := namingKeys[r.Section]
	return slices.ContainsFunc(n[r.Label], func(key string) bool {
		return strings.Contains(key, "resource") || (isNaming != nil && isNaming(key))
	})
}
