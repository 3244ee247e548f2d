package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The plugins that a rewritten config names, and that a worker must register.
const (
	// Host is the input that runs the gear's real input and its processors.
	Host = "gearbox_host"
	// Guard is the processor that keeps failed messages from an output.
	Guard = "gearbox_guard"
	// Respond is a sync_response processor that refuses failed messages.
	Respond = "gearbox_respond"
	// Inert is the input, output and processor that stands in for one with side effects in a dry run.
	Inert = "gearbox_inert"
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
	// GuardBatch stands before a batch policy's processors, which might hide a failure in a merged message.
	GuardBatch GuardMode = "batch"
	// GuardMerged stands after them, where a message no longer has one input.
	GuardMerged GuardMode = "merged"
	// GuardUnmatched gets what no case of a switch took, and fails it.
	GuardUnmatched GuardMode = "unmatched"
)

// ServerPrefix returns what is put before the paths of the index-th of Plan.Servers
// when they are registered, to tell them from those of other servers.
func ServerPrefix(index int) string { return "/gearbox-server-" + strconv.Itoa(index) + "-" }

var serverPrefix = regexp.MustCompile(`^/gearbox-server-\d+-`)

// SplitServerPath splits a registered path into its ServerPrefix, if it has one, and the rest.
func SplitServerPath(registered string) (prefix, path string) {
	prefix = serverPrefix.FindString(registered)
	return prefix, registered[len(prefix):]
}

// Stream rewrites the config into the one that the engine runs. Call it once.
// In a dry run, whatever would listen, connect, read or spawn is left out.
func (p *Plan) Stream(dryRun bool) *yaml.Node {
	root := p.root
	EachMapping(root, func(mapping *yaml.Node) { mapping.Value = hideHostPath(mapping.Value) })
	p.takeOverServers()
	for _, c := range p.all.processors {
		if c.kind == "sync_response" && !strings.Contains(c.path, ".catch.") {
			replace(c, Respond)
		}
	}
	p.rewriteOutput()
	if dryRun {
		p.disarm()
	}

	host := object()
	if input := remove(root, "input"); input != nil {
		if processors := remove(input, "processors"); processors != nil {
			set(host, "processors", processors)
			p.InputProcessors = describe(processors)
		}
		if p.File {
			set(host, "file", Get(input, "file"))
		} else if p.EngineInput {
			set(host, "input", input)
		}
	}
	// The worker runs the pipeline, to keep order and to save the engine's
	// hand-offs. Only behind a buffer does the engine have to.
	if pipeline := Get(root, "pipeline"); p.Buffer != "" && pipeline != nil {
		set(pipeline, "threads", literal("1"))
	} else if processors := Get(remove(root, "pipeline"), "processors"); processors != nil {
		set(host, "pipeline", object("processors", processors))
		p.PipelineProcessors = describe(processors)
	}
	set(root, "input", object(Host, host))
	return root
}

func replace(c component, kind string) {
	remove(c.node, "type")
	remove(c.node, c.kind)
	set(c.node, kind, object())
}

func (p *Plan) takeOverServers() {
	index := 0
	for _, c := range p.all.inputs {
		if c.kind != "http_server" || Text(c.fields, "address") == "" {
			continue
		}
		for key, fallback := range map[string]string{"path": "/post", "ws_path": "/post/ws"} {
			if path := pathField(c.fields, key, fallback); path != "" {
				set(c.editFields(), key, scalar(ServerPrefix(index)+path))
			}
		}
		for _, key := range []string{"address", "cert_file", "key_file", "cors"} {
			remove(c.fields, key)
		}
		index++
	}
}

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
	p.guard(componentAt(Get(p.root, "output"), "output"), false, exempt)
	for _, resource := range find(p.root, "", "output_resources.*") {
		for _, inner := range flatten([]component{resource}, outputChildren) {
			if inner.kind == "resource" {
				exempt[inner.fields.Value] = false
			}
		}
	}
	for _, resource := range find(p.root, "", "output_resources.*") {
		p.guard(resource, exempt[Text(resource.node, "label")], map[string]bool{})
	}
}

// guard puts a guard before each leaf of an output.
func (p *Plan) guard(c component, exempt bool, resources map[string]bool) {
	if policy, path := c.batchPolicy(); len(items(policy, "processors")) > 0 && !exempt {
		appendProcessor(c.node, guardNode(GuardBatch, c.path))
		appendProcessor(policy, guardNode(GuardMerged, path))
	}
	children, isWrapper := c.children(outputChildren)
	for i, next := range children {
		wanted := exempt
		switch c.kind {
		case "switch":
			wanted = wanted || asksForFailures(Text(c.fields, "cases", strconv.Itoa(i), "check"))
		case "fallback":
			wanted = wanted || hasKind(children[:i], "reject_errored")
		}
		p.guard(next, wanted, resources)
	}
	switch {
	case c.kind == "switch":
		p.catchUnmatched(c)
	case c.kind == "resource" && c.fields != nil:
		if before, seen := resources[c.fields.Value]; !seen || before {
			resources[c.fields.Value] = exempt
		}
	case c.kind == "reject":
		appendProcessor(c.node, guardNode(GuardReject, c.path))
	case isWrapper && c.kind != "dynamic":
	case exempt || (c.kind == p.OutputPlugin() && Text(c.fields, "name") == "error"):
		appendProcessor(c.node, guardNode(GuardExempt, c.path))
	default:
		appendProcessor(c.node, guardNode(GuardLeaf, c.path))
	}
}

// catchUnmatched keeps a switch from dropping what matches no case.
func (p *Plan) catchUnmatched(c component) {
	cases := Get(c.fields, "cases")
	if cases == nil {
		return
	}
	continues := slices.ContainsFunc(cases.Content, func(entry *yaml.Node) bool { return flag(entry, "continue") })
	if continues {
		// A last case would also get what matched and continued.
		set(c.editFields(), "strict_mode", literal("true"))
		return
	}
	last := object("drop", object(), "processors", list(guardNode(GuardUnmatched, c.path+".switch")))
	cases.Content = append(cases.Content, object("output", last))
}

func guardNode(mode GuardMode, path string) *yaml.Node {
	return object(Guard, object("mode", string(mode), "path", path))
}

func appendProcessor(node, processor *yaml.Node) {
	set(node, "processors", list(append(items(node, "processors"), processor)...))
}

// harmless are the leaves whose constructors and first moments touch nothing outside the process.
var harmless = []string{
	"generate", "resource", "inproc", "http_server", "stdout", "drop", "reject", "sync_response", "cache",
}

func (p *Plan) disarm() {
	for _, c := range p.all.inputs {
		_, isWrapper := c.children(inputChildren)
		if !isWrapper && !slices.Contains(harmless, c.kind) && !(p.File && c.path == "input") {
			replace(c, Inert)
		}
	}
	for _, c := range p.all.outputs {
		_, isWrapper := c.children(outputChildren)
		writesOnlyOnDemand := c.kind == "file" || c.kind == "http_client"
		if !isWrapper && !writesOnlyOnDemand && (!slices.Contains(harmless, c.kind) || c.kind == "http_server") {
			replace(c, Inert)
		}
	}
	for _, c := range p.all.processors {
		if c.kind == "subprocess" {
			replace(c, Inert)
		}
	}
}
