// Package line lays out the one way through a gear: from the routes by which messages come in, through the buffer and the pipeline, to the outputs.
package line

import (
	"slices"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// bufferRoute is the name of the route that begins at the buffer. Stored notes have it.
const bufferRoute = "buffer"

// Env is what a line is made of.
type Env struct {
	Run *run.Env
	// Sinks lacks Processors, which is the line's.
	Sinks    sink.Env
	Bloblang *bloblang.Environment
	// Bulk, for a gear with an engine binary, returns what runs some lists of processors there, or nil.
	Bulk func(lists ...*yaml.Node) run.Bulk
}

// A Line is a gear's sinks and routes.
type Line struct {
	Tree   *sink.Tree
	Routes run.Routes
	// Threads is how many messages the routes may have in their processors at once.
	Threads int

	*chains
	// An input's messages go through the lists of before, and then to rest.
	before []list
	rest   sink.Sink
	// policies holds the batch policies of the inputs, by their paths.
	policies map[string]sink.Sink
	// junctions holds those of the dynamic inputs, by their paths.
	junctions map[string]junction
}

// Build makes the line of a rewritten config.
func (e *Env) Build(plan *analyse.Plan, layout source.Layout) (*Line, error) {
	l := &Line{chains: e.chainsOf(plan), policies: map[string]sink.Sink{}, junctions: map[string]junction{}, Threads: 1}
	l.Tree = l.sinks.NewTree()
	if err := l.buildBehindInput(layout); err != nil {
		return nil, err
	}
	if tree.HasKind(plan.All.Outputs, "dynamic") {
		if err := l.Tree.LendResources(); err != nil {
			return nil, err
		}
	}
	if err := l.Tree.OfferResources(); err != nil {
		return nil, err
	}
	return l, l.buildRoutes(layout)
}

// SinksOf returns what builds the outputs of another plan in the same gear.
func (e *Env) SinksOf(plan *analyse.Plan) *sink.Env { return e.chainsOf(plan).sinks }

func (l *Line) buildBehindInput(layout source.Layout) (err error) {
	plan := l.plan
	output := tree.At(tree.Get(plan.Root, "output"), "output")
	if output.Node == nil {
		output = tree.At(tree.Object(plan.OutputPlugin(), tree.Object()), "output")
	}
	l.before = listsOf(tree.Component{Node: tree.Get(plan.Root, "pipeline"), Path: "pipeline"})
	// The output's processors join the pipeline's, unless they are to see other threads, or number other parts.
	if last := listsOf(output); last != nil && plan.Threads == 1 && !plan.List(last[0].node).Splits {
		l.before = append(l.before, last...)
		l.rest, err = l.Tree.Bare(output, sink.Place{})
	} else {
		l.rest, err = l.Tree.Output(output, sink.Place{})
	}
	buffer, inputHolds := plan.All.Buffer, slices.ContainsFunc(layout.Routes, holds) || slices.ContainsFunc(layout.Routes, isDynamic)
	policy, policyPath := buffer.BatchPolicy()
	handsOver := plan.BufferBytes > 0
	comesBeforePipeline := inputHolds || plan.Windows || policy != nil || (handsOver && plan.Awaited)
	if err != nil || !comesBeforePipeline {
		l.Threads = plan.Threads // The routes run the pipeline.
		return err
	}
	if l.rest, err = l.stage(l.Tree, l.before, false, plan.Threads, l.rest); err != nil {
		return err
	}
	l.before = nil
	if plan.Windows {
		l.rest, err = l.Tree.Window(buffer, l.rest)
	} else if policy != nil {
		l.rest, err = l.Tree.Policy(policy, policyPath, l.rest)
	}
	if handsOver && plan.Awaited {
		l.rest = run.HandOver(l.sinks.Emitter, bufferRoute, l.rest)
	}
	return err
}

func holds(route source.Route) bool {
	return slices.ContainsFunc(route.Via, func(c tree.Component) bool {
		policy, _ := c.BatchPolicy()
		return policy != nil
	})
}

func (l *Line) buildRoutes(layout source.Layout) (err error) {
	plan := l.plan
	l.Routes = run.Routes{Ports: map[string]*run.Route{}, Own: map[string]*run.Route{}}
	top := tree.At(tree.Get(plan.Root, "input"), "input")
	if l.Routes.Other, err = l.route(nil); err != nil {
		return err
	}
	l.Routes.Other.Received = l.sinks.Counter("input_received", top)
	// A dead letter may have come by either, even if nothing does now.
	for name, via := range map[string][]tree.Component{"": {top}, bufferRoute: nil} {
		if l.Routes.Own[name], err = l.route(via); err != nil {
			return err
		}
	}
	for _, from := range layout.Routes {
		route, err := l.routeFrom(from)
		if err != nil {
			return err
		}
		if leaf := from.Via[0]; from.IsPort {
			route.Received, route.OmitsBlank = l.sinks.Counter("input_received", leaf), analyse.OmitsEmpty(leaf.Fields)
			l.RoutePort(plan.PortName(from.Port, plan.Inputs, proto.PortIn), route)
		} else {
			l.Routes.Own[from.Name] = route
		}
	}
	return nil
}

// RoutePort gives a port its route, unless it has one: the first wins. It must not be called once deliveries have begun.
func (l *Line) RoutePort(port string, route *run.Route) {
	if l.Routes.Ports[port] == nil {
		l.Routes.Ports[port] = route
	}
}

// route returns the way from the first of some inputs, each inside the next.
func (l *Line) route(via []tree.Component) (*run.Route, error) {
	lists, next, err := l.from(via, true)
	if err != nil {
		return nil, err
	}
	chain, err := l.chain(l.Tree, lists, next)
	return &run.Route{Chain: chain}, err
}

// from returns the lists of processors up to the next batch policy of via, or else to the rest of the line, and that.
func (l *Line) from(via []tree.Component, withFirstPolicy bool) (lists []list, next sink.Sink, err error) {
	for i, c := range via {
		if policy, _ := c.BatchPolicy(); policy != nil && (i > 0 || withFirstPolicy) && (c.Kind == "broker" || c.Kind == "batched") {
			next, err = l.policy(via[i:])
			return lists, next, err
		}
		lists = append(lists, listsOf(c)...)
	}
	return append(lists, l.before...), l.rest, nil
}

// policy returns the batch policy of the first of via, which all the inputs inside it share.
func (l *Line) policy(via []tree.Component) (sink.Sink, error) {
	policy, path := via[0].BatchPolicy()
	if built := l.policies[path]; built != nil {
		return built, nil
	}
	lists, next, err := l.from(via, false)
	if err == nil {
		next, err = l.stage(l.Tree, lists, false, 1, next)
	}
	if err == nil {
		l.policies[path], err = l.Tree.Policy(policy, path, next)
	}
	return l.policies[path], err
}
