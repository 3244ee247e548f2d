package config

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// GuardMode says what a guard stands in front of.
type GuardMode string

// The guard modes.
const (
	// GuardLeaf stands before an ordinary output.
	GuardLeaf GuardMode = "leaf"
	// GuardExempt stands before an output that asked for failed messages, and lets them through.
	GuardExempt GuardMode = "exempt"
	// GuardReject stands before a reject output, whose refusal is final.
	GuardReject GuardMode = "reject"
	// GuardRejectErrored stands before a reject_errored output, whose refusal of a failed message is final.
	GuardRejectErrored GuardMode = "reject_errored"
	// GuardEarly stands before what would fail good messages along with a failed one, or retry it for ever.
	GuardEarly GuardMode = "early"
	// GuardUnmatched gets what no case of a switch took, and fails it.
	GuardUnmatched GuardMode = "unmatched"
)

func (p *Plan) rewriteOutput() {
	if p.DirectPort != "" || p.DirectFile != "" {
		set(p.root, "output", object("drop", object()))
		return
	}
	if Get(p.root, "output") == nil {
		set(p.root, "output", object(p.OutputPlugin(), object()))
	}
	// What holds at one reference to a resource has to hold for the resource, and it is exempt only if all are.
	places := map[string]place{}
	p.guard(componentAt(Get(p.root, "output"), "output"), p.around, places)
	resources := find(p.root, "", "output_resources.*")
	anywhere := place{caught: true, fallsBack: true, known: p.all.known}
	for _, inner := range flatten(resources, outputChildren) {
		if inner.kind == "resource" {
			places[inner.fields.Value] = anywhere
		}
	}
	p.exemptResources = map[string]bool{}
	for _, resource := range resources {
		label := Text(resource.node, "label")
		at := places[label]
		at.caught = at.caught || hasKind(p.all.outputs, "dynamic") // A member that is posted later may refer to it.
		p.exemptResources[label] = at.exempt
		p.guard(resource, at, map[string]place{})
	}
}

// place is what the config around an output, or around a dynamic component's member, means for it.
type place struct {
	// exempt: the outputs around it asked for failed messages.
	exempt bool
	// caught: one of them may deal with a refusal. fallsBack: by trying another output.
	caught, fallsBack bool
	known             knowledge
}

// guard puts a guard before each leaf of an output.
func (p *Plan) guard(c component, at place, resources map[string]place) {
	exempt := at.exempt || (c.kind == p.OutputPlugin() && Text(c.fields, "name") == "error")
	if exempt {
		p.all.exemptOutputs = append(p.all.exemptOutputs, c.path)
	}
	children, isWrapper := c.children(outputChildren)
	policy, policyPath := c.batchPolicy()
	hasSteps := len(items(policy, "processors")) > 0
	if hasSteps && !exempt {
		p.addGuard(c.node, GuardEarly, c.path)
	}
	for i, next := range children {
		within := at
		switch c.kind {
		case "switch":
			within.exempt = exempt || asksForFailures(Text(c.fields, "cases", strconv.Itoa(i), "check"))
		case "fallback":
			within.exempt = exempt || hasKind(children[:i], "reject_errored")
			within.fallsBack = at.fallsBack || i+1 < len(children)
			within.caught = at.caught || within.fallsBack
		case "drop_on":
			within.caught = true
		}
		p.guard(next, within, resources)
	}
	// The last guard stands after the last of the user's processors.
	last := c.node
	if hasSteps {
		last = policy
	}
	switch {
	case c.kind == "switch":
		p.catchUnmatched(c, at)
	case c.kind == "resource" && c.fields != nil:
		if before, seen := resources[c.fields.Value]; seen {
			at.exempt, at.caught, at.fallsBack = exempt && before.exempt, at.caught || before.caught, at.fallsBack || before.fallsBack
		}
		resources[c.fields.Value] = at
	case c.kind == "reject_errored" && !at.caught:
		p.addGuard(c.node, GuardEarly, c.path)
		p.addGuard(c.node, GuardRejectErrored, c.path)
	case c.kind == "reject_errored" && !at.fallsBack:
		p.addGuard(c.node, GuardRejectErrored, c.path)
	case c.kind == "reject":
		if !at.fallsBack {
			p.addGuard(c.node, GuardReject, c.path)
		}
	case c.kind == "dynamic":
		p.divertDynamic(c, at)
	case isWrapper:
		if hasSteps && !exempt {
			p.addGuard(policy, GuardEarly, policyPath)
		}
	case exempt:
		p.addGuard(last, GuardExempt, c.path, p.interpolated(c, at)...)
	default:
		p.addGuard(last, GuardLeaf, c.path, p.interpolated(c, at)...)
	}
}

// interpolated returns the fields of an output that can make a message unwritable for good.
func (p *Plan) interpolated(c component, at place) (texts []*yaml.Node) {
	if at.fallsBack || c.fields == nil {
		return nil
	}
	fields := Clone(c.fields)
	remove(fields, "batching")
	eachScalar(fields, func(text *yaml.Node) {
		if strings.Contains(text.Value, "${!") && !p.all.known.readsOthers(text.Value) {
			texts = append(texts, scalar(text.Value))
		}
	})
	return texts
}

// catchUnmatched keeps a switch from dropping what matches no case.
func (p *Plan) catchUnmatched(c component, at place) {
	cases := Get(c.fields, "cases")
	if cases == nil || (flag(c.fields, "strict_mode") && at.caught) {
		return // With strict_mode it refuses the message, for the output around it to deal with.
	}
	last := object("drop", object(), "processors", list(guardNode(GuardUnmatched, c.path+".switch")))
	// A last case also gets what matched and continued, so it asks those cases' questions again.
	var continued []*yaml.Node
	for _, entry := range cases.Content {
		if flag(entry, "continue") {
			continued = append(continued, object("check", Text(entry, "check"), "output", object("drop", object())))
		}
	}
	if continued != nil {
		last = object("switch", object("cases", list(append(continued, object("output", last))...)))
	}
	cases.Content = append(cases.Content, object("output", last))
}

// addGuard does nothing in a dry run: no message flows there, and the engine
// never stops an output with processors if it fails to build the next.
func (p *Plan) addGuard(node *yaml.Node, mode GuardMode, path string, interpolated ...*yaml.Node) {
	if !p.dry {
		appendProcessor(node, guardNode(mode, path, interpolated...))
	}
}

func guardNode(mode GuardMode, path string, interpolated ...*yaml.Node) *yaml.Node {
	return object(Guard, object("mode", string(mode), "path", path, "interpolated", list(interpolated...)))
}

func appendProcessor(node, processor *yaml.Node) {
	set(node, "processors", list(append(items(node, "processors"), processor)...))
}
