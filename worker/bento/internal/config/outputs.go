package config

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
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
		tree.Set(p.root, "output", tree.Object("drop", tree.Object()))
		return
	}
	if tree.Get(p.root, "output") == nil {
		tree.Set(p.root, "output", tree.Object(p.OutputPlugin(), tree.Object()))
	}
	// What holds at one reference to a resource has to hold for the resource, and it is exempt only if all are.
	places := map[string]place{}
	p.guard(tree.At(tree.Get(p.root, "output"), "output"), p.around, places)
	resources := tree.Find(p.root, "", "output_resources.*")
	anywhere := place{caught: true, fallsBack: true, known: p.all.known}
	for _, inner := range tree.Flatten(resources, tree.Outputs) {
		if inner.Kind == "resource" {
			places[inner.Fields.Value] = anywhere
		}
	}
	p.exemptResources = map[string]bool{}
	for _, resource := range resources {
		label := tree.Text(resource.Node, "label")
		at := places[label]
		at.caught = at.caught || tree.HasKind(p.all.outputs, "dynamic") // A member that is posted later may refer to it.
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
func (p *Plan) guard(c tree.Component, at place, resources map[string]place) {
	exempt := at.exempt || (c.Kind == p.OutputPlugin() && tree.Text(c.Fields, "name") == "error")
	if exempt {
		p.all.exemptOutputs = append(p.all.exemptOutputs, c.Path)
	}
	children, isWrapper := c.Children(tree.Outputs)
	policy, policyPath := c.BatchPolicy()
	hasSteps := len(tree.Items(policy, "processors")) > 0
	if hasSteps && !exempt {
		p.addGuard(c.Node, GuardEarly, c.Path)
	}
	for i, next := range children {
		within := at
		switch c.Kind {
		case "switch":
			within.exempt = exempt || asksForFailures(tree.Text(c.Fields, "cases", strconv.Itoa(i), "check"))
		case "fallback":
			within.exempt = exempt || tree.HasKind(children[:i], "reject_errored")
			within.fallsBack = at.fallsBack || i+1 < len(children)
			within.caught = at.caught || within.fallsBack
		case "drop_on":
			within.caught = true
		}
		p.guard(next, within, resources)
	}
	// The last guard stands after the last of the user's processors.
	last := c.Node
	if hasSteps {
		last = policy
	}
	switch {
	case c.Kind == "switch":
		p.catchUnmatched(c, at)
	case c.Kind == "resource" && c.Fields != nil:
		if before, seen := resources[c.Fields.Value]; seen {
			at.exempt, at.caught, at.fallsBack = exempt && before.exempt, at.caught || before.caught, at.fallsBack || before.fallsBack
		}
		resources[c.Fields.Value] = at
	case c.Kind == "reject_errored" && !at.caught:
		p.addGuard(c.Node, GuardEarly, c.Path)
		p.addGuard(c.Node, GuardRejectErrored, c.Path)
	case c.Kind == "reject_errored" && !at.fallsBack:
		p.addGuard(c.Node, GuardRejectErrored, c.Path)
	case c.Kind == "reject":
		if !at.fallsBack {
			p.addGuard(c.Node, GuardReject, c.Path)
		}
	case c.Kind == "dynamic":
		p.divertDynamic(c, at)
	case isWrapper:
		if hasSteps && !exempt {
			p.addGuard(policy, GuardEarly, policyPath)
		}
	case exempt:
		p.addGuard(last, GuardExempt, c.Path, p.interpolated(c, at)...)
	default:
		p.addGuard(last, GuardLeaf, c.Path, p.interpolated(c, at)...)
	}
}

// interpolated returns the fields of an output that can make a message unwritable for good.
func (p *Plan) interpolated(c tree.Component, at place) (texts []*yaml.Node) {
	if at.fallsBack || c.Fields == nil {
		return nil
	}
	fields := tree.Clone(c.Fields)
	tree.Remove(fields, "batching")
	tree.EachScalar(fields, func(text *yaml.Node) {
		if strings.Contains(text.Value, "${!") && !p.all.known.readsOthers(text.Value) {
			texts = append(texts, tree.Scalar(text.Value))
		}
	})
	return texts
}

// catchUnmatched keeps a switch from dropping what matches no case.
func (p *Plan) catchUnmatched(c tree.Component, at place) {
	cases := tree.Get(c.Fields, "cases")
	if cases == nil || (tree.Bool(c.Fields, "strict_mode") && at.caught) {
		return // With strict_mode it refuses the message, for the output around it to deal with.
	}
	last := tree.Object("drop", tree.Object(), "processors", tree.List(guardNode(GuardUnmatched, c.Path+".switch")))
	// A last case also gets what matched and continued, so it asks those cases' questions again.
	var continued []*yaml.Node
	for _, entry := range cases.Content {
		if tree.Bool(entry, "continue") {
			continued = append(continued, tree.Object("check", tree.Text(entry, "check"), "output", tree.Object("drop", tree.Object())))
		}
	}
	if continued != nil {
		last = tree.Object("switch", tree.Object("cases", tree.List(append(continued, tree.Object("output", last))...)))
	}
	cases.Content = append(cases.Content, tree.Object("output", last))
}

// addGuard does nothing in a dry run: no message flows there, and the engine
// never stops an output with processors if it fails to build the next.
func (p *Plan) addGuard(node *yaml.Node, mode GuardMode, path string, interpolated ...*yaml.Node) {
	if !p.dry {
		appendProcessor(node, guardNode(mode, path, interpolated...))
	}
}

func guardNode(mode GuardMode, path string, interpolated ...*yaml.Node) *yaml.Node {
	return tree.Object(Guard, tree.Object("mode", string(mode), "path", path, "interpolated", tree.List(interpolated...)))
}

func appendProcessor(node, processor *yaml.Node) {
	tree.Set(node, "processors", tree.List(append(tree.Items(node, "processors"), processor)...))
}
