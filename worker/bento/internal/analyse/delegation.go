package analyse

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// KeepsInput reports whether the worker runs an input of a gear that has an engine binary.
func (p *Plan) KeepsInput(c tree.Component) bool {
	_, isWrapper := c.Children(tree.Inputs)
	return isWrapper || (c.Kind == "file" && p.ScansItself(c.Fields)) ||
		slices.Contains([]string{p.InputPlugin(), "stdin", "file_tail", "http_server", "resource"}, c.Kind)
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

// MayBeSlow reports whether any processor may wait for something, and not just compute.
func (p *Plan) MayBeSlow() bool {
	return slices.ContainsFunc(p.All.Processors, func(c tree.Component) bool {
		return !slices.Contains(stateless, c.Kind) && !slices.Contains([]string{"log", "metric", "resource"}, c.Kind)
	})
}

// pipelined are the outputs that write a batch just as they would its messages one by one, only sooner.
var pipelined = []string{"redis_list", "redis_pubsub", "redis_streams"}

// planPipelining has a binary's outputs take what is waiting as one batch, where that changes no result.
// A gear that batches is given more messages at once, so it is not done where anything else may be slow.
func (p *Plan) planPipelining() {
	outputs := slices.DeleteFunc(slices.Clone(p.All.Outputs), func(c tree.Component) bool { return p.KeepsOutput(c) || c.Kind == "file" })
	if !p.Delegates || p.Holds || p.MayBeSlow() || !allPipeline(outputs) {
		return
	}
	const count, period = 128, time.Microsecond
	for _, c := range outputs {
		tree.Set(c.Fields, "batching", tree.Object(
			"count", tree.Literal(strconv.Itoa(count)), "byte_size", tree.Literal(strconv.Itoa(proto.BatchBytes)), "period", period.String()))
		p.Holds, p.Hold, p.HoldCount = true, period, count
	}
}

// allPipeline holds only of outputs with no interpolated field, for which nothing about one message can have the others refused.
func allPipeline(outputs []tree.Component) bool {
	return !slices.ContainsFunc(outputs, func(c tree.Component) bool {
		if !slices.Contains(pipelined, c.Kind) || c.Fields == nil || c.Fields.Kind != yaml.MappingNode || tree.Get(c.Fields, "batching") != nil {
			return true
		}
		interpolates := false
		tree.EachScalar(c.Fields, func(text *yaml.Node) { interpolates = interpolates || strings.Contains(text.Value, "${!") })
		return interpolates
	})
}

// planDelegation refuses what would answer the bridge in the place of a caller, and lints the plugins that the binary cannot.
func (p *Plan) planDelegation() {
	p.planPipelining()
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
