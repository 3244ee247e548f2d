package config

import "go.yaml.in/yaml/v3"

// GenerateMappings returns the mapping of each generate input in a tidy config.
func GenerateMappings(root *yaml.Node) (mappings []string) {
	for _, c := range survey(root).inputs {
		if c.kind == "generate" {
			mappings = append(mappings, Text(c.fields, "mapping"))
		}
	}
	return mappings
}
