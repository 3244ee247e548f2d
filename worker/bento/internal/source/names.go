package source

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A route's name outlasts its config, in dead letters and stored input. By its path alone, a message whose input
// has moved would go through another's processors, and past its own mask. So a name also says which input it is.

// A routeName is three words.
type routeName struct {
	path string
	// own stands for the input: its label, or else its fields. others stands for the inputs beside it.
	own, others string
}

func parseRouteName(text string) (n routeName) {
	_, _ = fmt.Sscan(text, &n.path, &n.own, &n.others) // A name may be a path alone.
	return n
}

func digest(text string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(text))) }

// whichInput leaves out processors, since those are what a user mends.
func whichInput(c tree.Component) string {
	if label := tree.Text(c.Node, "label"); label != "" {
		return digest(label)
	}
	bare := tree.Clone(c.Node)
	tree.Remove(bare, "processors")
	tree.EachEntry(bare, func(_ string, value *yaml.Node) {
		for _, owner := range append(tree.Items(value), value) {
			tree.Remove(owner, "processors")
		}
	})
	text, _ := tree.Render(bare) // It was parsed from YAML.
	return digest(text)
}

// identify returns the lasting name of the route that is named by path.
func (l *Layout) identify(path string) string {
	name, others := routeName{path: path}, ""
	for _, r := range l.Routes {
		if i := slices.IndexFunc(r.Via, func(c tree.Component) bool { return c.Path == path }); i >= 0 {
			name.own = whichInput(r.Via[i])
		} else if r.Via[0].Kind != "" && !strings.HasPrefix(path, r.Path+".") {
			others += r.Path + whichInput(r.Via[0])
		}
	}
	return path + " " + name.own + " " + digest(others)
}

func (l *Layout) rename(to func(name string) string) {
	names := map[string]string{}
	renamed := func(name string) string {
		if _, known := names[name]; !known {
			names[name] = to(name)
		}
		return names[name]
	}
	for i := range l.Routes {
		l.Routes[i].Name = renamed(l.Routes[i].Name)
	}
	done := map[*Route]bool{} // Copies share one.
	for _, p := range l.top.all() {
		if p.route != nil && !done[p.route] {
			p.route.Name, done[p.route] = renamed(p.route.Name), true
		}
	}
}

// Successor returns today's name for a route of an earlier config: that of the same input
// wherever it now stands, or of the one in its place if no other input has changed.
func (l Layout) Successor(earlier string) (name string, ok bool) {
	was := parseRouteName(earlier)
	var same []string
	for _, r := range l.Routes {
		now := parseRouteName(r.Name)
		if now.path == was.path && (now.own == was.own || now.others == was.others || was.own == "") {
			name, ok = r.Name, true
		}
		if now.own == was.own && was.own != "" && !slices.Contains(same, r.Name) {
			same = append(same, r.Name)
		}
	}
	if len(same) == 1 {
		return same[0], true
	}
	return name, ok
}
