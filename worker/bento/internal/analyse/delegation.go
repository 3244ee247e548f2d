package analyse

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// KeepsInput reports whether the worker runs an input of a gear that has an engine binary.
func (p *Plan) KeepsInput(c tree.Component) bool {
	_, isWrapper := c.Children(tree.Inputs)
	return isWrapper || (c.Kind == "file" && p.ScansItself(c.Fields)) ||
		slices.Contains([]string{p.InputPlugin(), "stdin", "http_server", "resource"}, c.Kind)
}

// KeepsOutput is the same for an output.
func (p *Plan) KeepsOutput(c tree.Component) bool {
	_, isWrapper := c.Children(tree.Outputs)
	// A response finds its caller only in the process that has the request.
	return isWrapper || tree.Bool(c.Fields, "propagate_response") || (c.Kind == "http_server" && servesItself(c.Fields)) ||
		slices.Contains([]string{p.OutputPlugin(), "stdout", "drop", "reject", "sync_response", "resource"}, c.Kind)
}

// BentoServerFields are those of an http_server output that the worker's has not.
var BentoServerFields = []string{"stream_format", "heartbeat", "ws_message_type", "write_wait", "pong_wait", "ping_period"}

// servesItself reports whether the worker runs an http_server output with these fields.
func servesItself(fields *yaml.Node) bool {
	needsBento := slices.ContainsFunc(BentoServerFields, func(field string) bool { return tree.Get(fields, field) != nil }) ||
		tree.Get(fields, "cors", "allowed_headers") != nil || tree.Get(fields, "cors", "allowed_methods") != nil
	return tree.Text(fields, "address") == "" || !needsBento
}

// ScansItself reports whether the worker reads the files of an input with these fields.
func (g Gear) ScansItself(fields *yaml.Node) bool {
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

// planDelegation refuses what would answer the bridge in the place of a caller, and lints the plugins that the binary cannot.
func (p *Plan) planDelegation() {
	for _, c := range p.All.Processors {
		if p.Delegates && c.Kind == "sync_response" && strings.HasPrefix(c.Path, "processor_resources") {
			p.fail(c.Path, "with supervise.engine, a sync_response cannot be part of a resource", "move it to pipeline.processors")
		}
	}
	for _, c := range slices.Concat(p.All.Inputs, p.All.Outputs) {
		if !p.Delegates || c.Fields == nil || (c.Kind != p.InputPlugin() && c.Kind != p.OutputPlugin()) {
			continue
		}
		if c.Fields.Kind != yaml.MappingNode || len(c.Fields.Content) > 2 || (len(c.Fields.Content) == 2 && tree.KeyIndex(c.Fields, "name") < 0) {
			p.fail(c.Path, c.Kind+" has one field, name", "write it as in "+c.Kind+": {name: PORT}")
		}
	}
}
