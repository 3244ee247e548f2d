package analyse

import (
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// GenerateMappings returns the mapping of each generate input in a tidy config.
func GenerateMappings(root *yaml.Node) (mappings []string) {
	for _, c := range Survey(root).Inputs {
		if c.Kind == "generate" {
			mappings = append(mappings, tree.Text(c.Fields, "mapping"))
		}
	}
	return mappings
}
