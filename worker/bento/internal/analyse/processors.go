package analyse

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// What is known of the engine's processors. One that no list names, such as a
// plugin, may read across a batch, split a message and reorder the parts.
var (
	mappers = []string{"bloblang", "mapping", "mutation"}
	// singles make each result of one message, unless Bloblang in their fields reads others.
	singles = append([]string{
		"cache", "command", "compress", "decompress", "file", "grok", "http", "insert_part", "jmespath", "jq", "json_schema",
		"msgpack", "parse_log", "protobuf", "subprocess", "template", "unarchive", "xml",
	}, mappers...)
	// passers hand messages on as they are, or not at all.
	passers = []string{
		"benchmark", "bounds_check", "crash", "dedupe", "group_by_value", "log", "metric", "noop", "rate_limit",
		"select_parts", "sleep", "split", "sync_response",
	}
	// isolators give their children one message at a time.
	isolators = []string{"cached", "catch", "for_each", "parallel", "retry", "try"}
	// branchers hide failures from their children, and pair the results with their messages by position.
	branchers = []string{"branch", "workflow"}
)

// Knowledge answers what a processor may do.
type Knowledge struct {
	// resources holds the processor resources by label.
	resources map[string]tree.Component
}

// Resolve follows a reference to a resource. One that leads nowhere stays as it is.
func (k Knowledge) Resolve(c tree.Component) tree.Component {
	for range len(k.resources) {
		target, found := k.resources[tree.Text(c.Fields)]
		if c.Kind != "resource" || !found {
			break
		}
		c = target
	}
	return c
}

// inside returns the processors that c runs itself, resources included.
func (k Knowledge) inside(c tree.Component) []tree.Component {
	children, _ := c.Children(tree.Processors)
	for _, field := range []string{"order", "branch_resources"} {
		if names := tree.Get(c.Fields, field); c.Kind == "workflow" && names != nil {
			tree.EachScalar(names, func(name *yaml.Node) {
				if target, found := k.resources[name.Value]; found {
					children = append(children, target)
				}
			})
		}
	}
	return children
}

// Any reports whether holds is true of one of the processors or of what they run, other than beneath the opaque kinds.
func (k Knowledge) Any(processors []tree.Component, opaque []string, holds func(tree.Component) bool) bool {
	seen := map[*yaml.Node]bool{}
	for rest := slices.Clone(processors); len(rest) > 0; rest = rest[1:] {
		c := k.Resolve(rest[0])
		if seen[c.Node] || slices.Contains(opaque, c.Kind) {
			continue
		}
		if holds(c) {
			return true
		}
		seen[c.Node], rest = true, append(rest, k.inside(c)...)
	}
	return false
}

func isKnown(c tree.Component) bool {
	_, isWrapper := tree.Processors[c.Kind]
	return isWrapper || c.Kind == "archive" || isSingle(c) || slices.Contains(passers, c.Kind)
}

// mergesItself reports whether c, apart from the processors in it, may make a result of several messages.
func (k Knowledge) mergesItself(c tree.Component) bool {
	switch {
	case c.Kind == "branch":
		return k.mapsAcross(c.Fields)
	case c.Kind == "workflow":
		return slices.ContainsFunc(tree.Find(c.Fields, "", "branches.*"), func(branch tree.Component) bool { return k.mapsAcross(branch.Node) })
	case isSingle(c):
		return tree.Bool(c.Fields, "batch_as_multipart") || AnyBloblang(c.Node, blobl.Facts.ReadsOthers)
	}
	return c.Kind == "archive" || !isKnown(c)
}

func (k Knowledge) mapsAcross(branch *yaml.Node) bool {
	return blobl.Mapping(tree.Text(branch, "request_map")).ReadsOthers() || blobl.Mapping(tree.Text(branch, "result_map")).ReadsOthers()
}

// HoldsMerge reports whether a batch that is given to the processors may be merged.
func (k Knowledge) HoldsMerge(processors ...tree.Component) bool {
	return k.Any(processors, isolators, k.mergesItself)
}

// Merges reports whether c is a step that has to be kept from a mix of good and failed messages.
func (k Knowledge) Merges(c tree.Component) bool {
	c = k.Resolve(c)
	return k.mergesItself(c) || (slices.Contains(branchers, c.Kind) && k.HoldsMerge(c))
}

func (k Knowledge) maySplit(processors []tree.Component) bool {
	return k.Any(processors, branchers, func(c tree.Component) bool {
		return c.Kind == "unarchive" || c.Kind == "insert_part" || !isKnown(c) ||
			(c.Kind == "file" && tree.Text(c.Fields, "operation") == "read")
	})
}

// mayReorder reports whether the parts of one payload may come out in other places the next time.
func (k Knowledge) mayReorder(processors []tree.Component) bool {
	return k.Any(processors, nil, func(c tree.Component) bool {
		return slices.Contains([]string{"dedupe", "group_by", "group_by_value"}, c.Kind) || k.mergesItself(c) ||
			(c.Kind == "unarchive" && tree.Text(c.Fields, "format") == "json_map") || AnyBloblang(c.Node, blobl.Facts.Unordered)
	})
}

// PicksByPlace reports whether anything in a config may keep or drop a message for its place in a batch.
func (k Knowledge) PicksByPlace(root *yaml.Node, processors []tree.Component) bool {
	return tree.HasKind(processors, "select_parts") || AnyBloblang(root, blobl.Facts.PicksByPlace)
}

// IsResource reports whether c is itself one of the processor resources.
func IsResource(c tree.Component) bool {
	index, found := strings.CutPrefix(c.Path, "processor_resources.")
	return found && !strings.Contains(index, ".")
}

// IsMapper reports whether c is Bloblang and nothing more.
func IsMapper(c tree.Component) bool { return slices.Contains(mappers, c.Kind) }

// IsBrancher reports whether c hides failures from its children, and pairs their results with its messages by position.
func IsBrancher(c tree.Component) bool { return slices.Contains(branchers, c.Kind) }

func isSingle(c tree.Component) bool {
	_, isConnector := linked.Processors[c.Kind]
	return isConnector || slices.Contains(singles, c.Kind)
}

// coalesces reports whether c is a connector that may be given what is waiting as one batch, or a branch round just one.
func (k Knowledge) coalesces(c tree.Component) bool {
	c = k.Resolve(c)
	if inner := k.inside(c); c.Kind == "branch" && len(inner) == 1 {
		c = k.Resolve(inner[0])
	}
	return linked.Processors[c.Kind].Coalesces
}
