package config

import (
	"strconv"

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
	// A resource is exempt only if everything that refers to it is.
	exempt := map[string]bool{}
	p.exemptResources = exempt
	p.guard(componentAt(Get(p.root, "output"), "output"), p.around, exempt)
	for _, resource := range find(p.root, "", "output_resources.*") {
		for _, inner := range flatten([]component{resource}, outputChildren) {
			if inner.kind == "resource" {
				exempt[inner.fields.Value] = false
			}
		}
	}
	for _, resource := range find(p.root, "", "output_resources.*") {
		p.guard(resource, place{exempt: exempt[Text(resource.node, "label")], caught: true}, map[string]bool{})
	}
}

// place is what the outputs around an output mean for it.
type place struct {
	// exempt: they asked for failed messages. caught: one of them may deal with a refusal.
	exempt, caught bool
}

// guard puts a guard before each leaf of an output.
func (p *Plan) guard(c component, at place, resources map[string]bool) {
	exempt := at.exempt
	children, isWrapper := c.children(outputChildren)
	if policy, path := c.batchPolicy(); len(items(policy, "processors")) > 0 && !exempt {
		p.addGuard(c.node, GuardEarly, c.path)
		p.addGuard(policy, GuardEarly, path)
	}
	for i, next := range children {
		within := at
		switch c.kind {
		case "switch":
			within.exempt = exempt || asksForFailures(Text(c.fields, "cases", strconv.Itoa(i), "check"))
		case "fallback":
			within.exempt = exempt || hasKind(children[:i], "reject_errored")
			within.caught = at.caught || i+1 < len(children)
		case "drop_on":
			within.caught = true
		}
		p.guard(next, within, resources)
	}
	switch {
	case c.kind == "switch":
		p.catchUnmatched(c)
	case c.kind == "resource" && c.fields != nil:
		if before, seen := resources[c.fields.Value]; !seen || before {
			resources[c.fields.Value] = exempt
		}
	case c.kind == "reject_errored" && !at.caught:
		p.addGuard(c.node, GuardEarly, c.path)
	case c.kind == "reject":
		p.addGuard(c.node, GuardReject, c.path)
	case c.kind == "dynamic":
		p.divertDynamic(c, at)
	case isWrapper:
	case exempt || (c.kind == p.OutputPlugin() && Text(c.fields, "name") == "error"):
		p.addGuard(c.node, GuardExempt, c.path)
	default:
		p.addGuard(c.node, GuardLeaf, c.path)
	}
}

// catchUnmatched keeps a switch from dropping what matches no case.
func (p *Plan) catchUnmatched(c component) {
	cases := Get(c.fields, "cases")
	if cases == nil || flag(c.fields, "strict_mode") {
		return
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
func (p *Plan) addGuard(node *yaml.Node, mode GuardMode, path string) {
	if !p.dry {
		appendProcessor(node, guardNode(mode, path))
	}
}

func guardNode(mode GuardMode, path string) *yaml.Node {
	return object(Guard, object("mode", string(mode), "path", path))
}

func appendProcessor(node, processor *yaml.Node) {
	set(node, "processors", list(append(items(node, "processors"), processor)...))
}
