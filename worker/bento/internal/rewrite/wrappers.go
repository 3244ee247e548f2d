package rewrite

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Across is the processor that the worker puts round a step that may make a result of several messages,
// lose the mark of a failure, or store a failed message. It holds that step in its field "processors".
const Across = "gearbox_across"

// merge stands before an archive in an engine binary until it is spelled out.
const merge = "gearbox_merge"

// workerProcessors are those that no engine binary can run for the worker.
var workerProcessors = []string{Guard, Respond, Across, Inert, "sync_response", "subprocess"}

// StepSort says what is known of the step in an Across.
type StepSort string

// The sorts of step.
const (
	// StepUnknown may do anything.
	StepUnknown StepSort = "unknown"
	// StepArchive is the archive processor.
	StepArchive StepSort = "archive"
	// StepSingle treats messages singly.
	StepSingle StepSort = "single"
	// StepContainer holds a step that merges, and perhaps a catch.
	StepContainer StepSort = "container"
)

// FailedRule says how the step in an Across gets failed messages.
type FailedRule string

// The rules for failed messages.
const (
	// FailedApart gives it them as a batch of their own, of which it may not drop all.
	FailedApart FailedRule = "apart"
	// FailedFilterable is FailedApart for a step that may drop them on purpose.
	FailedFilterable FailedRule = "filterable"
	// FailedTogether leaves them among the good ones, for a step that asks after its neighbours' failures.
	FailedTogether FailedRule = "together"
	// FailedSkip has them pass it by.
	FailedSkip FailedRule = "skip"
)

// around makes processor the child of another. Its label stays with it.
func around(processor *yaml.Node, outer func(original *yaml.Node) *yaml.Node) {
	original := *processor
	*processor = *outer(&original)
}

// wrapMerges keeps each step that may merge or store from making a good message of a failed one.
func (cfg *Config) wrapMerges(run Options) {
	known, wrappers := cfg.Known, map[*yaml.Node]func(*yaml.Node) *yaml.Node{}
	handlers, staysApart := cfg.failureHandlers(), known.PicksByPlace(cfg.Root, cfg.All.Processors)
	for _, c := range cfg.All.Processors {
		sort, needed := cfg.sortOf(c)
		step := known.Resolve(c)
		rule := ruleFor(step, sort)
		if !run.PassesFailures && storesUnawares(known, c, handlers) {
			if !known.Merges(c) {
				sort = StepSingle
			}
			rule, needed = FailedSkip, true
		}
		switch {
		case analyse.IsResource(c) || !needed:
			// A workflow takes only a bare branch for a resource, so it is the references that are wrapped.
		case !cfg.Delegates || (keepsProcessor(c) && !c.IsWithin("processor_resources")) || (sort != StepSingle && cfg.wrapsInWorker(c)):
			ofOne := ""
			if analyse.IsMapper(step) {
				ofOne = blobl.OfOneMessage(tree.Text(step.Fields))
			}
			wrappers[c.Node] = func(step *yaml.Node) *yaml.Node {
				return tree.Object(Across, tree.Object("sort", string(sort), "failed", string(rule), "of_one", ofOne,
					"stays_apart", boolean(staysApart), "processors", tree.List(step)))
			}
		case sort == StepArchive:
			wrappers[c.Node] = after(merge)
		case run.PassesFailures || slices.ContainsFunc(handlers, c.IsWithin):
		case rule == FailedTogether && sort != StepSingle:
			wrappers[c.Node] = failingTogether
		default:
			wrappers[c.Node] = unlessFailed
		}
	}
	for _, c := range cfg.All.Processors {
		if wrapper := wrappers[c.Node]; wrapper != nil {
			around(c.Node, wrapper)
			cfg.noteWrapper(c)
		}
	}
}

func ruleFor(step tree.Component, sort StepSort) FailedRule {
	switch {
	case analyse.AnyBloblang(step.Node, blobl.Facts.ReadsOthersErrors):
		return FailedTogether
	case sort == StepContainer || analyse.AnyBloblang(step.Node, blobl.Facts.ReadsErrors):
		return FailedFilterable
	}
	return FailedApart
}

// storesUnawares reports whether c would put a failed message in a cache, from which a good one could take it,
// outside the handlers. A branch answers for the steps inside it, as they cannot tell that a message had failed.
func storesUnawares(k analyse.Knowledge, c tree.Component, handlers []string) bool {
	handles := func(c tree.Component) bool { return slices.ContainsFunc(handlers, c.IsWithin) }
	stores := func(c tree.Component) bool {
		return c.Kind == "cache" && slices.Contains([]string{"set", "add"}, tree.Text(c.Fields, "operator"))
	}
	step := k.Resolve(c)
	if analyse.IsBrancher(step) {
		return !handles(c) && k.Any([]tree.Component{step}, nil, func(inner tree.Component) bool { return stores(inner) && !handles(inner) })
	}
	return !handles(c) && stores(step)
}

func boolean(value bool) *yaml.Node { return tree.Literal(strconv.FormatBool(value)) }

func (cfg *Config) sortOf(c tree.Component) (sort StepSort, needsWrapper bool) {
	known := cfg.Known
	switch kind := known.Resolve(c).Kind; {
	case kind == "retry":
		return StepSingle, true
	case !known.Merges(c):
		return StepContainer, cfg.Delegates && cfg.wrapsInWorker(c) && known.HoldsMerge(c)
	case kind == "archive":
		return StepArchive, true
	}
	return StepUnknown, true
}

// wrapsInWorker reports whether the worker can, and has to, stand round a step that an engine binary runs.
// That costs requests, so it is not done where every batch is one message.
func (cfg *Config) wrapsInWorker(c tree.Component) bool {
	nested := slices.ContainsFunc(cfg.All.Processors, func(outer tree.Component) bool { return c.IsWithin(outer.Path) })
	return !nested && (cfg.Holds || cfg.OwnInput || tree.HasKind(cfg.All.Processors, "unarchive", "insert_part"))
}

// unlessFailed has this gear's failed messages pass a step by, in an engine binary.
func unlessFailed(step *yaml.Node) *yaml.Node {
	check := `!errored() || error().contains("` + Carried + InheritedMark + `")`
	return tree.Object("switch", tree.List(tree.Object("check", check, "processors", tree.List(step))))
}

// failingTogether fails all of a batch before a step if this gear has failed any of it, in an engine binary.
func failingTogether(step *yaml.Node) *yaml.Node {
	failAll := `let own = error().from_all().filter(e -> e != null && !e.contains("` + Carried + InheritedMark + `"))
root = if $own.length() > 0 && !$own.contains(error().or("")) { throw($own.index(0)) }`
	return tree.Object("processors", tree.List(tree.Object("mapping", failAll), step))
}

// after returns what puts one of our processors before another, and leaves the rest of its list at their indexes.
func after(kind string) func(*yaml.Node) *yaml.Node {
	return func(step *yaml.Node) *yaml.Node {
		return tree.Object("processors", tree.List(tree.Object(kind, tree.Object()), step))
	}
}

// failureHandlers returns the paths beneath which processors are meant to get failed messages.
func (cfg *Config) failureHandlers() []string {
	paths := slices.Clone(cfg.ExemptOutputs)
	for _, c := range cfg.All.Processors {
		if c.Kind == "catch" || (c.Kind == "while" && asksAfterErrors(tree.Text(c.Fields, "check"))) {
			paths = append(paths, c.Path)
		}
		for i, entry := range tree.Items(c.Fields) {
			if asksAfterErrors(tree.Text(entry, "check")) {
				paths = append(paths, c.Path+"."+c.Kind+"."+strconv.Itoa(i))
			}
		}
	}
	for i := 0; i < len(paths); i++ {
		for _, c := range cfg.All.Processors {
			if target := cfg.Known.Resolve(c).Path; c.Kind == "resource" && c.IsWithin(paths[i]) && !slices.Contains(paths, target) {
				paths = append(paths, target)
			}
		}
	}
	return paths
}

// asksAfterErrors reports whether a check is known to ask if, why or where a message has failed.
func asksAfterErrors(check string) bool {
	facts := blobl.Mapping(check)
	return facts.Parsed() && facts.ReadsErrors()
}
