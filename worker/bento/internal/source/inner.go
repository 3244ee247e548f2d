package source

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// surveyInside adds a route for each list of processors that the engine runs inside an input, for the messages
// that fail there to be replayed by. outer is the way on from that input's own processors.
func (s *surveyor) surveyInside(c tree.Component, outer []tree.Component) {
	children, _ := c.Children(tree.Inputs)
	if resource, known := s.resources.byLabel[tree.Text(c.Fields)]; c.Kind == "resource" && known {
		children = []tree.Component{resource}
	}
	if c.Kind == "dynamic" {
		return // Each member has a layout of its own.
	}
	_, isConnector := linked.Inputs[c.Kind]
	if policy, path := c.BatchPolicy(); policy != nil && (children != nil || isConnector) { // An engine binary runs its own.
		outer = s.addInner(policy, path, outer)
	}
	for _, child := range children {
		if !s.surveyed[child.Node] { // Any input that names a resource might have read its message.
			s.surveyed[child.Node] = true
			s.surveyInside(child, s.addInner(child.Node, child.Path, outer))
		}
	}
}

// surveyOtherResources has the lists of the resources that only a dynamic input's members name watched too.
// They get no routes, since the way on from them depends on the member.
func (s *surveyor) surveyOtherResources(root *yaml.Node) {
	routes := len(s.Routes)
	for _, c := range tree.Find(root, "", "input_resources.*") {
		if !s.surveyed[c.Node] && !slices.Contains(s.Opened, tree.Text(c.Node, "label")) {
			s.surveyInside(c, s.addInner(c.Node, c.Path, nil))
		}
	}
	s.Routes = s.Routes[:routes]
}

// addInner returns the way that begins with the processors of owner.
func (s *surveyor) addInner(owner *yaml.Node, path string, outer []tree.Component) []tree.Component {
	if len(usersSteps(tree.Get(owner, "processors"))) == 0 {
		return outer
	}
	// It has no kind, and so no batch policy: a replay goes on by itself.
	via := append([]tree.Component{{Node: owner, Path: path}}, outer...)
	s.inner[tree.Get(owner, "processors")] = path
	s.Routes = append(s.Routes, Route{Path: path, Via: via, Name: path})
	return via
}

// usersSteps leaves out a join's guard, which is last.
func usersSteps(list *yaml.Node) []*yaml.Node {
	steps := tree.Items(list)
	if last := len(steps) - 1; last >= 0 && tree.At(steps[last], "").Kind == rewrite.Guard {
		return steps[:last]
	}
	return steps
}

// Watched returns a copy of a config's node in which each list that runs inside an input stands in a rewrite.Inside.
func (l Layout) Watched(node *yaml.Node) *yaml.Node {
	watched := *node
	watched.Content = slices.Clone(node.Content)
	if route, isInner := l.inner[node]; isInner {
		if i := slices.IndexFunc(l.Routes, func(r Route) bool { return r.Path == route }); i >= 0 {
			route = l.Routes[i].Name
		}
		steps := usersSteps(node)
		text, _ := tree.Render(node) // It was parsed from YAML.
		inside := tree.Object("route", route, "version", digest(text), "processors", tree.List(steps...))
		watched.Content = append([]*yaml.Node{rewrite.Scaffold(rewrite.Inside, inside)}, node.Content[len(steps):]...)
		return &watched
	}
	for i, child := range node.Content {
		watched.Content[i] = l.Watched(child)
	}
	return &watched
}
