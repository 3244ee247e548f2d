package config

import "slices"

// documentKeepers are the processors that hand a message's document on as values, and never as JSON text.
var documentKeepers = []string{
	"bloblang", "bounds_check", "branch", "catch", "dedupe", "for_each", "group_by", "group_by_value", "log", "mapping",
	"metric", "mutation", "noop", "parallel", "processors", "rate_limit", "resource", "retry", "select_parts", "sleep",
	"split", "switch", "sync_response", "try", "while", "workflow",
}

// KeepsDocuments reports whether only Bloblang can change the type of a value on its way through the gear.
func (p *Plan) KeepsDocuments() bool {
	return !p.Delegates && !slices.ContainsFunc(p.all.processors, func(c component) bool { return !slices.Contains(documentKeepers, c.kind) })
}

// KnowsBytes reports whether a document may hold bytes. To a query language for JSON they would be null, or a panic.
func (p *Plan) KnowsBytes() bool { return !hasKind(p.all.processors, "jq", "jmespath") }
