package rewrite

import (
	"slices"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Inert is the input, output and processor that stands in for one with side effects in a dry run.
const Inert = "gearbox_inert"

// harmless are the leaves whose constructors and first moments touch nothing outside the process.
var harmless = []string{"generate", "resource", "inproc", "http_server", "stdout", "drop", "reject", "sync_response", "cache"}

// ForDryRun rewrites the plan's config in place into one that would not listen, connect, read or spawn.
// The engine can build it as it stands, and so find what is wrong with it; only the input's own processors must be built apart.
func ForDryRun(plan *analyse.Plan) *Config {
	for _, c := range plan.All.Inputs {
		_, isWrapper := c.Children(tree.Inputs)
		// A server that still has an address would answer real callers, and discard what they send.
		listens := c.Kind == "http_server" && tree.Text(c.Fields, "address") != ""
		scansNothing := (c.Kind == "file" && plan.ScansItself(c.Fields)) || c.Kind == "file_tail"
		_, isConnector := linked.Inputs[c.Kind]
		if listens || (!isWrapper && !scansNothing && (!isConnector || plan.Delegates) && !slices.Contains(harmless, c.Kind)) {
			replace(c, Inert)
		}
		// The engine reads a generate as soon as it is built, and would run the processors around it.
		switch processors := tree.Items(c.Node, "processors"); {
		case c.Kind != "generate" || c.Path == "input":
		case len(processors) > 0:
			around(processors[0], after(Inert))
		default:
			appendProcessor(c.Node, tree.Object(Inert, tree.Object()))
		}
	}
	for _, c := range plan.All.Outputs {
		_, isWrapper := c.Children(tree.Outputs)
		// The engine wants two cases. The worker's switch can do with one, as it fails what matches none.
		if cases := tree.Get(c.Fields, "cases"); c.Kind == "switch" && len(tree.Items(cases)) == 1 {
			cases.Content = append(cases.Content, tree.Object("output", tree.Object("drop", tree.Object())))
		}
		_, isConnector := linked.Outputs[c.Kind]
		writesOnlyOnDemand := c.Kind == "file" || c.Kind == "http_client" || (isConnector && !plan.Delegates)
		if !isWrapper && !writesOnlyOnDemand && (!slices.Contains(harmless, c.Kind) || c.Kind == "http_server") {
			replace(c, Inert)
		}
	}
	for _, c := range plan.All.Processors {
		if c.Kind == "subprocess" {
			replace(c, Inert)
		}
	}
	for _, section := range []string{"input", "output"} {
		if tree.Get(plan.Root, section) == nil {
			tree.Set(plan.Root, section, tree.Object(Inert, tree.Object()))
		}
	}
	return &Config{Plan: plan, dry: true}
}
