package analyse

import (
	"slices"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// documentKeepers are the processors that hand a message's document on as values, and never as JSON text.
var documentKeepers = []string{
	"benchmark", "bloblang", "bounds_check", "branch", "catch", "crash", "dedupe", "for_each", "group_by", "group_by_value",
	"json_schema", "log", "mapping", "metric", "mutation", "noop", "parallel", "processors", "rate_limit", "resource",
	"retry", "select_parts", "sleep", "split", "switch", "sync_response", "try", "while", "workflow",
}

func keepsDocument(c tree.Component) bool {
	switch c.Kind {
	case "unarchive":
		return slices.Contains([]string{"json_array", "json_map"}, tree.Text(c.Fields, "format"))
	case "cache":
		return slices.Contains([]string{"set", "add", "delete"}, tree.Text(c.Fields, "operator"))
	}
	return slices.Contains(documentKeepers, c.Kind)
}

// KeepsDocuments reports whether only Bloblang can change the type of a value on its way through the gear.
func (p *Plan) KeepsDocuments() bool {
	return !p.Delegates && !slices.ContainsFunc(p.All.Processors, func(c tree.Component) bool { return !keepsDocument(c) })
}

// KnowsBytes reports whether a document may hold bytes. To a query language for JSON they would be null, or a panic.
func (p *Plan) KnowsBytes() bool { return !tree.HasKind(p.All.Processors, "jq", "jmespath") }
