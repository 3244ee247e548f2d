// Package tree reads and edits a config as YAML nodes, and finds the components in it.
package tree

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Get follows keys and list indexes down from node. It returns nil where the path ends early or in null.
func Get(node *yaml.Node, path ...string) *yaml.Node {
	for _, key := range path {
		node = Child(node, key)
	}
	if node == nil || node.ShortTag() == "!!null" {
		return nil
	}
	return node
}

// Child returns the value of a key or the element at an index, or nil.
func Child(node *yaml.Node, key string) *yaml.Node {
	if node == nil {
		return nil
	}
	if i, err := strconv.Atoi(key); err == nil && node.Kind == yaml.SequenceNode && i >= 0 && i < len(node.Content) {
		return node.Content[i]
	}
	if i := KeyIndex(node, key); i >= 0 {
		return node.Content[i+1]
	}
	return nil
}

// KeyIndex returns where a key stands in a mapping's content, or -1.
func KeyIndex(node *yaml.Node, key string) int {
	if node == nil || node.Kind != yaml.MappingNode {
		return -1
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// Text returns the scalar at path, or "".
func Text(node *yaml.Node, path ...string) string {
	if node = Get(node, path...); node != nil {
		return node.Value
	}
	return ""
}

// Int returns the number at path, or 0.
func Int(node *yaml.Node, path ...string) int {
	n, _ := strconv.Atoi(Text(node, path...))
	return n
}

// Bool returns the boolean at path, or false.
func Bool(node *yaml.Node, path ...string) (set bool) {
	if node = Get(node, path...); node != nil {
		_ = node.Decode(&set) // The engine reports what is not a boolean.
	}
	return set
}

// Items returns the elements of the list at path, if there is one.
func Items(node *yaml.Node, path ...string) []*yaml.Node {
	if node = Get(node, path...); node != nil && node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return nil
}

// Set puts value at key in a mapping.
func Set(node *yaml.Node, key string, value *yaml.Node) {
	if i := KeyIndex(node, key); i >= 0 {
		node.Content[i+1] = value
		return
	}
	node.Content = append(node.Content, Scalar(key), value)
}

// Remove takes key out of a mapping and returns its value.
func Remove(node *yaml.Node, key string) *yaml.Node {
	value := Get(node, key)
	if i := KeyIndex(node, key); i >= 0 {
		node.Content = slices.Delete(node.Content, i, i+2)
	}
	return value
}

// Scalar returns a string.
func Scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// Literal returns a number or a boolean.
func Literal(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

// List returns a sequence.
func List(elements ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Tag: "!!seq", Content: elements}
}

// Object builds a mapping from keys and values. A value is a node or a string.
func Object(pairs ...any) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map"}
	for i := 0; i < len(pairs); i += 2 {
		value, ok := pairs[i+1].(*yaml.Node)
		if !ok {
			value = Scalar(pairs[i+1].(string))
		}
		Set(node, pairs[i].(string), value)
	}
	return node
}

// Clone copies a tree, leaving out its comments.
func Clone(node *yaml.Node) *yaml.Node {
	copied := *node
	copied.HeadComment, copied.LineComment, copied.FootComment = "", "", ""
	copied.Content = make([]*yaml.Node, len(node.Content))
	for i, element := range node.Content {
		copied.Content[i] = Clone(element)
	}
	return &copied
}

// EachEntry visits every key and value of every mapping in a tree.
func EachEntry(node *yaml.Node, visit func(key string, value *yaml.Node)) {
	eachEntry(node, "", visit)
}

func eachEntry(node *yaml.Node, under string, visit func(key string, value *yaml.Node)) {
	for i, element := range node.Content {
		key := ""
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			key = node.Content[i-1].Value
			// A workflow's branch may have any name.
			if under != "branches" && slices.Contains([]string{"fields", "headers", "init_values", "labels", "pattern_definitions"}, key) {
				continue // Their keys are the user's own, not fields.
			}
			visit(key, element)
		}
		eachEntry(element, key, visit)
	}
}

// EachScalar visits all the scalars beneath node, keys too.
func EachScalar(node *yaml.Node, visit func(*yaml.Node)) {
	if node.Kind == yaml.ScalarNode {
		visit(node)
	}
	for _, element := range node.Content {
		EachScalar(element, visit)
	}
}

// KeysAround returns the keys of the mappings that enclose a line of a tree.
func KeysAround(node *yaml.Node, line int) (keys []string) {
	for i := len(node.Content) - 1; i >= 0; i-- {
		if node.Kind == yaml.SequenceNode && node.Content[i].Line <= line {
			return KeysAround(node.Content[i], line)
		} else if node.Kind == yaml.MappingNode && i%2 == 0 && node.Content[i].Line <= line {
			return append(KeysAround(node.Content[i+1], line), node.Content[i].Value)
		}
	}
	return nil
}

// Render returns a tree as YAML for the engine, with one key to a line. The
// engine expands ${...} in any text it is given, and the scenario's variables
// have been expanded once already, so each "${" is spelled with an escape.
func Render(node *yaml.Node) (string, error) {
	node = Clone(node)
	var restyle func(*yaml.Node)
	restyle = func(n *yaml.Node) {
		n.Style &^= yaml.FlowStyle
		if n.Kind == yaml.ScalarNode && (strings.Contains(n.Value, "${") || strings.Contains(n.Value, "\n")) {
			n.Style = yaml.DoubleQuotedStyle
		}
		for _, element := range n.Content {
			restyle(element)
		}
	}
	restyle(node)
	text, err := yaml.Marshal(node)
	return strings.ReplaceAll(string(text), "${", `\x24{`), err
}

// Parse is the reverse of Render.
func Parse(text string) (*yaml.Node, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil || len(document.Content) == 0 {
		return Object(), err
	}
	return document.Content[0], nil
}

// SourceLine maps a line that the engine gave for Render's text to the line of
// the scenario that the tree came from. It is 0 where the tree has no lines.
func SourceLine(tree *yaml.Node, rendered string, line int) int {
	parsed, err := Parse(rendered)
	if err != nil {
		return 0
	}
	found := 0
	EachPair(tree, parsed, func(from, to *yaml.Node) {
		if to.Line <= line && from.Line > 0 && from.Kind == yaml.ScalarNode {
			found = from.Line
		}
	})
	return found
}

// EachPair visits the nodes of two trees of one shape.
func EachPair(from, to *yaml.Node, visit func(from, to *yaml.Node)) {
	visit(from, to)
	for i := 0; i < len(from.Content) && i < len(to.Content); i++ {
		EachPair(from.Content[i], to.Content[i], visit)
	}
}

// LineOf returns the line of the node at a dotted path, or of the last node on
// the way to it. Steps that the tree lacks are passed over, since the engine's
// paths name some that a config does not.
func LineOf(root *yaml.Node, path string) (line int) {
	node := root
	for key := range strings.SplitSeq(path, ".") {
		if i := KeyIndex(node, key); i >= 0 {
			line, node = node.Content[i].Line, node.Content[i+1]
		} else if next := Child(node, key); next != nil {
			line, node = next.Line, next
		}
	}
	return line
}

// Duration returns the duration at path, or 0.
func Duration(node *yaml.Node, path ...string) time.Duration {
	d, _ := time.ParseDuration(Text(node, path...)) // The engine reports what is not a duration.
	return d
}
