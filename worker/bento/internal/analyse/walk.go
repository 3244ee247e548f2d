package analyse

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Survey finds the components of a config.
func Survey(root *yaml.Node) Components {
	all := Components{
		Inputs:  tree.Flatten(append(tree.Find(root, "", "input"), tree.Find(root, "", "input_resources.*")...), tree.Inputs),
		Outputs: tree.Flatten(append(tree.Find(root, "", "output"), tree.Find(root, "", "output_resources.*")...), tree.Outputs),
		Buffer:  tree.At(tree.Get(root, "buffer"), "buffer"),
	}
	processors := append(tree.Find(root, "", "pipeline.processors.*"), tree.Find(root, "", "processor_resources.*")...)
	for _, c := range slices.Concat(all.Inputs, all.Outputs, []tree.Component{all.Buffer}) {
		processors = append(processors, tree.Find(c.Node, c.Path, "processors.*")...)
		if policy, path := c.BatchPolicy(); policy != nil {
			processors = append(processors, tree.Find(policy, path, "processors.*")...)
		}
	}
	all.Processors = tree.Flatten(processors, tree.Processors)
	return all
}

// Components lists everything in a config.
type Components struct {
	Inputs, Outputs, Processors []tree.Component
	Buffer                      tree.Component
}
