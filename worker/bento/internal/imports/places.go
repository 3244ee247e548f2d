package imports

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// places numbers the lines of all files as if they were one, since a node has a line and no file.
// Each place takes span numbers, and the first is the scenario, whose lines thus stay as they are.
type places []place

// span is more lines than a file can have.
const span = 2 * scenario.MaxSize

// A place is a file, or else what a template made where it was used.
type place struct {
	file     string
	template *scenario.Template
	usedAt   int
}

// add returns the number before the place's first line.
func (ps *places) add(p place) int {
	i := slices.Index(*ps, p)
	if i < 0 {
		i, *ps = len(*ps), append(*ps, p)
	}
	return i * span
}

// adopt returns a copy of a tree of another file.
func (ps *places) adopt(file string, node *yaml.Node) *yaml.Node {
	node, start := tree.Clone(node), ps.add(place{file: file})
	var renumber func(*yaml.Node)
	renumber = func(n *yaml.Node) {
		n.Line += start
		for _, element := range n.Content {
			renumber(element)
		}
	}
	renumber(node)
	return node
}

// origin follows a line back through the templates that made it, and returns how many those were.
func (ps places) origin(line int) (written, depth int) {
	for ps[line/span].template != nil {
		line, depth = ps[line/span].usedAt, depth+1
	}
	return line, depth
}

func (ps places) isImported(line int) bool {
	written, _ := ps.origin(line)
	return written >= span
}

// locate gives a problem its true file and line.
func (ps places) locate(p scenario.Problem) scenario.Problem {
	if t := ps[p.Line/span].template; t != nil {
		p.Text += fmt.Sprintf(" (made by the template %q at %s:%d)", t.Name, t.File, t.Mapping.Line)
	}
	written, _ := ps.origin(p.Line)
	p.File, p.Line = ps[written/span].file, written%span
	return p
}
