package scenario

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	maxDepth  = 256
	maxGrowth = 16 << 20 // what aliases and variables may add
	nodeCost  = 16       // what a node counts for, besides its text
)

var standardTags = []string{tagString, tagNull, tagMerge, "!!int", "!!float", "!!bool", "!!binary", "!!timestamp", "!!map", "!!seq"}

// resolver turns parsed YAML into a plain tree. It works in place, with an
// alias sharing its anchor's nodes, so a bomb is measured but never built.
type resolver struct {
	*loader
	vars    *variables
	anchors map[*yaml.Node]extent // of those that are complete
	growth  int
	gears   *yaml.Node
	gaveUp  bool
}

type extent struct{ size, depth int }

// resolve returns a tree without variables, aliases, merge keys, duplicate
// keys or comments, or nil if there can be none.
func (l *loader) resolve(root *yaml.Node, vars *variables) *yaml.Node {
	r := &resolver{loader: l, vars: vars, anchors: map[*yaml.Node]extent{}, gears: value(root, "gears")}
	root, _ = r.node(root, 0)
	if r.gaveUp {
		return nil
	}
	return clone(root)
}

func (r *resolver) giveUp(n *yaml.Node, text, hint string) {
	if !r.gaveUp {
		r.fail(n, text, hint)
	}
	r.gaveUp = true
}

func (r *resolver) grow(n *yaml.Node, size int) bool {
	if r.growth += size; r.growth > maxGrowth {
		r.giveUp(n, "aliases and variables add more than 16 MiB to the scenario", "repeat less, or move large values into files of their own")
	}
	return !r.gaveUp
}

func (r *resolver) node(n *yaml.Node, depth int) (*yaml.Node, extent) {
	if depth+r.anchors[n.Alias].depth > maxDepth {
		r.giveUp(n, fmt.Sprintf("the YAML is nested more than %d deep", maxDepth), "nest it less deeply")
	}
	if n.Kind == yaml.AliasNode {
		e, complete := r.anchors[n.Alias]
		if !complete {
			r.giveUp(n, fmt.Sprintf("the alias *%s is inside its own anchor", n.Value), "use an anchor only after the value that it names has ended")
		}
		r.grow(n, e.size)
		return n.Alias, e
	}

	if n.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags, n.Tag) {
		r.fail(n, `YAML reads a value that starts with "!" as a tag`, "put the value in quotes")
	}
	r.fill(n)
	e := extent{size: nodeCost + len(n.Value)}
	for i := 0; i < len(n.Content) && !r.gaveUp; i++ {
		before := len(r.problems)
		child, childExtent := r.node(n.Content[i], depth+1)
		n.Content[i] = child
		e = extent{e.size + childExtent.size, max(e.depth, childExtent.depth+1)}
		if n == r.gears && !r.gaveUp {
			blame(r.problems[before:], child)
		}
	}
	if n.Kind == yaml.MappingNode && !r.gaveUp {
		r.flatten(n)
	}
	if n.Anchor != "" {
		r.anchors[n] = e
	}
	n.Anchor, n.HeadComment, n.LineComment, n.FootComment = "", "", "", ""
	return n, e
}

// blame names the gear in the problems that were found inside it.
func blame(problems Problems, gear *yaml.Node) {
	if name := value(gear, "name"); name != nil {
		for i := range problems {
			problems[i].Gear = shorten(name.Value)
		}
	}
}

// flatten checks a mapping's keys and takes in what its merge keys name. Its
// own keys win, then the earlier of the merged mappings.
func (r *resolver) flatten(m *yaml.Node) {
	var content, merged []*yaml.Node
	seen := make(map[string]*yaml.Node, len(m.Content)/2)
	for key, v := range pairs(m) {
		switch first := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			r.fail(key, "a key is "+kindOf(key), `quote a value that starts with "{" or "["`)
		case key.Tag == tagMerge && v.Kind == yaml.SequenceNode:
			merged = append(merged, v.Content...)
		case key.Tag == tagMerge:
			merged = append(merged, v)
		case first != nil:
			r.fail(key, fmt.Sprintf("duplicate key %q, first on line %d", key.Value, first.Line), `remove one, or start the next list item with "- "`)
		default:
			seen[key.Value] = key
			content = append(content, key, v)
		}
	}
	for _, source := range merged {
		if source.Kind != yaml.MappingNode {
			r.fail(source, `"<<" cannot merge `+kindOf(source), "give it the alias of a mapping, or a list of them")
		}
		for key, v := range pairs(source) {
			if seen[key.Value] == nil {
				seen[key.Value] = key
				content = append(content, key, v)
			}
		}
	}
	m.Content = content
}
