package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// The plugins that a rewritten config names, and that a worker must register.
const (
	// Host is the input that runs the gear's real input and its processors.
	Host = "gearbox_host"
	// Guard is the processor that keeps failed messages from an output.
	Guard = "gearbox_guard"
	// Respond is a sync_response processor that refuses failed messages.
	Respond = "gearbox_respond"
	// Merge is the processor before an archive in an engine binary, which passes on a failure that goes into it.
	Merge = "gearbox_merge"
	// Policy is the processor, and its field, that holds the processors of a batch policy.
	Policy = "gearbox_policy"
	// Ended is the input that is read when one that shares a broker with a port has ended.
	Ended = "gearbox_ended"
	// Inert is the input, output and processor that stands in for one with side effects in a dry run.
	Inert = "gearbox_inert"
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

// Run is the occasion that a stream is made for.
type Run struct {
	// Dry leaves out whatever would listen, connect, read or spawn.
	Dry bool
	// SourceEnded: an earlier worker has read all of the gear's own input.
	SourceEnded bool
	// PassesFailures: failed messages leave as others do.
	PassesFailures bool
}

// Stream rewrites the config into the one that the engine runs. Call it once.
func (p *Plan) Stream(run Run) *yaml.Node {
	root := p.root
	p.dry = run.Dry
	p.learn()
	hideHostPath(root)
	editCalls(root, "error_source_path()", wrapperPath.String(), "")
	p.takeOverServers()
	for _, c := range p.all.processors {
		if c.Kind == "sync_response" && !strings.Contains(c.Path, ".catch.") {
			replace(c, Respond)
		} else if c.Kind == "cached" {
			p.cacheNoFailures(c)
		}
	}
	for _, c := range p.all.inputs {
		p.guardJoin(c)
	}
	merging := p.mergingOutputs()
	if !run.Dry {
		p.wrapSplittingLists()
	}
	p.rewriteOutput()
	if run.Dry {
		p.disarm()
	} else {
		p.wrapMerges(run)
		p.movePolicyProcessors()
		refuseWhole(merging)
		if p.Buffer == "memory" {
			// The buffer would drop a refused message once its input has ended, and
			// before that take it through the pipeline again, where dedupe has seen it.
			tree.Set(root, "output", tree.Object("retry", tree.Object("output", tree.Get(root, "output"))))
		}
		if p.EngineInput && len(p.EnginePorts) > 0 {
			p.markEnds(tree.At(tree.Get(root, "input"), "input"), 1, run.SourceEnded)
		}
	}

	host := tree.Object()
	if input := tree.Remove(root, "input"); input != nil {
		if processors := tree.Remove(input, "processors"); processors != nil {
			tree.Set(host, "processors", processors)
			p.InputProcessors = describe(processors)
		}
		if p.File {
			tree.Set(host, "file", tree.Get(input, "file"))
		} else if p.EngineInput {
			tree.Set(host, "input", input)
		}
	}
	// The worker runs the pipeline, to keep order and to save the engine's
	// hand-offs. Only behind a buffer does the engine have to.
	if pipeline := tree.Get(root, "pipeline"); p.Buffer != "" && pipeline != nil {
		tree.Set(pipeline, "threads", tree.Literal("1"))
	} else if processors := tree.Get(tree.Remove(root, "pipeline"), "processors"); processors != nil {
		tree.Set(host, "pipeline", tree.Object("processors", processors))
		p.PipelineProcessors = describe(processors)
	}
	tree.Set(root, "input", tree.Object(Host, host))
	return root
}

func replace(c tree.Component, kind string) {
	tree.Remove(c.Node, "type")
	tree.Remove(c.Node, c.Kind)
	tree.Set(c.Node, kind, tree.Object())
}

// wrap puts another component in the place of one. The label stays, as a resource is known by it.
func wrap(node *yaml.Node, around func(original *yaml.Node) *yaml.Node) {
	label := tree.Remove(node, "label")
	original := *node
	if *node = *around(&original); label != nil {
		tree.Set(node, "label", label)
	}
}

// movePolicyProcessors runs a batch policy's processors just after it. Where
// they leave nothing of a batch, the policy itself would never acknowledge it.
func (p *Plan) movePolicyProcessors() {
	take := func(c tree.Component) (policy, processor *yaml.Node) {
		if policy, _ = c.BatchPolicy(); len(tree.Items(policy, "processors")) == 0 {
			return nil, nil
		}
		return policy, tree.Object(Policy, tree.Object(Policy, tree.Remove(policy, "processors")))
	}
	for _, c := range p.all.outputs {
		if policy, processor := take(c); policy != nil {
			tree.Remove(c.Fields, "batching")
			replace(c, "broker")
			tree.Set(c.Node, "broker", batcher(policy, tree.Object(c.Kind, c.Fields, "processors", tree.List(processor))))
		}
	}
	for _, c := range p.all.inputs {
		if policy, processor := take(c); policy != nil {
			tree.Set(c.Node, "processors", tree.List(append([]*yaml.Node{processor}, tree.Items(c.Node, "processors")...)...))
		}
	}
}

// batcher returns the fields of a broker that only batches for output. The default pattern would retry a refusal for ever.
func batcher(policy, output *yaml.Node) *yaml.Node {
	return tree.Object("pattern", "round_robin", "batching", policy, "outputs", tree.List(output))
}

// markEnds follows each input that shares c with a port by an Ended. The whole
// cannot end before the ports do, and they wait for the gear's own input to end.
func (p *Plan) markEnds(c tree.Component, copies int, ended bool) {
	switch {
	case p.isPort(c):
	case !p.holdsPort(c):
		p.OwnParts += copies
		wrap(c.Node, func(original *yaml.Node) *yaml.Node {
			if ended {
				return tree.Object(Ended, tree.Object())
			}
			return tree.Object("sequence", tree.Object("inputs", tree.List(original, tree.Object(Ended, tree.Object()))))
		})
	case c.Kind == "dynamic":
		p.OwnParts += copies // It never ends.
	default:
		children, _ := c.Children(tree.Inputs)
		if !strings.HasPrefix(c.Path, "input_resources") { // Resources that name each other would never end this.
			children = append(children, p.resourceOf(c)...)
		}
		for _, next := range children {
			p.markEnds(next, copies*max(1, tree.Int(c.Fields, "copies")), ended)
		}
	}
}

func (p *Plan) takeOverServers() {
	index := p.firstServer
	for _, c := range p.all.inputs {
		if c.Kind != "http_server" || tree.Text(c.Fields, "address") == "" || p.inDynamic(c) {
			continue
		}
		for key, fallback := range map[string]string{"path": "/post", "ws_path": "/post/ws"} {
			if path := pathField(c.Fields, key, fallback); path != "" {
				tree.Set(c.EditFields(), key, tree.Scalar(ServerPrefix(index)+path))
			}
		}
		for _, key := range []string{"address", "cert_file", "key_file", "cors"} {
			tree.Remove(c.Fields, key)
		}
		index++
	}
}

// harmless are the leaves whose constructors and first moments touch nothing outside the process.
var harmless = []string{
	"generate", "resource", "inproc", "http_server", "stdout", "drop", "reject", "sync_response", "cache",
}

func (p *Plan) disarm() {
	for _, c := range p.all.inputs {
		_, isWrapper := c.Children(tree.Inputs)
		// A server that still has an address would answer real callers, and discard what they send.
		listens := c.Kind == "http_server" && tree.Text(c.Fields, "address") != ""
		if listens || (!isWrapper && !slices.Contains(harmless, c.Kind) && (!p.File || c.Path != "input")) {
			replace(c, Inert)
		}
	}
	for _, c := range p.all.outputs {
		_, isWrapper := c.Children(tree.Outputs)
		writesOnlyOnDemand := c.Kind == "file" || c.Kind == "http_client"
		if !isWrapper && !writesOnlyOnDemand && (!slices.Contains(harmless, c.Kind) || c.Kind == "http_server") {
			replace(c, Inert)
		}
	}
	for _, c := range p.all.processors {
		if c.Kind == "subprocess" {
			replace(c, Inert)
		}
	}
	for _, c := range p.all.inputs {
		// The engine reads a generate as soon as it is built, and would run the processors around it.
		if c.Kind != "generate" || c.Path == "input" {
			continue
		}
		if processors := tree.Items(c.Node, "processors"); len(processors) > 0 {
			wrap(processors[0], after(Inert))
		} else {
			appendProcessor(c.Node, tree.Object(Inert, tree.Object()))
		}
	}
}
