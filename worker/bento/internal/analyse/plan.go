// Package analyse says what a bento gear's config implies, for the supervisor and for the worker. It does not import the engine.
package analyse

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

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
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

	// Root is the config, with one spelling for what has several. All lists what is in it.
	Root  *yaml.Node
	All   Components
	Known Knowledge

	// Threads is how many messages the pipeline works on at once, and Concurrency how many it takes to keep the gear busy.
	Threads, Concurrency int
	// Holds: it keeps messages on purpose, for a batch or, with Windows, for a window. Hold is the longest period of those.
	Holds, Windows bool
	Hold           time.Duration
	// HoldCount, if set, is a number of messages that is sure to fill a batch.
	HoldCount int
	// Awaited: a caller waits for a sync_response. Lines: the input is lines of text.
	Awaited, Lines bool
	// DedupesAcrossRestarts: a dedupe has a cache that outlives the worker.
	DedupesAcrossRestarts bool
	// InMemory names state that replicas would not share, or is "".
	InMemory string
	// Servers are the http_server inputs with an address of their own.
	Servers []Server
	// Dynamics are the dynamic inputs and outputs.
	Dynamics []*Dynamic
	// OutputResources holds those by label, and ExemptOutputs the paths of the outputs that have asked for failed messages.
	OutputResources map[string]tree.Component
	ExemptOutputs   []string

	lists map[*yaml.Node]List
	// reorders: some processor may reorder the parts of a message. reordersEarly: one before the output may.
	reorders, reordersEarly bool
	// csvInputs holds the paths of the file inputs that the user wrote as csv, and visited those of the output resources in use.
	csvInputs, visited map[string]bool
}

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
	EachMapping(root, func(mapping *yaml.Node) { mapping.Value = blobl.EndComment(blobl.SplitStatements(mapping.Value)) })
	tree.EachEntry(root, func(key string, value *yaml.Node) {
		// -s input.file.paths=x, as Bento reads it.
		if key == "paths" && value.Kind == yaml.ScalarNode && value.Line == 0 {
			*value = *tree.List(tree.Scalar(value.Value))
		}
	})
	return root
}

// New plans a tidy config. It takes over root.
func New(root *yaml.Node, gear Gear) *Plan { return NewWithin(root, gear, nil) }

// NewWithin is New for a part of a config whose processor resources are those of outer.
func NewWithin(root *yaml.Node, gear Gear, outer *Plan) *Plan {
	p := &Plan{Gear: gear, Root: root, Threads: max(1, tree.Int(root, "pipeline", "threads")), visited: map[string]bool{}}
	p.respell()
	p.All, p.Known, p.OutputResources = Survey(root), Knowledge{resources: byLabel(root, "processor_resources")}, byLabel(root, "output_resources")
	if outer != nil {
		p.Known = outer.Known
	}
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
	p.Lower(root)
	p.learnLists()
	p.Awaited = p.Awaited && tree.HasKind(p.All.Inputs, "http_server")
	return p
}

func byLabel(root *yaml.Node, section string) map[string]tree.Component {
	resources := map[string]tree.Component{}
	for _, c := range tree.Find(root, "", section+".*") {
		resources[tree.Text(c.Node, "label")] = c
	}
	return resources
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
	for label, cache := range byLabel(p.Root, "cache_resources") {
		lasting[label] = !slices.Contains([]string{"memory", "lru", "ttlru"}, cache.Kind)
		if !lasting[label] {
			p.InMemory = "an in-memory cache"
		}
	}
	if tree.HasKind(tree.Find(p.Root, "", "rate_limit_resources.*"), "local") {
		p.InMemory = "a local rate limit"
	}
	isDedupe := func(c tree.Component) bool { return c.Kind == "dedupe" }
	for _, c := range p.All.Processors {
		if (isDedupe(c) || (c.Kind == "resource" && p.Known.Any([]tree.Component{c}, nil, isDedupe))) && p.isCutOff(c) {
			p.fail(c.Path, "a dedupe inside a read_until, a sharded_join, a connector's batching or a resource that is named twice would take a second reading of a message for a duplicate",
				"move it to the processors of the input that stands round it, or to the pipeline")
		}
		switch c.Kind {
		case "sync_response":
			p.Awaited = true
		case "dedupe":
			p.DedupesAcrossRestarts = p.DedupesAcrossRestarts || lasting[tree.Text(c.Fields, "cache")]
		case "http":
			if tree.Get(p.Root, "pipeline", "threads") == nil && strings.HasPrefix(c.Path, "pipeline") {
				p.warn(c.Path, "this gear makes one HTTP call at a time",
					"set pipeline.threads to overlap calls; the results keep their order")
			}
		}
	}
}
