package config

import (
	"crypto/rand"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A gear with an engine binary keeps its skeleton in the worker: ports, guards,
// wrappers, batch policies and buffers, which have to know whose message is
// whose. Processors, caches and connectors go to the binary.

const (
	// Remote is the input, output and processor that stands for a Part. Its value is the part's index.
	Remote = "gearbox_remote"
	// Ask is the Bloblang function that has a Part answer a check.
	Ask = "gearbox_ask"
)

// Part is a piece of the stream that the binary runs.
type Part struct {
	// Path is the place in the stream of the component, or of the list of processors.
	Path string
	// Node is the input, the output, or the list.
	Node *yaml.Node
	// Processors describes the list, and is nil for an input or output.
	Processors []Processor
	// Merges: the list can turn several messages into one.
	Merges bool
	// InFlight is how many writes an output takes at once.
	InFlight int
}

// Delegation is all that the binary runs.
type Delegation struct {
	Parts []Part
	// Resources is a mapping of the sections of resources.
	Resources *yaml.Node
	// InputParts and PipelineParts index the parts that are all of those processors. Mixed: the worker runs some too.
	InputParts, PipelineParts []int
	Mixed                     bool
	// Gauges names the metrics that a metric processor sets.
	Gauges []string

	plan *Plan
}

// Delegate takes the binary's share out of what Stream returned. A check
// that the worker's own Bloblang does not parse goes with it.
func (p *Plan) Delegate(parses func(mapping string) bool) *Delegation {
	d := &Delegation{plan: p, Resources: tree.Object()}
	for _, c := range p.all.processors {
		if c.Kind == "metric" && tree.Text(c.Fields, "type") == "gauge" {
			d.Gauges = append(d.Gauges, tree.Text(c.Fields, "name"))
		}
	}
	d.takeResources()
	host, hostPath := tree.Get(p.root, "input", Host), "input."+Host
	d.InputParts = d.takeProcessors(tree.Get(host, "processors"), hostPath+".processors", false)
	d.PipelineParts = d.takeProcessors(tree.Get(host, "pipeline", "processors"), hostPath+".pipeline.processors", false)
	mixed := d.Mixed
	p.InputProcessors, p.PipelineProcessors = describe(tree.Get(host, "processors")), describe(tree.Get(host, "pipeline", "processors"))
	d.takeProcessors(tree.Get(p.root, "pipeline", "processors"), "pipeline.processors", false)
	d.takePolicy(p.all.buffer)

	for _, c := range tree.Flatten(append(tree.Find(host, hostPath, "input"), tree.Find(p.root, "", "input_resources.*")...), tree.Inputs) {
		if d.takeAround(c); !p.keepsInput(c) {
			d.takeLeaf(c, 0)
		}
	}
	for _, c := range tree.Flatten(append(tree.Find(p.root, "", "output"), tree.Find(p.root, "", "output_resources.*")...), tree.Outputs) {
		if d.takeAround(c); !p.keepsOutput(c) && !writesItself(c, parses) {
			d.takeOutput(c)
		}
	}
	d.takeChecks(p.root, parses)
	d.Mixed = mixed
	return d
}

func (p *Plan) keepsInput(c tree.Component) bool {
	_, isWrapper := c.Children(tree.Inputs)
	return isWrapper || (c.Kind == "file" && p.scansItself(c.Fields)) ||
		slices.Contains([]string{p.InputPlugin(), "stdin", "http_server", "resource", Ended, Inert}, c.Kind)
}

func (p *Plan) keepsOutput(c tree.Component) bool {
	_, isWrapper := c.Children(tree.Outputs)
	// A response finds its caller only in the process that has the request.
	return isWrapper || tree.Bool(c.Fields, "propagate_response") || (c.Kind == "http_server" && servesItself(c.Fields)) ||
		slices.Contains([]string{p.OutputPlugin(), "stdout", "drop", "reject", "sync_response", "resource", Inert}, c.Kind)
}

// BentoServerFields are those of an http_server output that the worker's has not.
var BentoServerFields = []string{"stream_format", "heartbeat", "ws_message_type", "write_wait", "pong_wait", "ping_period"}

// servesItself reports whether the worker runs an http_server output with these fields.
func servesItself(fields *yaml.Node) bool {
	needsBento := slices.ContainsFunc(BentoServerFields, func(field string) bool { return tree.Get(fields, field) != nil }) ||
		tree.Get(fields, "cors", "allowed_headers") != nil || tree.Get(fields, "cors", "allowed_methods") != nil
	return tree.Text(fields, "address") == "" || !needsBento
}

// scansItself reports whether the worker reads the files of an input with these fields.
func (g Gear) scansItself(fields *yaml.Node) bool {
	return !g.Delegates || knowsScanner(tree.At(tree.Get(fields, "scanner"), ""))
}

func knowsScanner(c tree.Component) bool {
	switch c.Kind {
	case "decompress", "skip_bom":
		return knowsScanner(tree.At(tree.Get(c.Fields, "into"), ""))
	case "csv":
		return tree.Get(c.Fields, "expected_headers") == nil && tree.Get(c.Fields, "expected_number_of_fields") == nil
	}
	return slices.Contains([]string{"", "chunker", "json_array", "json_documents", "lines", "re_match", "tar", "to_the_end"}, c.Kind)
}

// keepsProcessor reports whether c is, or holds, a processor that only the worker can run.
func keepsProcessor(c tree.Component) bool {
	return slices.ContainsFunc(tree.Flatten([]tree.Component{c}, tree.Processors), func(inner tree.Component) bool {
		return slices.Contains(workerProcessors, inner.Kind)
	})
}

func (d *Delegation) takeResources() {
	root := d.plan.root
	for _, section := range []string{"cache_resources", "rate_limit_resources", "processor_resources"} {
		if resources := tree.Remove(root, section); resources != nil {
			tree.Set(d.Resources, section, resources)
		}
	}
	spellOutMerges(tree.Get(d.Resources, "processor_resources"))
	// An http_server input stays with the worker, and needs its rate limit there.
	for _, limit := range tree.Items(d.Resources, "rate_limit_resources") {
		if slices.ContainsFunc(d.plan.all.inputs, func(c tree.Component) bool {
			return c.Kind == "http_server" && tree.Text(c.Fields, "rate_limit") == tree.Text(limit, "label")
		}) {
			tree.Set(root, "rate_limit_resources", tree.List(append(tree.Items(root, "rate_limit_resources"), limit)...))
		}
	}
}

func (d *Delegation) takeAround(c tree.Component) {
	d.takeProcessors(tree.Get(c.Node, "processors"), c.Path+".processors", false)
	d.takePolicy(c)
}

func (d *Delegation) takePolicy(c tree.Component) {
	policy, path := c.BatchPolicy()
	d.takeProcessors(tree.Get(policy, "processors"), path+".processors", false)
}

// takeProcessors makes a part of each run of processors between those that the
// worker keeps, or with singly of each one. On both sides all keep their indexes.
func (d *Delegation) takeProcessors(processors *yaml.Node, path string, singly bool) (parts []int) {
	all := tree.Find(processors, path, "*")
	for from := 0; from < len(all); {
		if keepsProcessor(all[from]) {
			d.takeWithin(all[from])
			from, d.Mixed = from+1, true
			continue
		}
		to := from + 1
		for !singly && to < len(all) && !keepsProcessor(all[to]) {
			to++
		}
		taken := tree.List(append(noops(from), processors.Content[from:to]...)...)
		parts = append(parts, len(d.Parts))
		copy(processors.Content[from:to], noops(to-from))
		processors.Content[from] = tree.Object(Remote, d.add(Part{Path: path, Node: taken, Merges: spellOutMerges(taken), Processors: describe(taken)[from:]}))
		if !d.plan.dry {
			tree.Set(processors.Content[from], "label", tree.Scalar(Scaffolding))
		}
		from = to
	}
	return parts
}

// takeWithin takes the processors beneath one that the worker keeps.
func (d *Delegation) takeWithin(c tree.Component) {
	if c.Kind == Policy {
		d.takeProcessors(tree.Get(c.Fields, Policy), c.Path+"."+Policy+"."+Policy, false)
	} else if pattern, isWrapper := tree.Processors[c.Kind]; isWrapper {
		for _, inner := range tree.Find(c.Fields, c.Path+"."+c.Kind, strings.TrimSuffix(strings.TrimSuffix(pattern, "*"), ".")) {
			d.takeProcessors(inner.Node, inner.Path, c.Kind == "try")
		}
	}
}

func noops(n int) (processors []*yaml.Node) {
	for range n {
		processors = append(processors, tree.Object("noop", tree.Object()))
	}
	return processors
}

// Carried starts the text of an error that a message had before it came to the
// binary, with OwnMark or InheritedMark after it. No payload can imitate it.
var Carried = "gearbox_" + rand.Text()

// Whose failure a carried error is: this gear's, or an earlier one's.
const (
	OwnMark       = "!"
	InheritedMark = "^"
)

var carriedPrefix = regexp.MustCompile(`^(?s:.*)` + Carried + `.`)

// Uncarried returns an error's text as it was before it was carried.
func Uncarried(text string) string { return carriedPrefix.ReplaceAllLiteralString(text, "") }

// failMerged does a Merge's duty in Bloblang: an archive keeps the error of its first message only.
var failMerged = `map own { root = this != null && !this.contains("` + Carried + InheritedMark + `") }
root = if batch_index() == 0 && !error().apply("own") {
  error().from_all().filter(e -> e.apply("own")).(own -> if own.length() > 0 { throw(own.index(0)) })
}`

func spellOutMerges(processors *yaml.Node) (found bool) {
	for _, c := range tree.Flatten(tree.Find(processors, "", "*"), tree.Processors) {
		if c.Kind == Merge {
			tree.Remove(c.Node, Merge)
			tree.Set(c.Node, "mapping", tree.Scalar(failMerged))
			found = true
		}
	}
	return found
}

// MarkLogs puts mark before the message of each log processor in a list.
func MarkLogs(processors *yaml.Node, mark string) {
	for _, c := range tree.Flatten(tree.Find(processors, "", "*"), tree.Processors) {
		if c.Kind == "log" {
			tree.Set(c.EditFields(), "message", tree.Scalar(mark+tree.Text(c.Fields, "message")))
		}
	}
}

// Translate has error() and error_source_path() give, in the binary, what they would in the worker.
// pathPattern matches the start of the binary's path to a processor in the list at path.
func Translate(node *yaml.Node, pathPattern, path string) {
	editCalls(node, "error()", carriedPrefix.String(), "")
	editCalls(node, "error_source_path()", pathPattern, path+".")
}

func (d *Delegation) add(part Part) (index *yaml.Node) {
	d.Parts = append(d.Parts, part)
	return tree.Literal(strconv.Itoa(len(d.Parts) - 1))
}

func (d *Delegation) takeLeaf(c tree.Component, inFlight int) {
	leaf := tree.Object(c.Kind, c.EditFields())
	tree.Remove(c.Node, "type")
	tree.Remove(c.Node, c.Kind)
	tree.Set(c.Node, Remote, d.add(Part{Path: c.Path, Node: leaf, InFlight: inFlight}))
}

// takeOutput leaves an output's batch policy with the worker, so that a batch crosses whole and in order.
func (d *Delegation) takeOutput(c tree.Component) {
	inFlight := max(1, tree.Int(c.Fields, "max_in_flight"))
	if c.Kind == "http_client" && tree.Get(c.Fields, "max_in_flight") == nil {
		inFlight = 64
	}
	if policy, _ := c.BatchPolicy(); policy != nil && policy == tree.Get(c.Fields, "batching") {
		tree.Remove(c.Fields, "batching")
		replace(c, "broker")
		inner := tree.At(tree.Object(c.Kind, c.Fields), c.Path+".broker.outputs.0")
		tree.Set(c.Node, "broker", batcher(policy, inner.Node))
		if label := tree.Get(c.Node, "label"); label != nil && !d.plan.dry {
			tree.Set(inner.Node, "label", label)
		}
		written := d.plan.WrittenPath(c.Path)
		d.plan.wrapped = append(d.plan.wrapped, [2]string{written + ".broker.outputs.0", written})
		c = inner
	}
	d.takeLeaf(c, inFlight)
}

// takeChecks takes those of a switch output and a read_until, which look at one message.
func (d *Delegation) takeChecks(node *yaml.Node, parses func(string) bool) {
	if check := tree.Get(node, "check"); tree.Text(check) != "" && (tree.Get(node, "output") != nil || tree.Get(node, "input") != nil) && !parses(check.Value) {
		index := d.add(Part{Path: "check.processors", Node: tree.List(tree.Object("mapping", check.Value)), Processors: []Processor{{}}})
		check.Value = Ask + "(" + index.Value + `, content(), @, error().or(""))`
	}
	for _, element := range node.Content {
		d.takeChecks(element, parses)
	}
}

// planDelegation refuses what would answer the bridge in the place of a caller, and lints the plugins that the binary cannot.
func (p *Plan) planDelegation() {
	for _, c := range p.all.processors {
		if p.Delegates && c.Kind == "sync_response" && strings.HasPrefix(c.Path, "processor_resources") {
			p.fail(c.Path, "with supervise.engine, a sync_response cannot be part of a resource", "move it to pipeline.processors")
		}
	}
	for _, c := range slices.Concat(p.all.inputs, p.all.outputs) {
		if !p.Delegates || c.Fields == nil || (c.Kind != p.InputPlugin() && c.Kind != p.OutputPlugin()) {
			continue
		}
		if c.Fields.Kind != yaml.MappingNode || len(c.Fields.Content) > 2 || (len(c.Fields.Content) == 2 && tree.KeyIndex(c.Fields, "name") < 0) {
			p.fail(c.Path, c.Kind+" has one field, name", "write it as in "+c.Kind+": {name: PORT}")
		}
	}
}

// Canary is a field that every linter must complain of. A program that does not is no engine.
const Canary = "gearbox_canary"

// ForLinter returns a tidy config with stock components in the place of the gear's plugins, and a Canary.
func (g Gear) ForLinter(root *yaml.Node) *yaml.Node {
	root = tree.Clone(root)
	all := survey(root)
	for _, c := range slices.Concat(all.inputs, all.outputs) {
		if i := tree.KeyIndex(c.Node, c.Kind); i >= 0 && (c.Kind == g.InputPlugin() || c.Kind == g.OutputPlugin()) {
			c.Node.Content[i].Value, c.Node.Content[i+1] = "inproc", tree.Scalar("port")
		}
	}
	tree.Set(root, Canary, tree.Object())
	return root
}

// Spaced is Render with room beneath each text for its lines. A linter adds
// the line inside a mapping to that of its field, and the sum then tells both.
func Spaced(node *yaml.Node) (string, error) {
	text, err := tree.Render(node)
	var spaced strings.Builder
	for line := range strings.Lines(text) {
		spaced.WriteString(line + strings.Repeat("\n", strings.Count(line, `\n`)))
	}
	return spaced.String(), err
}

// ScalarAt returns the scalar of tree that a line of its Spaced text belongs to, and the line inside it, from 1.
func ScalarAt(root *yaml.Node, spaced string, line int) (found *yaml.Node, inside int) {
	parsed, _ := tree.Parse(spaced) // We wrote it.
	found, inside = new(yaml.Node), 1
	tree.EachPair(root, parsed, func(from, to *yaml.Node) {
		if to.Line <= line && from.Line > 0 && from.Kind == yaml.ScalarNode {
			found, inside = from, 1+line-to.Line
		}
	})
	return found, inside
}
