package tree

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Component is an input, output or processor in a config.
type Component struct {
	// Node is the mapping that holds the type's key, with label and processors beside it.
	Node *yaml.Node
	Kind string
	// Fields is the value of the type's key.
	Fields *yaml.Node
	Path   string
}

// At returns the component that node is, which stands at path.
func At(node *yaml.Node, path string) Component {
	c := Component{Node: node, Path: path, Kind: Text(node, "type")}
	if node == nil || node.Kind != yaml.MappingNode {
		return c
	}
	for i := 0; i+1 < len(node.Content) && c.Kind == ""; i += 2 {
		if key := node.Content[i].Value; !slices.Contains([]string{"label", "processors", "plugin"}, key) {
			c.Kind = key
		}
	}
	if c.Kind == "" && Child(node, "processors") != nil {
		c.Kind = "processors" // The processor of that name.
	}
	c.Fields = Get(node, c.Kind)
	return c
}

// EditFields returns the component's fields as a mapping that may be changed.
func (c *Component) EditFields() *yaml.Node {
	if c.Fields == nil {
		c.Fields = Object()
		Set(c.Node, c.Kind, c.Fields)
	}
	return c.Fields
}

// Where each wrapper keeps its children. "*" stands for every element of a list or map.
var (
	Inputs = map[string]string{
		"batched": "child", "broker": "inputs.*", "dynamic": "inputs.*", "read_until": "input", "sequence": "inputs.*",
	}
	Outputs = map[string]string{
		"broker": "outputs.*", "drop_on": "output", "dynamic": "outputs.*", "fallback": "*",
		"reject_errored": "", "retry": "output", "switch": "cases.*.output",
	}
	Processors = map[string]string{
		"branch": "processors.*", "cached": "processors.*", "catch": "*", "for_each": "*",
		"group_by": "*.processors.*", "parallel": "processors.*", "processors": "*", "retry": "processors.*",
		"switch": "*.processors.*", "try": "*", "while": "processors.*", "workflow": "branches.*.processors.*",
		"gearbox_across": "processors.*",
	}
)

// Children returns the components of the same sort directly inside c, and whether c is a wrapper at all.
func (c Component) Children(table map[string]string) (found []Component, isWrapper bool) {
	pattern, isWrapper := table[c.Kind]
	if !isWrapper {
		return nil, false
	}
	return Find(c.Fields, c.Path+"."+c.Kind, pattern), true
}

// Find returns the components at a dotted pattern beneath node.
func Find(node *yaml.Node, path, pattern string) (found []Component) {
	if node == nil {
		return nil
	}
	if pattern == "" {
		return []Component{At(node, path)}
	}
	step, rest, _ := strings.Cut(pattern, ".")
	if step != "*" {
		return Find(Get(node, step), strings.TrimPrefix(path+"."+step, "."), rest)
	}
	for i, element := range node.Content {
		if node.Kind == yaml.SequenceNode {
			found = append(found, Find(element, path+"."+strconv.Itoa(i), rest)...)
		} else if i%2 == 1 {
			found = append(found, Find(element, path+"."+node.Content[i-1].Value, rest)...)
		}
	}
	return found
}

// Flatten returns components and all of the same sort beneath them.
func Flatten(components []Component, table map[string]string) (all []Component) {
	for _, c := range components {
		children, _ := c.Children(table)
		all = append(append(all, c), Flatten(children, table)...)
	}
	return all
}

// BatchPolicy returns the batch policy of an input, output or buffer, if it has one that does anything.
func (c Component) BatchPolicy() (policy *yaml.Node, path string) {
	for _, key := range []string{"batching", "policy", "batch_policy"} {
		policy = Get(c.Fields, key)
		if key == "batch_policy" && !Bool(policy, "enabled") {
			continue
		}
		if Waits(policy) || Text(policy, "period") != "" || len(Items(policy, "processors")) > 0 {
			return policy, c.Path + "." + c.Kind + "." + key
		}
	}
	return nil, ""
}

// Waits reports whether a batch policy has a condition that a lone message may not meet.
func Waits(policy *yaml.Node) bool {
	count := Int(policy, "count")
	return count > 1 || (count != 1 && (Int(policy, "byte_size") > 0 || Text(policy, "check") != ""))
}

// HasKind reports whether any of the components is of one of the kinds.
func HasKind(components []Component, kinds ...string) bool {
	return slices.ContainsFunc(components, func(c Component) bool { return slices.Contains(kinds, c.Kind) })
}

// IsWithin reports whether c is beneath the component at path.
func (c Component) IsWithin(path string) bool { return strings.HasPrefix(c.Path, path+".") }

// IsBeneath reports whether c is inside a component of the given kind.
func (c Component) IsBeneath(kind string) bool { return strings.Contains(c.Path, "."+kind+".") }
