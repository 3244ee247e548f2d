package line

import (
	"context"
	"slices"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
)

// A junction is where the routes of a dynamic input's members join the gear's line.
type junction struct {
	// route is the name of the route that begins there.
	route string
	next  sink.Sink
}

func isDynamic(route source.Route) bool { return route.Via[0].Kind == "dynamic" }

// routeFrom returns a leaf's route. All that comes after a dynamic input is made a sink, for its members' routes to share.
func (l *Line) routeFrom(from source.Route) (*run.Route, error) {
	if !isDynamic(from) {
		return l.route(from.Via)
	}
	lists, next, err := l.from(from.Via, true)
	if err == nil {
		next, err = l.stage(l.Tree, lists, false, 1, next)
	}
	if err != nil {
		return nil, err
	}
	l.junctions[from.Path] = junction{route: from.Name, next: next}
	chain, err := l.chain(l.Tree, nil, next)
	return &run.Route{Chain: chain}, err
}

// RouteOf returns the name of the route for those members of the dynamic input at path that have no steps of their own.
func (l *Line) RouteOf(path string) (name string, isRead bool) {
	j, isRead := l.junctions[path]
	return j.route, isRead
}

// A Branch is the routes of one member of a dynamic input.
type Branch struct {
	// Tree has its processors and batch policies. It has yet to be started.
	Tree *sink.Tree
	// Own has its routes by name, and Ports those that the supervisor feeds.
	Own, Ports map[string]*run.Route
	// Holds is set if it has a batch policy.
	Holds bool
}

// Branch builds the routes of a member of the dynamic input at path.
func (l *Line) Branch(path string, plan *analyse.Plan, layout source.Layout) (*Branch, error) {
	joins := l.junctions[path]
	member := &Line{chains: l.env.chainsOf(plan), policies: map[string]sink.Sink{}, rest: joins.next}
	member.Tree = member.sinks.NewTree()
	b := &Branch{Tree: member.Tree, Own: map[string]*run.Route{}, Ports: map[string]*run.Route{}, Holds: slices.ContainsFunc(layout.Routes, holds)}
	for _, from := range layout.Routes {
		if !from.IsPort && (from.Name == joins.route || b.Own[from.Name] != nil) {
			continue
		}
		route, err := member.route(from.Via)
		if err != nil {
			b.Tree.Close(context.Background())
			return nil, err
		}
		if holds(from) {
			route.Next = b.Tree.WhileOpen(route.Next)
		}
		route.Ready()
		if leaf := from.Via[0]; from.IsPort {
			route.Received, route.OmitsBlank = l.sinks.Counter("input_received", leaf), analyse.OmitsEmpty(leaf.Fields)
			b.Ports[plan.PortName(from.Port, plan.Inputs, proto.PortIn)] = route
		} else {
			b.Own[from.Name] = route
		}
	}
	return b, nil
}
