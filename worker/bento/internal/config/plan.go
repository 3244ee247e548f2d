// Package config reads a bento gear's config as a tree, says what it implies
// for the supervisor, and rewrites it into the stream that a worker runs. It
// does not import the engine.
package config

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/proto"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Gear is what a plan depends on besides the config itself.
type Gear struct {
	Name            string
	Inputs, Outputs []string
	// Delegates is set where the gear names an engine binary.
	Delegates bool
}

// InputPlugin returns the name of the input that reads the gear's ports.
func (g Gear) InputPlugin() string { return "flux_in_" + pluginSuffix(g.Name) }

// OutputPlugin returns the name of the output that writes to the gear's ports.
func (g Gear) OutputPlugin() string { return "flux_out_" + pluginSuffix(g.Name) }

// pluginSuffix folds a gear's name into what the engine allows: words joined by single underscores.
func pluginSuffix(name string) string {
	words := strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' })
	return cmp.Or(strings.Join(words, "_"), "gear")
}

// Plan is what a config means.
type Plan struct {
	Gear
	engine.Traits
	Problems []Problem

	// Threads is how many messages the pipeline works on at once.
	Threads int
	// Concurrency is how many messages it takes to keep the gear busy.
	Concurrency int
	// Hold is how long the gear may keep a message on purpose.
	Hold time.Duration
	// HoldCount, if set, is a number of messages that is sure to fill a batch.
	HoldCount int
	// Standalone: an output may depend on several inputs, so it is emitted by itself.
	Standalone bool
	// Buffer is the buffer's type, or "".
	Buffer string
	// Merges: the pipeline can turn several messages into one.
	Merges bool
	// Awaited: a caller waits for a sync_response. Lines: the input is lines of text.
	Awaited, Lines bool
	// Dedupes: it has a dedupe processor. DedupesAcrossRestarts: with a cache that outlives the worker.
	Dedupes, DedupesAcrossRestarts bool
	// InMemory names state that replicas would not share, or is "".
	InMemory string
	// Servers are the http_server inputs with an address of their own.
	Servers []Server
	// Dynamics are the dynamic inputs and outputs.
	Dynamics []*Dynamic

	// File is set where the input is a file or csv input and nothing more. The worker reads it itself.
	File       bool
	FileFields *yaml.Node
	// InputProcessors and PipelineProcessors are the lists that the worker runs itself.
	InputProcessors, PipelineProcessors []Processor
	// OmitBlankStdin is the omit_empty of a stdin input that is read as plain deliveries.
	OmitBlankStdin bool
	// EngineInput is set where the engine has to run the input.
	EngineInput bool
	// EnginePorts are the ports whose messages enter through a plugin in that input.
	EnginePorts []string
	// OwnParts counts the inputs that the same input reads beside those ports. Stream sets it.
	OwnParts int
	// DirectPort or DirectFile is set where the output needs no engine.
	DirectPort, DirectFile string

	observed

	root *yaml.Node
	all  components
	dry  bool
	// csvInputs holds the paths of the file inputs that the user wrote as csv.
	csvInputs map[string]bool
	// ownOutputs holds the paths of the outputs that lead out of the scenario.
	ownOutputs map[string]bool
	// exemptResources holds the labels of the output resources that may get failed messages.
	exemptResources map[string]bool
	// around and firstServer place the plan of a Member in its gear's.
	around      place
	firstServer int
}

// ServesOutput reports whether callers fetch the gear's output over HTTP.
func (p *Plan) ServesOutput() bool { return tree.HasKind(p.all.outputs, "http_server") }

// Processor is what the worker needs to know of a processor to run it quicker.
type Processor struct {
	// Mapping is its Bloblang, if that is all there is to it.
	Mapping string
	Mutates bool
}

func describe(processors *yaml.Node) (described []Processor) {
	for _, c := range tree.Find(processors, "", "*") {
		var p Processor
		if c.Fields != nil && slices.Contains([]string{"mapping", "mutation", "bloblang"}, c.Kind) {
			p = Processor{Mapping: c.Fields.Value, Mutates: c.Kind == "mutation"}
		}
		described = append(described, p)
	}
	return described
}

// IsOwnOutput reports whether the output at path writes somewhere other than a port or stdout.
func (p *Plan) IsOwnOutput(path string) bool { return p.ownOutputs[path] }

// HTTPAddress returns the address in a user's http section, "off", or "".
func HTTPAddress(user *yaml.Node) string {
	if tree.Get(user, "http", "enabled") != nil && !tree.Bool(user, "http", "enabled") {
		return "off"
	}
	return tree.Text(user, "http", "address")
}

// LogLevel returns the level in a user's logger section, or "".
func LogLevel(user *yaml.Node) string { return strings.ToLower(tree.Text(user, "logger", "level")) }

// Problem is something wrong with a config.
type Problem struct {
	// Path is dotted, from the config's root.
	Path, Text, Hint string
	Warning          bool
}

func (p *Plan) fail(path, text, hint string) {
	p.Problems = append(p.Problems, Problem{Path: path, Text: text, Hint: hint})
}

func (p *Plan) warn(path, text, hint string) {
	p.Problems = append(p.Problems, Problem{Path: path, Text: text, Hint: hint, Warning: true})
}

// supervised are the sections whose work the supervisor does, whatever they say.
var supervised = []string{"http", "logger", "metrics", "tracer", "shutdown_delay", "shutdown_timeout", "tests"}

// Tidy returns a copy of a user's config in the form that the engine can lint.
func Tidy(user *yaml.Node) *yaml.Node {
	root := tree.Clone(user)
	for _, key := range slices.Concat(supervised, []string{"input", "buffer", "pipeline", "output"}) {
		value := tree.Get(root, key)
		if slices.Contains(supervised, key) || value == nil || (value.Kind == yaml.MappingNode && len(value.Content) == 0) {
			tree.Remove(root, key)
		}
	}
	EachMapping(root, func(mapping *yaml.Node) { mapping.Value = endComment(SplitStatements(mapping.Value)) })
	tree.EachEntry(root, func(key string, value *yaml.Node) {
		// -s input.file.paths=x, as Bento reads it.
		if key == "paths" && value.Kind == yaml.ScalarNode && value.Line == 0 {
			*value = *tree.List(tree.Scalar(value.Value))
		}
	})
	return root
}

// New plans a tidy config. It takes over root.
func New(root *yaml.Node, gear Gear) *Plan {
	p := &Plan{Gear: gear, root: root, Threads: max(1, tree.Int(root, "pipeline", "threads"))}
	p.respell()
	p.all = survey(root)
	if threads := tree.Get(root, "pipeline", "threads"); threads != nil && threads.Decode(new(int)) != nil {
		p.fail("pipeline.threads", "pipeline.threads is not a whole number", "write one, or -1 for a thread on each core")
	}
	if tree.Int(root, "pipeline", "threads") < 0 {
		p.Threads = runtime.NumCPU()
	}
	p.Concurrency = p.Threads
	p.planInputs()
	p.planHolding()
	p.planProcessors()
	p.planOutputs()
	p.planDelegation()
	p.Awaited = p.Awaited && tree.HasKind(p.all.inputs, "http_server")
	return p
}

func (p *Plan) planHolding() {
	if buffer := p.all.buffer; buffer.Kind != "none" {
		p.Buffer = buffer.Kind
	}
	switch p.Buffer {
	case "memory":
		p.warn("buffer", "a memory buffer acknowledges a message as it enters, so a crash loses what it holds",
			"remove the buffer, or use lane: guaranteed on the wire instead")
	case "system_window":
		p.InMemory = "a window"
		for _, field := range []string{"size", "allowed_lateness"} {
			p.Hold += duration(p.all.buffer.Fields, field)
		}
	}
	inputHold := p.longestPeriod(p.all.inputs)
	outputHold := p.longestPeriod(append(slices.Clone(p.all.outputs), p.all.buffer))
	if len(p.EnginePorts) == 0 {
		inputHold = 0 // Its own input's batches are whole before we see them.
	}
	p.Hold += inputHold + outputHold
	p.Standalone = p.Buffer != "" || p.Hold > 0
	if p.Hold > 0 && p.Buffer == "" && !p.Delegates { // How many writes an engine binary has under way is not known.
		p.HoldCount = fillingCount(slices.Concat(p.all.inputs, p.all.outputs))
	}
}

// fillingCount returns how many messages are sure to fill a batch, or 0 if no number is.
// Policies may be nested, and each may merge its batch into one message, so their counts multiply.
func fillingCount(components []tree.Component) int {
	const unbounded = 1 << 20
	product := 1
	for _, c := range components {
		if policy, _ := c.BatchPolicy(); duration(policy, "period") > 0 {
			product = min(product*min(max(tree.Int(policy, "count"), 0), unbounded), unbounded)
		}
	}
	return product
}

func (p *Plan) longestPeriod(components []tree.Component) (longest time.Duration) {
	for _, c := range components {
		policy, path := c.BatchPolicy()
		period := duration(policy, "period")
		if tree.Waits(policy) && tree.Text(policy, "period") == "" {
			p.fail(path, "a batch policy with no period would hold its last messages for ever", "add a period, such as period: 1s")
		}
		longest = max(longest, period)
	}
	return longest
}

func duration(node *yaml.Node, key string) time.Duration {
	d, _ := time.ParseDuration(tree.Text(node, key)) // The engine reports what is not a duration.
	return d
}

func (p *Plan) planOutputs() {
	p.ownOutputs = map[string]bool{}
	for _, c := range p.all.outputs {
		p.ownOutputs[c.Path] = !slices.Contains([]string{"stdout", "drop", p.OutputPlugin()}, c.Kind)
		switch c.Kind {
		case "stdout":
			p.Stdout = true
		case p.OutputPlugin():
			p.checkPort(c, "output", append(slices.Clone(p.Outputs), proto.PortError))
		case "file":
			p.Stdout = p.Stdout || mayNameStdout(c)
		case "sync_response":
			p.Awaited = true
		case "http_client":
			p.Concurrency = max(p.Concurrency, 64)
		case "http_server":
			p.planServedOutput(c)
		case "dynamic":
			p.Stdout = true // An output that is posted later may be one.
			p.planDynamic(c, Output)
		}
		p.Concurrency = max(p.Concurrency, tree.Int(c.Fields, "max_in_flight"))
	}
	p.planTopOutput(tree.At(tree.Get(p.root, "output"), "output"))
}

func (p *Plan) planTopOutput(top tree.Component) {
	linesCodec := slices.Contains([]string{"", "lines"}, tree.Text(top.Fields, "codec"))
	switch {
	case top.Node == nil:
		ports := slices.DeleteFunc(slices.Clone(p.Outputs), func(port string) bool { return port == proto.PortError })
		if len(ports) > 1 {
			p.fail("", fmt.Sprintf("the gear has the output ports %s and no output section to choose between them", strings.Join(ports, ", ")),
				fmt.Sprintf("add an output with a switch whose cases name them, as in %s: {name: %s}", p.OutputPlugin(), ports[0]))
		}
		p.PassTo = p.PortName("", p.Outputs, proto.PortOut)
	case top.Kind == p.OutputPlugin():
		p.PassTo = p.PortName(tree.Text(top.Fields, "name"), p.Outputs, proto.PortOut)
	case top.Kind == "stdout" && linesCodec:
		p.PassTo = proto.PortStdout
	case len(p.Outputs) > 0 && !slices.Equal(p.Outputs, []string{proto.PortError}) &&
		!tree.HasKind(p.all.outputs, p.OutputPlugin(), "dynamic"):
		p.warn("output", "the gear has output ports, but its output section sends nothing to them",
			fmt.Sprintf("name %s in that section, or remove the section", p.OutputPlugin()))
	}
	if p.Standalone || len(tree.Items(top.Node, "processors")) > 0 {
		return
	}
	p.DirectPort = p.PassTo
	// With dedupe, a refused write must be retried as it was processed, and only a job remembers that.
	if path := tree.Text(top.Fields, "path"); top.Kind == "file" && linesCodec && !strings.Contains(path, "${!") &&
		p.Threads == 1 && !p.EngineInput && !p.Dedupes {
		p.DirectFile = path
	}
}

// PortName returns the port that a plugin's name field stands for: itself, or else the gear's first.
func (Gear) PortName(name string, ports []string, fallback string) string {
	for _, port := range ports {
		if name == "" && port != proto.PortError {
			return port
		}
	}
	if name == "" {
		return fallback
	}
	return name
}

func (p *Plan) checkPort(c tree.Component, direction string, ports []string) {
	name := tree.Text(c.Fields, "name")
	if name != "" && name != direction[:len(direction)-len("put")] && !slices.Contains(ports, name) {
		p.fail(c.Path+"."+c.Kind+".name", fmt.Sprintf("the gear has no %s port %q", direction, name),
			fmt.Sprintf("add it to ports.%ss", direction))
	}
}

func (p *Plan) planProcessors() {
	lasting := map[string]bool{}
	for _, cache := range tree.Find(p.root, "", "cache_resources.*") {
		inMemory := slices.Contains([]string{"memory", "lru", "ttlru"}, cache.Kind)
		if lasting[tree.Text(cache.Node, "label")] = !inMemory; inMemory {
			p.InMemory = "an in-memory cache"
		}
	}
	if tree.HasKind(tree.Find(p.root, "", "rate_limit_resources.*"), "local") {
		p.InMemory = "a local rate limit"
	}
	for _, c := range p.all.processors {
		switch c.Kind {
		case "archive":
			p.Merges = true
		case "sync_response":
			p.Awaited = true
		case "dedupe":
			p.Dedupes = true
			p.DedupesAcrossRestarts = p.DedupesAcrossRestarts || lasting[tree.Text(c.Fields, "cache")]
		case "http":
			if tree.Get(p.root, "pipeline", "threads") == nil && strings.HasPrefix(c.Path, "pipeline") {
				p.warn(c.Path, "this gear makes one HTTP call at a time",
					"set pipeline.threads to overlap calls; the results keep their order")
			}
		}
	}
}
