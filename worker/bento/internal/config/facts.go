package config

import (
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/proto"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// This file has what a worker may ask of a plan once Stream has run.

// learn gathers what the rewriting has to know of the processors, before it changes them.
func (p *Plan) learn() {
	all := &p.all
	if all.known = p.around.known; all.known.resources == nil {
		all.known = knowledge{resources: map[string]tree.Component{}}
		for _, c := range tree.Find(p.root, "", "processor_resources.*") {
			all.known.resources[tree.Text(c.Node, "label")] = c
		}
	}
	p.around.known = all.known
	for _, d := range p.Dynamics {
		d.around.known = all.known
	}
	beforeOutput := slices.DeleteFunc(slices.Clone(all.processors), func(c tree.Component) bool {
		return strings.HasPrefix(c.Path, "output") || strings.HasPrefix(c.Path, "processor_resources")
	})
	all.splitsEarly, all.reordersEarly = all.known.maySplit(beforeOutput), all.known.mayReorder(beforeOutput)
	all.reorders = all.known.mayReorder(all.processors) || len(p.Dynamics) > 0
	p.Merges = all.known.any(all.processors, nil, all.known.mergesItself)
}

// SplitsBeforeOutput reports whether a message may come to the output as several.
func (p *Plan) SplitsBeforeOutput() bool { return p.all.splitsEarly }

// KeepsPartOrder reports whether a payload's parts have the same places each time, at the end
// of the list of processors at path. The path of the input's and the pipeline's together is "".
func (p *Plan) KeepsPartOrder(path string) bool {
	if strings.HasPrefix(path, "output") {
		return !p.all.reorders
	}
	return !p.all.reordersEarly
}

// TimestampMapping returns that of the gear's window, if it has one that reads only the message itself.
func (p *Plan) TimestampMapping() string {
	if mapping := tree.Text(p.all.buffer.Fields, "timestamp_mapping"); p.Buffer == "system_window" && !p.all.known.readsOthers(mapping) {
		return mapping
	}
	return ""
}

// HasOneWayOut reports whether no message can be given to two outputs.
func (p *Plan) HasOneWayOut() bool {
	return !tree.HasKind(p.all.outputs, "broker", "dynamic", "switch")
}

// RefusesInPart reports whether the output may refuse some messages of a batch, and can be trusted
// to have written the rest. A broker cannot: it passes on the refusal of one of its outputs only.
func (p *Plan) RefusesInPart() bool {
	return !tree.HasKind(p.all.outputs, "broker", "dynamic") &&
		slices.ContainsFunc(p.all.outputs, func(c tree.Component) bool { return p.IsOwnOutput(c.Path) })
}

// OutputTakesFailures reports whether the output may yet deal with a message that comes to it failed.
func (p *Plan) OutputTakesFailures() bool {
	return p.Buffer != "" || p.DirectPort == proto.PortError || len(p.all.exemptOutputs) > 0 || tree.HasKind(p.all.outputs, "dynamic") ||
		slices.ContainsFunc(p.all.processors, func(c tree.Component) bool { return strings.HasPrefix(c.Path, "output") })
}
