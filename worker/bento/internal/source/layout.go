// Package source is all by which a bento gear reads. It opens up the inputs that only combine others, reads
// each leaf by itself, and emits to proto.PortSelf, so that every message reaches the processors as a delivery.
package source

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/tail"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Layout is a gear's input, opened up.
type Layout struct {
	// Routes has one for each leaf in the config, however many copies of it are read, and for each list of processors inside one.
	Routes []Route
	// Opened holds the labels of the input resources that are read as part of the layout. The stream is not to have them.
	Opened []string

	top       *part
	resources resources
	// inner has the path of each such list's owner.
	inner map[*yaml.Node]string
}

// A Route is the way by which one leaf's messages come into the gear.
type Route struct {
	// Path is the leaf's.
	Path string
	// IsPort is set for a leaf that the supervisor feeds. Port is then proto.PortStdin, or the plugin's name field, which may be "".
	IsPort bool
	Port   string
	// Via is the leaf and then its ancestors.
	Via []tree.Component
	// Name is the route in its messages' notes. It begins with the Path of the first of Via
	// that has processors or a batch policy, and is "" if that is the top input or none.
	Name string
}

// A part is a leaf, or several parts.
type part struct {
	// route is nil unless it is a leaf.
	route    *Route
	children []*part
	// inTurn is set for a sequence, whose children are read one after another.
	inTurn bool
	at     tree.Component
}

// Survey lays out the input of a tidy, respelled config. stdinIsLines says that the supervisor splits stdin.
func Survey(root *yaml.Node, portPlugin string, stdinIsLines bool) Layout {
	s := newSurveyor(resourcesOf(root), portPlugin, stdinIsLines)
	if input := tree.Get(root, "input"); input != nil {
		s.top = s.open(tree.At(input, "input"), nil)
	}
	s.surveyOtherResources(root)
	s.rename(func(path string) string {
		if path == "" {
			return ""
		}
		return s.identify(path)
	})
	return s.Layout
}

type surveyor struct {
	Layout
	portPlugin   string
	stdinIsLines bool
	// surveyed holds the inputs inside leaves that have been.
	surveyed map[*yaml.Node]bool
}

func newSurveyor(known resources, portPlugin string, stdinIsLines bool) *surveyor {
	layout := Layout{resources: known, inner: map[*yaml.Node]string{}}
	return &surveyor{Layout: layout, portPlugin: portPlugin, stdinIsLines: stdinIsLines, surveyed: map[*yaml.Node]bool{}}
}

func (s *surveyor) open(c tree.Component, ancestors []tree.Component) *part {
	via := append([]tree.Component{c}, ancestors...)
	p := &part{at: c, inTurn: c.Kind == "sequence"}
	var once []*part
	for _, child := range s.childrenOf(via) {
		once = append(once, s.open(child, via))
	}
	if once == nil {
		p.route, p.inTurn = s.routeOf(via), false
		s.Routes = append(s.Routes, *p.route)
		s.surveyInside(c, via)
	}
	p.children = slices.Repeat(once, copiesOf(c))
	return p
}

// childrenOf returns nil if the first of via is a leaf.
func (s *surveyor) childrenOf(via []tree.Component) (children []tree.Component) {
	switch c := via[0]; {
	case c.Kind == "broker", c.Kind == "batched", c.Kind == "sequence" && !isJoin(c):
		children, _ = c.Children(tree.Inputs)
	case c.Kind == "resource":
		label := tree.Text(c.Fields)
		isCopied := slices.ContainsFunc(via, func(outer tree.Component) bool { return copiesOf(outer) > 1 })
		if resource, known := s.resources.byLabel[label]; known && s.resources.mentions[label] == 1 && !isCopied {
			children, s.Opened = []tree.Component{resource}, append(s.Opened, label)
		}
	}
	return children
}

func (s *surveyor) routeOf(via []tree.Component) *Route {
	r := &Route{Path: via[0].Path, Via: via}
	switch leaf := via[0]; {
	case leaf.Kind == s.portPlugin:
		r.IsPort, r.Port = true, tree.Text(leaf.Fields, "name")
	case leaf.Kind == "stdin" && s.stdinIsLines:
		r.IsPort, r.Port = true, proto.PortStdin
	}
	hasSteps := func(c tree.Component) bool { return len(tree.Items(c.Node, "processors")) > 0 || hasBatchPolicy(c) }
	if i := slices.IndexFunc(via[:len(via)-1], hasSteps); i >= 0 {
		r.Name = via[i].Path
	}
	return r
}

func hasBatchPolicy(c tree.Component) bool {
	policy, _ := c.BatchPolicy()
	return policy != nil
}

func copiesOf(c tree.Component) int {
	if c.Kind != "broker" {
		return 1
	}
	return max(1, tree.Int(c.Fields, "copies"))
}

// all returns p and the parts beneath it, with each copy.
func (p *part) all() []*part {
	if p == nil {
		return nil
	}
	all := []*part{p}
	for _, child := range p.children {
		all = append(all, child.all()...)
	}
	return all
}

// ownLeaves returns the routes beneath p that the worker reads.
func (p *part) ownLeaves() (routes []*Route) {
	for _, inner := range p.all() {
		if inner.route != nil && !inner.route.IsPort {
			routes = append(routes, inner.route)
		}
	}
	return routes
}

// holdsBack reports whether a batch policy within p may keep its last messages until after the next input's first.
func (p *part) holdsBack() bool {
	return slices.ContainsFunc(p.all(), func(inner *part) bool { return inner.route == nil && hasBatchPolicy(inner.at) })
}

// HasOwn reports whether the worker has anything to read.
func (l Layout) HasOwn() bool { return len(l.top.ownLeaves()) > 0 }

// Eager reports whether no leaf waits for a settle before it reads on or ends.
func (l Layout) Eager() bool {
	return !slices.ContainsFunc(l.top.all(), func(p *part) bool {
		if p.route != nil {
			return !p.route.IsPort && !hasCursor(p.at) && l.resources.acksOnSettle(p.at)
		}
		return p.inTurn && slices.ContainsFunc(p.children[:len(p.children)-1], (*part).holdsBack)
	})
}

// Resumes reports whether all that the worker reads is file and csv inputs with a cursor.
// It does not look whether a path names a pipe or a device.
func (l Layout) Resumes() bool {
	namesStdin := func(path *yaml.Node) bool { return paths.IsStdin(path.Value) }
	return l.HasOwn() && !slices.ContainsFunc(l.top.ownLeaves(), func(r *Route) bool {
		return r.Via[0].Kind != "file" || slices.ContainsFunc(tree.Items(r.Via[0].Fields, "paths"), namesStdin)
	})
}

// readsFiles reports whether a leaf is one for package files.
func readsFiles(c tree.Component) bool { return c.Kind == "file" || c.Kind == "stdin" }

// hasCursor reports whether a leaf is one of ours that keeps its place in files.
func hasCursor(c tree.Component) bool { return readsFiles(c) || c.Kind == tail.Kind }
