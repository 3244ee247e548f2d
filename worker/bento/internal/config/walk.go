package config

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// components lists everything in a config.
type components struct {
	inputs, outputs, processors []tree.Component
	buffer                      tree.Component

	// Stream fills in the rest.
	known knowledge
	// reorders: some processor may reorder the parts of a message. reordersEarly: one before the output may.
	reorders, reordersEarly bool
	// splitsEarly: one before the output may split a message.
	splitsEarly bool
	// exemptOutputs holds the paths of the outputs that have asked for failed messages.
	exemptOutputs []string
}

func survey(root *yaml.Node) components {
	all := components{
		inputs:  tree.Flatten(append(tree.Find(root, "", "input"), tree.Find(root, "", "input_resources.*")...), tree.Inputs),
		outputs: tree.Flatten(append(tree.Find(root, "", "output"), tree.Find(root, "", "output_resources.*")...), tree.Outputs),
		buffer:  tree.At(tree.Get(root, "buffer"), "buffer"),
	}
	processors := append(tree.Find(root, "", "pipeline.processors.*"), tree.Find(root, "", "processor_resources.*")...)
	for _, c := range slices.Concat(all.inputs, all.outputs, []tree.Component{all.buffer}) {
		processors = append(processors, tree.Find(c.Node, c.Path, "processors.*")...)
		if policy, path := c.BatchPolicy(); policy != nil {
			processors = append(processors, tree.Find(policy, path, "processors.*")...)
		}
	}
	all.processors = tree.Flatten(processors, tree.Processors)
	return all
}
