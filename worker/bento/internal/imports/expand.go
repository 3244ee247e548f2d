package imports

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// These stop templates that use themselves without end.
const (
	maxNesting = 32
	maxMade    = 200_000
)

type template struct {
	*scenario.Template
	mapping *bloblang.Executor
}

func (a *assembly) parseTemplates() {
	for i := range a.gear.Imports.Templates {
		t := &a.gear.Imports.Templates[i]
		text := blobl.Lower(tree.Text(analyse.Tidy(tree.Object("mapping", t.Mapping)), "mapping"))
		mapping, err := bloblang.GlobalEnvironment().WithCustomImporter(blobl.Lowered(os.ReadFile)).Parse(text)
		if err == nil {
			a.templates = append(a.templates, &template{t, mapping})
			continue
		}
		// It is the file's fault, and the same for every gear.
		problem := scenario.Problem{Line: a.places.add(place{file: t.File}) + t.Mapping.Line, Text: "bad Bloblang: " + err.Error()}
		if parseErr, ok := errors.AsType[*bloblang.ParseError](err); ok {
			row, column := blobl.PlaceOfLoweredError(t.Mapping.Value, parseErr.Line, parseErr.Column)
			problem.Hint = fmt.Sprintf("look at column %d of: %s", column, strings.TrimSpace(strings.Split(t.Mapping.Value, "\n")[row-1]))
			if t.Mapping.Style&yaml.LiteralStyle != 0 {
				problem.Line += row
			}
		}
		a.problems = append(a.problems, problem)
	}
}

// expandAll replaces every use of a template, and every use that this brings.
func (a *assembly) expandAll() {
	for again := len(a.templates) > 0; again && len(a.problems) == 0; {
		again = false
		all := analyse.Survey(a.root)
		bySort := map[string][]tree.Component{
			"input": all.Inputs, "processor": all.Processors, "output": all.Outputs,
			"cache": tree.Find(a.root, "", "cache_resources.*"), "rate_limit": tree.Find(a.root, "", "rate_limit_resources.*"),
		}
		for _, t := range a.templates {
			for _, c := range bySort[t.Sort] {
				if c.Kind == t.Name && !a.expand(t, c) {
					return
				}
				again = again || c.Kind == t.Name
			}
		}
	}
}

// expand replaces one use, or reports why it cannot. It returns false where there is no point in trying others.
func (a *assembly) expand(t *template, use tree.Component) bool {
	line := cmp.Or(use.Node.Line, a.gear.Line)
	if _, depth := a.places.origin(line); depth >= maxNesting || a.made > maxMade {
		a.fail(line, fmt.Sprintf("the template %q has no end: templates nest more than %d deep, or make more than %d values", t.Name, maxNesting, maxMade),
			"a template cannot always use itself; to wrap a component, give the template another name")
		return false
	}
	fields, ok := a.fieldValues(t, cmp.Or(use.Fields, tree.Get(use.Node, "plugin")), line)
	if !ok {
		return true
	}
	result, err := t.mapping.Query(fields)
	if _, isObject := result.(map[string]any); err == nil && !isObject {
		err = errors.New("its mapping gave no object")
	}
	if err != nil {
		a.fail(line, fmt.Sprintf("the template %q at %s:%d failed: %v", t.Name, t.File, t.Mapping.Line, err),
			"correct the fields here, or have the mapping assign one component's config to root")
		return true
	}
	made := a.nodeOf(result, a.places.add(place{template: t.Template, usedAt: line})+1)
	tree.Remove(made, "label")
	for pair := range slices.Chunk(use.Node.Content, 2) {
		switch key := pair[0].Value; {
		case key == t.Name || key == "type" || key == "plugin":
		case key == "processors" && len(tree.Items(made, key)) > 0 && pair[1].Kind == yaml.SequenceNode:
			tree.Set(made, key, tree.List(joinProcessors(t.Sort, tree.Items(made, key), pair[1].Content)...))
		default:
			tree.Remove(made, key)
			made.Content = append(made.Content, pair...)
		}
	}
	*use.Node = *made
	return true
}

// joinProcessors puts the template's own next to the component.
func joinProcessors(sort string, templates, users []*yaml.Node) []*yaml.Node {
	if sort == "output" {
		return slices.Concat(users, templates)
	}
	return slices.Concat(templates, users)
}
