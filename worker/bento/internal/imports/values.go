package imports

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// fieldValues returns the document that a template's mapping gets, for a use on a line with the given fields.
func (a *assembly) fieldValues(t *template, given *yaml.Node, line int) (values map[string]any, ok bool) {
	before := len(a.problems)
	var known []string
	for _, f := range t.Fields {
		known = append(known, f.Name)
	}
	cure := fmt.Sprintf("%s gives it the fields: %s", t.File, cmp.Or(strings.Join(known, ", "), "none"))
	given = cmp.Or(given, tree.Object())
	if given.Kind != yaml.MappingNode {
		a.fail(cmp.Or(given.Line, line), fmt.Sprintf("the template %q takes a mapping of fields", t.Name), cure)
		return nil, false
	}
	for pair := range slices.Chunk(given.Content, 2) {
		if !slices.Contains(known, pair[0].Value) {
			a.fail(cmp.Or(pair[0].Line, line), fmt.Sprintf("the template %q has no field %q", t.Name, pair[0].Value), cure)
		}
	}
	values = map[string]any{}
	for _, f := range t.Fields {
		node := tree.Get(given, f.Name)
		if node == nil && f.Default != nil {
			node = a.places.adopt(t.File, f.Default)
		}
		if node == nil {
			a.fail(line, fmt.Sprintf("the template %q needs the field %q", t.Name, f.Name), "add it, or give it a default in "+t.File)
			continue
		}
		value, misfit := valueOf(node, f.Kind, f.Type)
		if misfit != nil {
			a.fail(cmp.Or(misfit.Line, line), fmt.Sprintf("the field %q of the template %q must be %s", f.Name, t.Name, describe(f)),
				"correct it, or the field's type and kind in "+t.File)
		}
		values[f.Name] = value
	}
	return values, len(a.problems) == before
}

func describe(f scenario.TemplateField) string {
	if f.Kind == "scalar" {
		return "of type " + f.Type
	}
	return fmt.Sprintf("a %s of type %s", f.Kind, f.Type)
}

var containers = map[string]yaml.Kind{"list": yaml.SequenceNode, "map": yaml.MappingNode}

// valueOf reads a node as a field's kind and type, or returns the part of it that does not fit.
func valueOf(node *yaml.Node, kind, scalarType string) (value any, misfit *yaml.Node) {
	want, isContainer := containers[kind]
	switch {
	case !isContainer && scalarType == "unknown" && node.Kind != yaml.ScalarNode:
	case node.Kind != cmp.Or(want, yaml.ScalarNode):
		return nil, node
	case !isContainer:
		return scalarOf(node, scalarType)
	}
	list, object := []any{}, map[string]any{}
	for i, element := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			continue
		}
		value, misfit := valueOf(element, "scalar", scalarType)
		if misfit != nil {
			return nil, misfit
		}
		if node.Kind == yaml.MappingNode {
			object[node.Content[i-1].Value] = value
		} else {
			list = append(list, value)
		}
	}
	if node.Kind == yaml.MappingNode {
		return object, nil
	}
	return list, nil
}

func scalarOf(node *yaml.Node, scalarType string) (value any, misfit *yaml.Node) {
	switch tag := node.ShortTag(); {
	case scalarType == "int":
		return decode[int64](node)
	case scalarType == "float":
		return decode[float64](node)
	case scalarType == "bool":
		return decode[bool](node)
	case scalarType == "unknown" && slices.Contains([]string{"!!int", "!!float", "!!bool", "!!null"}, tag):
		return decode[any](node)
	}
	return node.Value, nil
}

func decode[T any](node *yaml.Node) (value T, misfit *yaml.Node) {
	if node.Decode(&value) != nil {
		return value, node
	}
	return value, nil
}

// nodeOf turns a mapping's result into config, all on one line. Columns tell its nodes apart.
func (a *assembly) nodeOf(value any, line int) *yaml.Node {
	var node *yaml.Node
	switch value := value.(type) {
	case map[string]any:
		node = tree.Object()
		for _, key := range slices.Sorted(maps.Keys(value)) {
			node.Content = append(node.Content, a.nodeOf(key, line), a.nodeOf(value[key], line))
		}
	case []any:
		node = tree.List()
		for _, element := range value {
			node.Content = append(node.Content, a.nodeOf(element, line))
		}
	case string:
		node = tree.Scalar(value)
	case []byte:
		node = tree.Scalar(string(value))
	case json.Number:
		node = tree.Literal(value.String())
	default:
		node = &yaml.Node{}
		_ = node.Encode(value) // What is left is a number, a boolean, a time or null.
	}
	a.made++
	node.Line, node.Column = line, a.made
	return node
}
