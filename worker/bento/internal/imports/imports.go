// Package imports works resource files and templates into a gear's config. What it leaves is plain
// config, so nothing that analyses or runs the gear knows of either.
package imports

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Before returns a check that first gives the gear its imports. It runs templates' mappings.
func Before(check func(engine.Request) engine.Verdict) func(engine.Request) engine.Verdict {
	return func(request engine.Request) (verdict engine.Verdict) {
		gear := request.Gear
		if gear.Imports == nil {
			return check(request)
		}
		a := &assembly{gear: gear, root: tree.Clone(gear.Bento), places: places{{file: gear.File}}}
		a.assemble()
		verdict.Problems = a.problems
		if len(a.problems) == 0 {
			request.Gear = gear.WithConfig(a.root)
			verdict = check(request)
			verdict.Config = a.root
		}
		for i, problem := range verdict.Problems {
			verdict.Problems[i] = a.places.locate(problem)
		}
		return verdict
	}
}

// An assembly is one gear's config while it takes in its imports.
type assembly struct {
	gear      *scenario.Gear
	root      *yaml.Node
	places    places
	templates []*template
	// made counts the nodes that templates have made.
	made     int
	problems scenario.Problems
}

func (a *assembly) fail(line int, text, cure string) {
	a.problems = append(a.problems, scenario.Problem{Line: line, Gear: a.gear.Name, Text: text, Hint: cure})
}

// assemble goes round until nothing is left to do: a template may name resources, and a resource may use templates.
func (a *assembly) assemble() {
	a.parseTemplates()
	left := slices.Clone(a.gear.Imports.Resources)
	for len(a.problems) == 0 {
		a.expandAll()
		named, before := namesIn(a.root), len(left)
		left = slices.DeleteFunc(left, func(r scenario.Resource) bool {
			wanted := a.gear.Imports.Whole || named.has(r)
			if wanted {
				a.addResource(r)
			}
			return wanted
		})
		if len(left) == before {
			return
		}
	}
}

// addResource keeps the imported ones in the order of their labels, so that moving one between files changes no gear.
func (a *assembly) addResource(r scenario.Resource) {
	list := tree.Get(a.root, r.Section)
	if list == nil {
		list = tree.List()
		tree.Set(a.root, r.Section, list)
	}
	if list.Kind != yaml.SequenceNode {
		return // The linter will say so.
	}
	at := slices.IndexFunc(list.Content, func(other *yaml.Node) bool {
		return a.places.isImported(other.Line) && tree.Text(other, "label") > r.Label
	})
	if at < 0 {
		at = len(list.Content)
	}
	list.Content = slices.Insert(list.Content, at, a.places.adopt(r.File, r.Node))
}
