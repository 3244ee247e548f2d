package analyse

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// List is what is known of a list of processors.
type List struct {
	Steps []Step
	// Splits: it may make several messages of one. Reorders: the parts of one payload may come out in other places the next time.
	Splits, Reorders bool
	Dedupes          bool
}

// Step is what is known of one processor, with all that it runs.
type Step struct {
	// Mapping is its Bloblang, if that is all there is to it.
	Mapping string
	Mutates bool
	// Stateless: it keeps no state and has no effects, unless its Bloblang does.
	Stateless bool
	Facts     blobl.Facts
	// Alters: it calls assign, which changes the document that it is called on, though not the bytes that the document came of.
	Alters bool
	// Coalesces: it gives one result for each message, and the same whether they come singly or together.
	Coalesces bool
	// These say in which form it will probably want a message.
	ReadsDocument, ReadsBytes bool
}

var (
	documentReaders = []string{"jmespath", "jq", "json_schema", "mutation", "template"}
	byteReaders     = []string{"bounds_check", "command", "compress", "decompress", "grok", "http", "parse_log", "protobuf", "subprocess", "xml"}
	stateless       = slices.Concat(mappers, []string{
		"archive", "bounds_check", "branch", "catch", "compress", "decompress", "for_each", "grok", "group_by", "group_by_value",
		"insert_part", "jmespath", "jq", "json_schema", "msgpack", "noop", "parse_log", "processors", "protobuf", "select_parts",
		"split", "switch", "sync_response", "try", "unarchive", "while", "workflow", "xml",
	})
	// blindToMeta are the processors that read metadata only through Bloblang.
	blindToMeta = append([]string{"cache", "dedupe", "file", "log", "metric", "parallel", "rate_limit", "resource", "retry", "sleep"},
		slices.DeleteFunc(slices.Clone(stateless), func(kind string) bool { return kind == "sync_response" })...)
)

// learnLists describes every list now, as a rewriting will hide what is in them.
func (p *Plan) learnLists() {
	p.lists = map[*yaml.Node]List{}
	p.reorders = p.Known.mayReorder(p.All.Processors)
	p.reordersEarly = p.Known.mayReorder(slices.DeleteFunc(slices.Clone(p.All.Processors), func(c tree.Component) bool {
		return strings.HasPrefix(c.Path, "output") || strings.HasPrefix(c.Path, "processor_resources")
	}))
	owners := []*yaml.Node{tree.Get(p.Root, "pipeline")}
	for _, c := range slices.Concat(p.All.Inputs, p.All.Outputs, []tree.Component{p.All.Buffer}) {
		policy, _ := c.BatchPolicy()
		owners = append(owners, c.Node, policy)
	}
	for _, owner := range owners {
		if list := tree.Get(owner, "processors"); list != nil {
			p.lists[list] = p.describe(tree.Find(list, "", "*"))
		}
	}
}

// List returns what is known of one of the config's lists of processors, as the user wrote it.
func (p *Plan) List(list *yaml.Node) List { return p.lists[list] }

func (p *Plan) describe(processors []tree.Component) List {
	k := p.Known
	list := List{Splits: k.maySplit(processors), Reorders: k.mayReorder(processors)}
	for _, c := range processors {
		step := Step{Stateless: true, Facts: factsOf(c.Node)}
		if slices.Contains(mappers, c.Kind) && c.Fields != nil {
			step.Mapping, step.Mutates = c.Fields.Value, c.Kind == "mutation"
		}
		k.Any([]tree.Component{c}, nil, func(inner tree.Component) bool {
			if IsResource(inner) {
				step.Facts = step.Facts.With(factsOf(inner.Node))
			}
			step.Stateless = step.Stateless && (isStateless(inner) || p.onlyLooksUp(inner))
			list.Dedupes = list.Dedupes || inner.Kind == "dedupe"
			document, bytes := formsRead(inner)
			step.ReadsDocument, step.ReadsBytes = step.ReadsDocument || document, step.ReadsBytes || bytes
			return false
		})
		step.ReadsDocument, step.ReadsBytes = step.ReadsDocument || step.Facts.ReadsDocument(), step.ReadsBytes || step.Facts.ReadsBytes()
		step.Alters = slices.Contains(slices.Collect(step.Facts.Calls()), blobl.Call{Name: "assign", IsMethod: true})
		step.Coalesces = k.coalesces(c) && !step.Facts.UsesBatch()
		list.Steps = append(list.Steps, step)
	}
	return list
}

// isStateless takes a template with functions for impure: Sprig's set may change an object that one returns to every message.
func isStateless(c tree.Component) bool {
	return slices.Contains(stateless, c.Kind) || (c.Kind == "template" && tree.Get(c.Fields, "functions") == nil)
}

func formsRead(c tree.Component) (document, bytes bool) {
	switch c.Kind {
	case "file":
		return false, tree.Text(c.Fields, "operation") == "write"
	case "msgpack":
		document = tree.Text(c.Fields, "operator") == "from_json"
		return document, !document
	case "archive", "unarchive":
		document = slices.Contains([]string{"json_array", "json_map"}, tree.Text(c.Fields, "format"))
		return document, !document
	}
	return slices.Contains(documentReaders, c.Kind), slices.Contains(byteReaders, c.Kind)
}

// onlyLooksUp reports whether c gets from a cache in memory that nothing in the gear changes.
func (p *Plan) onlyLooksUp(c tree.Component) bool {
	gets := func(c tree.Component) bool { return c.Kind == "cache" && tree.Text(c.Fields, "operator") == "get" }
	label := tree.Text(c.Fields, "resource")
	isFixed := func(cache tree.Component) bool {
		return cache.Kind == "memory" && tree.Text(cache.Node, "label") == label
	}
	if !gets(c) || len(p.Dynamics) > 0 || !slices.ContainsFunc(tree.Find(p.Root, "", "cache_resources.*"), isFixed) {
		return false
	}
	others := -1 // Its label.
	tree.EachScalar(p.Root, func(text *yaml.Node) {
		if text.Value == label {
			others++
		}
	})
	for _, other := range p.All.Processors {
		if gets(other) && tree.Text(other.Fields, "resource") == label {
			others--
		}
	}
	return others == 0 && !AnyBloblang(p.Root, writesToCaches)
}

// factsOf returns those of all the Bloblang in a tree of built-in components.
func factsOf(root *yaml.Node) (facts blobl.Facts) {
	if root == nil {
		return facts
	}
	EachText(root, func(text *yaml.Node, isMapping bool) {
		if isMapping {
			facts = facts.With(blobl.Mapping(text.Value))
		} else {
			facts = facts.With(blobl.Interpolation(text.Value))
		}
	})
	return facts
}

// Sight returns the facts of all of the gear's Bloblang, and whether anything else in it may read metadata.
func (p *Plan) Sight() (facts blobl.Facts, seesAllMeta bool) {
	for _, c := range p.All.Outputs {
		_, isWrapper := c.Children(tree.Outputs)
		blind := isWrapper || slices.Contains([]string{"drop", "file", "reject", "resource", "stdout", p.OutputPlugin()}, c.Kind)
		seesAllMeta = seesAllMeta || !blind
	}
	return factsOf(p.Root), seesAllMeta || p.Delegates || len(p.Dynamics) > 0 ||
		slices.ContainsFunc(p.All.Processors, readsMetaItself)
}

func readsMetaItself(c tree.Component) bool {
	return !slices.Contains(blindToMeta, c.Kind) || (c.Kind == "jq" && strings.Contains(tree.Text(c.Fields, "query"), "$metadata"))
}

// ReadsWholeDocuments reports whether a processor looks into documents other than through Bloblang, or puts one inside another.
func (p *Plan) ReadsWholeDocuments() bool {
	return slices.ContainsFunc(p.All.Processors, func(c tree.Component) bool {
		document, _ := formsRead(c)
		return (document && c.Kind != "mutation") || c.Kind == "workflow"
	})
}

// OutputReadsDocuments reports whether a check or a field of the outputs does.
func (p *Plan) OutputReadsDocuments() bool {
	return slices.ContainsFunc(p.All.Outputs, func(c tree.Component) bool {
		if c.Kind == "switch" {
			return slices.ContainsFunc(tree.Items(c.Fields, "cases"), func(entry *yaml.Node) bool {
				return blobl.Mapping(tree.Text(entry, "check")).ReadsDocument()
			})
		}
		return c.Kind == "file" && blobl.Interpolation(tree.Text(c.Fields, "path")).ReadsDocument()
	})
}

// ReordersBefore reports whether the parts of a payload may have changed places on their way to the list at path.
func (p *Plan) ReordersBefore(path string) bool {
	return p.reordersEarly || (strings.HasPrefix(path, "output") && (p.reorders || len(p.Dynamics) > 0))
}
