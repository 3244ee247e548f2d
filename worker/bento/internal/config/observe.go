package config

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Observer is the metrics exporter and the tracer that a worker must register.
const Observer = "gearbox_observer"

// Scaffolding is the label of the components that the rewritten stream has and the user's config has not.
const Scaffolding = "gearbox_scaffolding"

// observed is what a plan knows for metrics and readiness. Observe sets it.
type observed struct {
	// FirstInputs is the fewest inputs that connect when the engine's input starts.
	FirstInputs int
	// wrapped maps the paths of components that Stream has wrapped to the user's, outer ones first.
	wrapped [][2]string
}

// Observe has the result of Stream report to the Observer.
func (p *Plan) Observe(traced bool) {
	tree.Set(p.root, "metrics", tree.Object(Observer, tree.Object()))
	if traced {
		tree.Set(p.root, "tracer", tree.Object(Observer, tree.Object()))
	}
	p.FirstInputs = firstInputs(tree.At(tree.Get(p.root, "input", Host, "input"), ""))
	labelScaffolding(p.root)
	for _, c := range slices.Concat(p.all.inputs, p.all.outputs, p.all.processors) {
		p.unwrap(c)
	}
	if retry := tree.Get(p.root, "output", "retry"); retry != nil && retry.Line == 0 {
		p.wrapped = slices.Insert(p.wrapped, 0, [2]string{"output.retry.output", "output"})
	}
}

// wrappedAt says where each wrapper that Stream puts round a component has it.
var wrappedAt = map[string]string{"sequence": "inputs.0", "broker": "outputs.0", "fallback": "0", "processors": "1", "switch": "0.processors.0"}

// unwrap has the metrics and logs of a component go by its own path and label, whatever stands round it.
func (p *Plan) unwrap(c tree.Component) {
	for now := tree.At(c.Node, ""); wrappedAt[now.Kind] != "" && now.Fields != nil && now.Fields.Line == 0 && now.Fields != c.Fields; {
		// The engine gives all the inputs of a sequence one path.
		within := strings.TrimSuffix(now.Kind+"."+wrappedAt[now.Kind], ".inputs.0")
		p.wrapped = append(p.wrapped, [2]string{c.Path + "." + within, c.Path})
		inner := tree.Find(now.Fields, "", wrappedAt[now.Kind])[0]
		if label := tree.Text(now.Node, "label"); now.Kind == "processors" || now.Kind == "switch" {
			tree.Set(now.Node, "label", tree.Scalar(Scaffolding)) // Both would count each message.
		} else if label != "" {
			tree.Set(inner.Node, "label", tree.Scalar(label))
		}
		now = inner
	}
}

// labelScaffolding knows our components by their keys, which no line of text gave.
func labelScaffolding(node *yaml.Node) {
	for i, element := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		if isKey && element.Line == 0 && node.Content[i+1].Kind == yaml.MappingNode &&
			slices.Contains([]string{Host, Guard, Merge, Policy, Across, Steps, Ended, "drop"}, element.Value) {
			tree.Set(node, "label", tree.Scalar(Scaffolding))
		}
		labelScaffolding(element)
	}
}

func firstInputs(c tree.Component) (count int) {
	children, isWrapper := c.Children(tree.Inputs)
	switch {
	case slices.Contains([]string{"", "http_server", "inproc", "resource", "dynamic"}, c.Kind):
		return 0
	case !isWrapper:
		return 1
	case c.Kind == "sequence":
		children = children[:min(1, len(children))]
	}
	for _, next := range children {
		count += firstInputs(next)
	}
	return count
}

// WrittenPath is UserPath, without the wrappers that Stream has put round components.
func (p *Plan) WrittenPath(path string) string {
	path = UserPath(path)
	for _, pair := range p.wrapped {
		if rest, ok := strings.CutPrefix(path+".", pair[0]+"."); ok {
			path = strings.TrimSuffix(pair[1]+"."+rest, ".")
		}
	}
	return path
}

// Place is where a component stands in the user's config.
type Place struct{ Path, Label string }

// PlaceOf returns the place of the input or the output.
func (p *Plan) PlaceOf(section string) Place {
	return placeAmong(slices.Concat(p.all.inputs, p.all.outputs), section)
}

// ProcessorPlaces returns the places of InputProcessors and then PipelineProcessors.
func (p *Plan) ProcessorPlaces() (places []Place) {
	for i := range p.InputProcessors {
		places = append(places, placeAmong(p.all.processors, "input.processors."+strconv.Itoa(i)))
	}
	for i := range p.PipelineProcessors {
		places = append(places, placeAmong(p.all.processors, "pipeline.processors."+strconv.Itoa(i)))
	}
	return places
}

func placeAmong(components []tree.Component, path string) Place {
	if i := slices.IndexFunc(components, func(c tree.Component) bool { return c.Path == path }); i >= 0 {
		return Place{Path: path, Label: tree.Text(components[i].Node, "label")}
	}
	return Place{Path: path}
}
