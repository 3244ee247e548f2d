package scenario

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var pathEscapes = strings.NewReplacer("~1", ".", "~0", "~")

// override applies one PATH=VALUE. Its errors leave out the value, which may
// be a secret.
func (l *loader) override(root *yaml.Node, override string) {
	path, text, hasValue := strings.Cut(override, "=")
	fail := func(text, hint string) { l.failAt(0, "-s "+path+": "+text, hint) }
	steps := strings.Split(path, ".")
	if !hasValue || slices.Contains(steps, "") || len(steps) > maxDepth {
		fail("not of the form PATH=VALUE", "write it as in -s gears.score.supervise.replicas=2")
		return
	}
	n := root
	for i, step := range steps {
		step = pathEscapes.Replace(step)
		if absent(n) {
			if *n = *newMap(); step == "-" || step == "0" {
				*n = *newList()
			}
		}
		parent := strings.Join(steps[:i], ".")
		next := &yaml.Node{Kind: yaml.ScalarNode, Tag: tagNull}
		switch n.Kind {
		case yaml.MappingNode:
			if existing := value(n, step); existing != nil {
				next = existing
			} else {
				put(n, step, next)
			}
		case yaml.SequenceNode:
			index, hint := itemIndex(n, step)
			if hint != "" {
				fail(fmt.Sprintf("%s has no item %q", parent, step), hint)
				return
			}
			if index == len(n.Content) {
				n.Content = append(n.Content, next)
			}
			next = n.Content[index]
		default:
			fail(parent+" is a single value, with no fields", "set "+parent+" as a whole")
			return
		}
		n = next
	}
	*n = *overrideValue(text)
}

// itemIndex finds a list's item by its name or index; the list's length means
// a new item. If there is no such item, it returns a hint.
func itemIndex(list *yaml.Node, step string) (index int, hint string) {
	if step == "-" {
		return len(list.Content), ""
	}
	var names []string
	for i, item := range list.Content {
		if name := value(item, "name"); name != nil {
			if name.Value == step {
				return i, ""
			}
			names = append(names, name.Value)
		}
	}
	index, err := strconv.Atoi(step)
	switch {
	case err == nil && index >= 0 && index <= len(list.Content):
		return index, ""
	case err != nil && len(names) > 0:
		return 0, suggest(step, names)
	}
	return 0, fmt.Sprintf(`the list has %d items, counted from 0; "-" appends one`, len(list.Content))
}

// overrideValue reads quoted scalars, flow collections, numbers, booleans and
// null as YAML. All else is text, to the letter: YAML would fold the lines of
// a Bloblang mapping and cut it at a "#".
func overrideValue(text string) *yaml.Node {
	trimmed := strings.TrimSpace(text)
	if trimmed == "null" {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: tagNull, Value: trimmed}
	}
	if docs, err := parseDocuments(text); err == nil && len(docs) == 1 {
		n := docs[0]
		delimited := n.Style&(yaml.FlowStyle|yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
		if delimited && strings.ContainsAny(trimmed[:1], `[{"'`) || isTyped(n) && n.Value == trimmed {
			var trial loader
			if n = trial.resolve(n, nil); trial.err() == nil {
				forgetLines(n)
				return n
			}
		}
	}
	return newText(text)
}
