package config

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// component is an input, output or processor in a config.
type component struct {
	// node is the mapping that holds the type's key, with label and processors beside it.
	node *yaml.Node
	kind string
	// fields is the value of the type's key.
	fields *yaml.Node
	path   string
}

func componentAt(node *yaml.Node, path string) component {
	c := component{node: node, path: path, kind: Text(node, "type")}
	if node == nil || node.Kind != yaml.MappingNode {
		return c
	}
	for i := 0; i+1 < len(node.Content) && c.kind == ""; i += 2 {
		if key := node.Content[i].Value; !slices.Contains([]string{"label", "processors", "plugin"}, key) {
			c.kind = key
		}
	}
	if c.kind == "" && child(node, "processors") != nil {
		c.kind = "processors" // The processor of that name.
	}
	c.fields = Get(node, c.kind)
	return c
}

// editFields returns the component's fields as a mapping that may be changed.
func (c *component) editFields() *yaml.Node {
	if c.fields == nil {
		c.fields = object()
		set(c.node, c.kind, c.fields)
	}
	return c.fields
}

// Where each wrapper keeps its children. "*" stands for every element of a list or map.
var (
	inputChildren = map[string]string{
		"batched": "child", "broker": "inputs.*", "dynamic": "inputs.*", "read_until": "input", "sequence": "inputs.*",
	}
	outputChildren = map[string]string{
		"broker": "outputs.*", "drop_on": "output", "dynamic": "outputs.*", "fallback": "*",
		"reject_errored": "", "retry": "output", "switch": "cases.*.output",
	}
	processorChildren = map[string]string{
		"branch": "processors.*", "cached": "processors.*", "catch": "*", "for_each": "*",
		"group_by": "*.processors.*", "parallel": "processors.*", "processors": "*", "retry": "processors.*",
		"switch": "*.processors.*", "try": "*", "while": "processors.*", "workflow": "branches.*.processors.*",
		Across: "processors.*", Steps: "processors.*",
	}
)

// children returns the components of the same sort directly inside c, and whether c is a wrapper at all.
func (c component) children(table map[string]string) (found []component, isWrapper bool) {
	pattern, isWrapper := table[c.kind]
	if !isWrapper {
		return nil, false
	}
	return find(c.fields, c.path+"."+c.kind, pattern), true
}

// find returns the components at a dotted pattern beneath node.
func find(node *yaml.Node, path, pattern string) (found []component) {
	if node == nil {
		return nil
	}
	if pattern == "" {
		return []component{componentAt(node, path)}
	}
	step, rest, _ := strings.Cut(pattern, ".")
	if step != "*" {
		return find(Get(node, step), strings.TrimPrefix(path+"."+step, "."), rest)
	}
	for i, element := range node.Content {
		if node.Kind == yaml.SequenceNode {
			found = append(found, find(element, path+"."+strconv.Itoa(i), rest)...)
		} else if i%2 == 1 {
			found = append(found, find(element, path+"."+node.Content[i-1].Value, rest)...)
		}
	}
	return found
}

// flatten returns components and all of the same sort beneath them.
func flatten(components []component, table map[string]string) (all []component) {
	for _, c := range components {
		children, _ := c.children(table)
		all = append(append(all, c), flatten(children, table)...)
	}
	return all
}

// batchPolicy returns the batch policy of an input, output or buffer, if it has one that does anything.
func (c component) batchPolicy() (policy *yaml.Node, path string) {
	for _, key := range []string{"batching", "policy", "batch_policy"} {
		policy = Get(c.fields, key)
		if key == "batch_policy" && !flag(policy, "enabled") {
			continue
		}
		if waits(policy) || Text(policy, "period") != "" || len(items(policy, "processors")) > 0 {
			return policy, c.path + "." + c.kind + "." + key
		}
	}
	return nil, ""
}

// waits reports whether a batch policy has a condition that a lone message may not meet.
func waits(policy *yaml.Node) bool {
	count := number(policy, "count")
	return count > 1 || (count != 1 && (number(policy, "byte_size") > 0 || Text(policy, "check") != ""))
}

// components lists everything in a config.
type components struct {
	inputs, outputs, processors []component
	buffer                      component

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
		inputs:  flatten(append(find(root, "", "input"), find(root, "", "input_resources.*")...), inputChildren),
		outputs: flatten(append(find(root, "", "output"), find(root, "", "output_resources.*")...), outputChildren),
		buffer:  componentAt(Get(root, "buffer"), "buffer"),
	}
	processors := append(find(root, "", "pipeline.processors.*"), find(root, "", "processor_resources.*")...)
	for _, c := range slices.Concat(all.inputs, all.outputs, []component{all.buffer}) {
		processors = append(processors, find(c.node, c.path, "processors.*")...)
		if policy, path := c.batchPolicy(); policy != nil {
			processors = append(processors, find(policy, path, "processors.*")...)
		}
	}
	all.processors = flatten(processors, processorChildren)
	return all
}

func hasKind(components []component, kinds ...string) bool {
	return slices.ContainsFunc(components, func(c component) bool { return slices.Contains(kinds, c.kind) })
}
