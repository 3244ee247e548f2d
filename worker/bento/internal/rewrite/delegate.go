package rewrite

import (
	"cmp"
	"crypto/rand"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A gear with an engine binary keeps its skeleton in the worker: ports,
// wrappers, batch policies and buffers, which have to know whose message is
// whose. Processors, caches and connectors go to the binary.

const (
	// Remote is the input, output and processor that stands for a Part. A processor's value, or the others' field "part", is its index.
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
	// Mappings has the Bloblang of each processor that is no more than that, or "". It is nil for an input or output.
	Mappings []string
	// Merges: the list can turn several messages into one.
	Merges bool
	// InFlight is how many writes an output is given at once.
	InFlight int
	// Group is how many messages an input hands over at once, at most. It reads about four groups ahead of the gear.
	Group int
	// ReadsSingly is set for an input that is known to make a batch of each message.
	ReadsSingly bool
}

// Delegation is all that the binary runs.
type Delegation struct {
	Parts []Part
	// Resources is a mapping of the sections of resources.
	Resources *yaml.Node
	// Lists has the parts of each list of processors that the worker keeps none of.
	Lists map[*yaml.Node][]int
	// Gauges names the metrics that a metric processor sets.
	Gauges []string

	plan *Config
}

// Delegate takes the binary's share out of the config. A check that the worker's own Bloblang does not parse goes with it.
func (cfg *Config) Delegate(parses func(mapping string) bool) *Delegation {
	d := &Delegation{plan: cfg, Resources: tree.Object(), Lists: map[*yaml.Node][]int{}}
	for _, c := range cfg.All.Processors {
		if c.Kind == "metric" && tree.Text(c.Fields, "type") == "gauge" {
			d.Gauges = append(d.Gauges, tree.Text(c.Fields, "name"))
		}
	}
	d.takeResources()
	d.takeProcessors(tree.Get(cfg.Root, "pipeline", "processors"), "pipeline.processors", false)
	// A dry run has replaced some since the plan was made.
	all := analyse.Survey(cfg.Root)
	d.takePolicy(all.Buffer)
	for _, c := range all.Inputs {
		d.takeAround(c)
		if !cfg.KeepsInput(c) && c.Kind != Inert {
			d.takeInput(c)
		}
	}
	for _, c := range all.Outputs {
		d.takeAround(c)
		if !cfg.KeepsOutput(c) && c.Kind != Inert && !writesItself(c, parses) {
			d.takeOutput(c)
		}
	}
	d.takeChecks(cfg.Root, parses)
	analyse.Gear{}.Lower(cfg.Root) // What is left runs on the built-in engine.
	return d
}

// keepsProcessor reports whether c is, or holds, a processor that only the worker can run.
func keepsProcessor(c tree.Component) bool {
	return slices.ContainsFunc(tree.Flatten([]tree.Component{c}, tree.Processors), func(inner tree.Component) bool {
		return slices.Contains(workerProcessors, inner.Kind)
	})
}

func (d *Delegation) takeResources() {
	root := d.plan.Root
	for _, section := range []string{"cache_resources", "rate_limit_resources", "processor_resources"} {
		if resources := tree.Remove(root, section); resources != nil {
			tree.Set(d.Resources, section, resources)
		}
	}
	spellOutMerges(tree.Get(d.Resources, "processor_resources"))
	// An http_server input stays with the worker, and needs its rate limit there.
	for _, limit := range tree.Items(d.Resources, "rate_limit_resources") {
		if slices.ContainsFunc(d.plan.All.Inputs, func(c tree.Component) bool {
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
func (d *Delegation) takeProcessors(processors *yaml.Node, path string, singly bool) {
	var parts []int
	whole := true
	all := tree.Find(processors, path, "*")
	for from := 0; from < len(all); {
		if keepsProcessor(all[from]) {
			d.takeWithin(all[from])
			from, whole = from+1, false
			continue
		}
		to := from + 1
		for !singly && to < len(all) && !keepsProcessor(all[to]) {
			to++
		}
		taken := tree.List(append(noops(from), processors.Content[from:to]...)...)
		parts = append(parts, len(d.Parts))
		copy(processors.Content[from:to], noops(to-from))
		processors.Content[from] = tree.Object(Remote, d.add(Part{Path: path, Node: taken, Merges: spellOutMerges(taken), Mappings: mappingsOf(taken)[from:]}))
		if !d.plan.dry {
			tree.Set(processors.Content[from], "label", tree.Scalar(benthos.Scaffolding))
		}
		from = to
	}
	if whole {
		d.Lists[processors] = parts
	}
}

func mappingsOf(processors *yaml.Node) (mappings []string) {
	for _, c := range tree.Find(processors, "", "*") {
		mappings = append(mappings, "")
		if analyse.IsMapper(c) {
			mappings[len(mappings)-1] = tree.Text(c.Fields)
		}
	}
	return mappings
}

// takeWithin takes the processors beneath one that the worker keeps.
func (d *Delegation) takeWithin(c tree.Component) {
	if pattern, isWrapper := tree.Processors[c.Kind]; isWrapper {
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

// failMerged passes on a failure that goes into an archive: an archive keeps the error of its first message only.
var failMerged = `map own { root = this != null && !this.contains("` + Carried + InheritedMark + `") }
root = if batch_index() == 0 && !error().apply("own") {
  error().from_all().filter(e -> e.apply("own")).(own -> if own.length() > 0 { throw(own.index(0)) })
}`

func spellOutMerges(processors *yaml.Node) (found bool) {
	for _, c := range tree.Flatten(tree.Find(processors, "", "*"), tree.Processors) {
		if c.Kind == merge {
			tree.Remove(c.Node, merge)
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
	editCalls(node, "error", carriedPrefix.String(), "")
	editCalls(node, "error_source_path", pathPattern, path+".")
}

func (d *Delegation) add(part Part) (index *yaml.Node) {
	d.Parts = append(d.Parts, part)
	return tree.Literal(strconv.Itoa(len(d.Parts) - 1))
}

// Some inputs, and the fields by which any may limit what it has unacknowledged.
var (
	singleReaders = []string{"amqp_0_9", "aws_sqs", "gcp_pubsub", "mqtt", "nats", "nats_jetstream", "nsq", "pulsar", "redis_list", "redis_pubsub", "redis_streams"}
	ackLimits     = []string{"checkpoint_limit", "credit", "max_ack_pending", "max_in_flight", "max_outstanding_messages", "prefetch_count"}
	usualAckLimit = map[string]int{"amqp_0_9": 10, "amqp_1": 64, "nsq": 100}
)

func (d *Delegation) takeInput(c tree.Component) {
	group, limit := 256, usualAckLimit[c.Kind]
	if d.plan.MayBeSlow() {
		group = 32 // A drain has to get through all that has been read.
	}
	for _, field := range ackLimits {
		limit = cmp.Or(max(0, tree.Int(c.Fields, field)), limit)
	}
	if limit > 0 {
		group = min(group, max(1, limit/2)) // One that can never be full would wait out its period.
	}
	d.takeLeaf(c, Part{Group: group, ReadsSingly: slices.Contains(singleReaders, c.Kind)})
}

func (d *Delegation) takeOutput(c tree.Component) {
	part := Part{InFlight: inFlight(c)}
	if part.InFlight > 1 {
		part.InFlight *= 4 // The binary keeps to its own limit, and has the next writes at hand while replies cross.
	}
	tree.Set(d.takeLeaf(c, part), "max_in_flight", tree.Literal(strconv.Itoa(part.InFlight)))
}

// takeLeaf returns the fields of what now stands for c. It leaves a batch policy with the worker, so that a batch crosses whole and in order.
func (d *Delegation) takeLeaf(c tree.Component, part Part) (fields *yaml.Node) {
	fields = tree.Object()
	if policy, _ := c.BatchPolicy(); policy != nil && policy == tree.Get(c.Fields, "batching") {
		tree.Set(fields, "batching", tree.Remove(c.Fields, "batching"))
	}
	// The worker tries these by itself, to know a message that can never be written.
	interpolated := tree.List()
	tree.EachScalar(c.EditFields(), func(text *yaml.Node) {
		if strings.Contains(text.Value, "${!") {
			interpolated.Content = append(interpolated.Content, tree.Scalar(text.Value))
		}
	})
	tree.Set(fields, "interpolated", interpolated)
	part.Path, part.Node = c.Path, tree.Object(c.Kind, c.EditFields())
	tree.Set(fields, "part", d.add(part))
	replace(c, Remote)
	tree.Set(c.Node, Remote, fields)
	return fields
}

// inFlight is one, which keeps the order, for an output whose default is not known.
func inFlight(c tree.Component) int {
	if c.Kind == "http_client" {
		return analyse.InFlight(c)
	}
	return max(1, tree.Int(c.Fields, "max_in_flight"))
}

// takeChecks takes those of a switch output and a read_until, which look at one message.
func (d *Delegation) takeChecks(node *yaml.Node, parses func(string) bool) {
	if check := tree.Get(node, "check"); tree.Text(check) != "" && (tree.Get(node, "output") != nil || tree.Get(node, "input") != nil) && !parses(check.Value) {
		index := d.add(Part{Path: "check.processors", Node: tree.List(tree.Object("mapping", check.Value)), Mappings: []string{""}})
		check.Value = Ask + "(" + index.Value + `, content(), @, error().or(""))`
	}
	for _, element := range node.Content {
		d.takeChecks(element, parses)
	}
}

// Canary is a field that every linter must complain of. A program that does not is no engine.
const Canary = "gearbox_canary"

// ForLinter returns a tidy config with stock components in the place of the gear's plugins, and a Canary.
func ForLinter(g analyse.Gear, root *yaml.Node) *yaml.Node {
	root = tree.Clone(root)
	all := analyse.Survey(root)
	for _, c := range slices.Concat(all.Inputs, all.Outputs) {
		if i := tree.KeyIndex(c.Node, c.Kind); i >= 0 && (c.Kind == g.InputPlugin() || c.Kind == g.OutputPlugin() || c.Kind == "file_tail") {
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

// writesItself reports whether c is a file output that needs no engine binary, which would not follow its path.
func writesItself(c tree.Component, parses func(mapping string) bool) bool {
	_, queries, ok := blobl.Queries(tree.Text(c.Fields, "path"))
	return c.Kind == "file" && ok && !slices.ContainsFunc(queries, func(query string) bool { return !parses(query) })
}
