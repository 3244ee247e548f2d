package config

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// The processors that the worker puts round the user's. Each holds them in its field "processors".
const (
	// Across runs one step that may make a result of several messages, lose the mark of a failure, or store a failed message.
	Across = "gearbox_across"
	// Steps runs a list that may split a message, and numbers the parts.
	Steps = "gearbox_steps"
)

// wrapperPath matches what those add to the path of a processor.
var wrapperPath = regexp.MustCompile(`\.` + Across + `\.processors\.0|\.0\.` + Steps + `\.processors`)

// workerProcessors are those that no engine binary can run for the worker.
var workerProcessors = []string{Guard, Respond, Policy, Across, Steps, Inert, "sync_response", "subprocess"}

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

// wrapSplittingLists has the parts numbered of each list that the engine runs. The worker numbers those of its own.
func (p *Plan) wrapSplittingLists() {
	owners := slices.Clone(p.all.outputs)
	if p.Buffer != "" {
		owners = append(owners, tree.Component{Node: tree.Get(p.root, "pipeline"), Path: "pipeline"})
	}
	for _, c := range p.all.outputs {
		if policy, path := c.BatchPolicy(); policy != nil {
			owners = append(owners, tree.Component{Node: policy, Path: path})
		}
	}
	for _, c := range owners {
		if p.all.known.maySplit(tree.Find(c.Node, "", "processors.*")) {
			tree.Set(c.Node, "processors", tree.List(tree.Object(Steps, tree.Object("path", c.Path, "processors", tree.Get(c.Node, "processors")))))
		}
	}
}

// wrapMerges keeps each step that may merge or store from making a good message of a failed one.
func (p *Plan) wrapMerges(run Run) {
	known, wrappers := p.all.known, map[*yaml.Node]func(*yaml.Node) *yaml.Node{}
	handlers, staysApart := p.failureHandlers(), known.picksByPlace(p.root, p.all.processors)
	for _, c := range p.all.processors {
		sort, needed := p.sortOf(c)
		step := known.resolve(c)
		rule := known.ruleFor(step, sort)
		if !run.PassesFailures && known.storesUnawares(c, handlers) {
			if !known.merges(c) {
				sort = StepSingle
			}
			rule, needed = FailedSkip, true
		}
		switch {
		case isResource(c) || !needed:
			// A workflow takes only a bare branch for a resource, so it is the references that are wrapped.
		case !p.Delegates || (keepsProcessor(c) && !c.IsWithin("processor_resources")) || (sort != StepSingle && p.wrapsInWorker(c)):
			ofOne := ""
			if slices.Contains(mappers, step.Kind) {
				ofOne = blobl.OfOneMessage(tree.Text(step.Fields))
			}
			wrappers[c.Node] = func(step *yaml.Node) *yaml.Node {
				return tree.Object(Across, tree.Object("sort", string(sort), "failed", string(rule), "of_one", ofOne,
					"stays_apart", boolean(staysApart), "processors", tree.List(step)))
			}
		case sort == StepArchive:
			wrappers[c.Node] = after(Merge)
		case run.PassesFailures || slices.ContainsFunc(handlers, c.IsWithin):
		case rule == FailedTogether && sort != StepSingle:
			wrappers[c.Node] = failingTogether
		default:
			wrappers[c.Node] = unlessFailed
		}
	}
	for node, wrapper := range wrappers {
		around(node, wrapper)
	}
}

func (k knowledge) ruleFor(step tree.Component, sort StepSort) FailedRule {
	switch {
	case anyBloblang(step.Node, blobl.Facts.ReadsOthersErrors):
		return FailedTogether
	case sort == StepContainer || anyBloblang(step.Node, blobl.Facts.ReadsErrors):
		return FailedFilterable
	}
	return FailedApart
}

// storesUnawares reports whether c would put a failed message in a cache, from which a good one could take it,
// outside the handlers. A branch answers for the steps inside it, as they cannot tell that a message had failed.
func (k knowledge) storesUnawares(c tree.Component, handlers []string) bool {
	handles := func(c tree.Component) bool { return slices.ContainsFunc(handlers, c.IsWithin) }
	stores := func(c tree.Component) bool {
		return c.Kind == "cache" && slices.Contains([]string{"set", "add"}, tree.Text(c.Fields, "operator"))
	}
	step := k.resolve(c)
	if slices.Contains(branchers, step.Kind) {
		return !handles(c) && k.any([]tree.Component{step}, nil, func(inner tree.Component) bool { return stores(inner) && !handles(inner) })
	}
	return !handles(c) && stores(step)
}

func boolean(value bool) *yaml.Node { return tree.Literal(strconv.FormatBool(value)) }

var resourcePath = regexp.MustCompile(`^processor_resources\.\d+$`)

func isResource(c tree.Component) bool { return resourcePath.MatchString(c.Path) }

func (p *Plan) sortOf(c tree.Component) (sort StepSort, needsWrapper bool) {
	known := p.all.known
	switch kind := known.resolve(c).Kind; {
	case kind == "retry":
		return StepSingle, true
	case !known.merges(c):
		return StepContainer, p.Delegates && p.wrapsInWorker(c) && known.holdsMerge(c)
	case kind == "archive":
		return StepArchive, true
	}
	return StepUnknown, true
}

// wrapsInWorker reports whether the worker can, and has to, stand round a step that an engine binary runs.
// That costs requests, so it is not done where every batch is one message.
func (p *Plan) wrapsInWorker(c tree.Component) bool {
	nested := slices.ContainsFunc(p.all.processors, func(outer tree.Component) bool { return c.IsWithin(outer.Path) })
	return !nested && (p.Standalone || p.EngineInput || tree.HasKind(p.all.processors, "unarchive", "insert_part"))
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
func (p *Plan) failureHandlers() []string {
	paths := slices.Clone(p.all.exemptOutputs)
	for _, c := range p.all.processors {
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
		for _, c := range p.all.processors {
			if target := p.all.known.resolve(c).Path; c.Kind == "resource" && c.IsWithin(paths[i]) && !slices.Contains(paths, target) {
				paths = append(paths, target)
			}
		}
	}
	return paths
}

// refuseWhole makes any refusal of an output whose processors merge a refusal of all that it was
// given. The engine would name one message of each merge, and take the others for written.
func refuseWhole(outputs []tree.Component) {
	for _, c := range outputs {
		wrap(c.Node, func(output *yaml.Node) *yaml.Node {
			return tree.Object("fallback", tree.List(output, tree.Object("reject", "${! @fallback_error }", "label", Scaffolding)))
		})
	}
}

func (p *Plan) mergingOutputs() []tree.Component {
	return slices.DeleteFunc(slices.Clone(p.all.outputs), func(c tree.Component) bool {
		return !p.all.known.holdsMerge(tree.Find(c.Node, "", "processors.*")...)
	})
}

// cacheNoFailures keeps a cached processor from storing a failed message, which it would give back as a good one.
func (p *Plan) cacheNoFailures(c tree.Component) {
	own := blobl.AsStatements(cmp.Or(tree.Text(c.Fields, "skip_on"), "false"), blobl.ReadFile)
	// The engine asks only the first message of a result.
	tree.Set(c.EditFields(), "skip_on", tree.Scalar(own+"\nroot = if errored().from_all().contains(true) { true }"))
}

// guardJoin keeps failed messages out of a sequence's join, which would drop their mark.
func (p *Plan) guardJoin(c tree.Component) {
	if kind := tree.Text(c.Fields, "sharded_join", "type"); c.Kind == "sequence" && kind != "" && kind != "none" {
		children, _ := c.Children(tree.Inputs)
		for _, child := range children {
			p.addGuard(child.Node, GuardEarly, child.Path)
		}
	}
}
