package scenario

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	tagString = "!!str"
	tagNull   = "!!null"
	tagMerge  = "!!merge"
	// tagUnset marks a scalar whose variable was reported, so that the value
	// it lacks is not reported again.
	tagUnset = "!unset"
)

func newText(s string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: tagString, Value: s}
	quoteLineBreaks(n)
	return n
}

// quoteLineBreaks picks the one style in which any text can be written out
// again; a block scalar that starts with a tab or a blank line cannot.
func quoteLineBreaks(n *yaml.Node) {
	if strings.ContainsAny(n.Value, "\n\r\u0085\u2028\u2029") {
		n.Style = yaml.DoubleQuotedStyle
	}
}

func newMap(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map", Content: content}
}

func newList() *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Tag: "!!seq"}
}

// absent reports whether a key is missing or has no value.
func absent(n *yaml.Node) bool {
	return n == nil || n.Kind == yaml.ScalarNode && n.ShortTag() == tagNull
}

// pairs yields the keys and values of a mapping, and nothing for anything else.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(n.Content); i += 2 {
			if !yield(n.Content[i], n.Content[i+1]) {
				return
			}
		}
	}
}

func entry(n *yaml.Node, name string) (key, value *yaml.Node) {
	for k, v := range pairs(n) {
		if k.Value == name {
			return k, v
		}
	}
	return nil, nil
}

func value(n *yaml.Node, name string) *yaml.Node {
	_, v := entry(n, name)
	return v
}

func (g *Gear) lineOf(path string) int {
	line, n := g.Line, g.source
	for step := range strings.SplitSeq(path, ".") {
		key, next := entry(n, step)
		if i, err := strconv.Atoi(step); err == nil && n != nil && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
			key, next = n.Content[i], n.Content[i]
		}
		if key == nil {
			break
		}
		if key.Line > 0 {
			line = key.Line
		}
		n = next
	}
	return line
}

// canonical keeps what a tree means. A scalar counts by its text, since the
// engine reads 5 and "5" alike in a text field, and by its type, since a
// free-form field does not.
func canonical(n *yaml.Node) any {
	return fold(n, func(scalar *yaml.Node) any {
		if isTyped(scalar) {
			return [2]string{scalar.ShortTag(), scalar.Value}
		}
		return scalar.Value
	})
}

// fold turns a tree into maps, slices, nils and what leaf makes of scalars.
func fold(n *yaml.Node, leaf func(*yaml.Node) any) any {
	switch {
	case absent(n):
		return nil
	case n.Kind == yaml.MappingNode:
		m := make(map[string]any, len(n.Content)/2)
		for k, v := range pairs(n) {
			m[k.Value] = fold(v, leaf)
		}
		return m
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = fold(item, leaf)
		}
		return list
	}
	return leaf(n)
}

// put sets a key of a mapping.
func put(m *yaml.Node, name string, v *yaml.Node) {
	for i := 0; i+1 < len(m.Content); i += 2 {
		if m.Content[i].Value == name {
			m.Content[i+1] = v
			return
		}
	}
	m.Content = append(m.Content, newText(name), v)
}

// clone copies a tree, so that no node is reached by two ways.
func clone(n *yaml.Node) *yaml.Node {
	c := *n
	c.Content = slices.Clone(n.Content)
	for i, child := range c.Content {
		c.Content[i] = clone(child)
	}
	return &c
}

func forgetLines(n *yaml.Node) {
	n.Line, n.Column = 0, 0
	for _, child := range n.Content {
		forgetLines(child)
	}
}

// toValue turns a plain tree into maps with text keys, slices and scalars.
// Node.Decode would give other key types and times, in quadratic time.
func toValue(n *yaml.Node) any {
	return fold(n, func(scalar *yaml.Node) any {
		var v any
		if isTyped(scalar) && scalar.Decode(&v) == nil {
			return v
		}
		return scalar.Value
	})
}

// isTyped reports whether a scalar is a number or a boolean.
func isTyped(n *yaml.Node) bool {
	tag := n.ShortTag()
	return tag == "!!int" || tag == "!!float" || tag == "!!bool"
}

// toNode turns Go values into a tree without lines. Strings are set directly:
// Node.Encode writes them out and reads them back, which not all survive.
func toNode(v any) (n *yaml.Node, err error) {
	defer func() {
		if r := recover(); r != nil { // how yaml refuses a channel or a function
			err = fmt.Errorf("%v", r)
		}
	}()
	return reflectNode(reflect.ValueOf(&v).Elem(), 0)
}

func reflectNode(v reflect.Value, depth int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("it contains itself, or is nested more than %d deep", maxDepth)
	}
	if v.Kind() == reflect.Interface && !v.IsNil() {
		v = v.Elem()
	}
	var n *yaml.Node
	var children []reflect.Value
	switch {
	case v.Kind() == reflect.String:
		return newText(v.String()), nil
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return newText(string(v.Bytes())), nil
	case v.Kind() == reflect.Slice:
		n = newList()
		for _, item := range v.Seq2() {
			children = append(children, item)
		}
	case v.Kind() == reflect.Map:
		n = newMap()
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		for _, key := range keys {
			children = append(children, key, v.MapIndex(key))
		}
	default:
		n = &yaml.Node{}
		err := n.Encode(v.Interface())
		forgetLines(n)
		return n, err
	}
	for _, child := range children {
		c, err := reflectNode(child, depth+1)
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, c)
	}
	return n, nil
}
