package sink

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Place is what the outputs around an output mean for it.
type Place struct {
	// exempt: they asked for failed messages. caught: one of them may deal with a refusal.
	exempt, caught bool
}

// Output builds an output, with its processors and its batch policy.
func (t *Tree) Output(c tree.Component, at Place) (Sink, error) {
	next, err := t.Bare(c, at)
	if err != nil {
		return nil, err
	}
	return t.processors(tree.Get(c.Node, "processors"), c.Path+".processors", false, next)
}

func (t *Tree) processors(list *yaml.Node, path string, asOne bool, next Sink) (Sink, error) {
	if len(tree.Items(list)) == 0 {
		return next, nil
	}
	stage, err := t.env.Processors(t, list, path, asOne, next)
	return t.WhileOpen(stage), err
}

// Bare is Output for a caller that runs the output's own processors itself.
func (t *Tree) Bare(c tree.Component, at Place) (Sink, error) {
	at.exempt = at.exempt || t.env.PortOf(c) == proto.PortError
	next, err := t.body(c, at)
	policy, path := c.BatchPolicy()
	if err != nil || policy == nil {
		return next, err
	}
	// No failed message is to count towards a batch that it cannot be part of, or to be merged into one.
	_, isWrapper := c.Children(tree.Outputs)
	guarded := !at.exempt && (!isWrapper || len(tree.Items(policy, "processors")) > 0)
	if guarded && isWrapper {
		next = t.env.Guard(next)
	}
	if next, err = t.Policy(policy, path, next); err != nil || !guarded {
		return next, err
	}
	return t.env.Guard(next), nil
}

// Policy builds the batch policy at path, with its processors.
func (t *Tree) Policy(policy *yaml.Node, path string, next Sink) (Sink, error) {
	next, err := t.processors(tree.Get(policy, "processors"), path+".processors", true, next)
	if err != nil {
		return nil, err
	}
	return t.newBatcher(policy, path, next)
}

func (t *Tree) body(c tree.Component, at Place) (Sink, error) {
	children, _ := c.Children(tree.Outputs)
	switch c.Kind {
	case "broker":
		return t.broker(c, children, at)
	case "switch":
		return t.switcher(c, at)
	case "fallback":
		return t.fallback(c, children, at)
	case "retry":
		return t.retrying(children[0], at, backOffOf(c.Fields))
	case "drop_on":
		return t.dropOn(c, children[0], at)
	case "reject_errored":
		to, err := t.Output(children[0], at)
		if at.caught {
			return rejectErrored(to), err
		}
		return t.env.Guard(rejectErrored(to)), err // A failure of this gear's keeps its own reason and place.
	case "reject":
		words, err := service.NewInterpolatedString(tree.Text(c.Fields))
		return reject(words), err
	case "resource":
		return t.resource(tree.Text(c.Fields), at)
	case "dynamic":
		return t.env.Dynamic(c, at)
	}
	return t.guardedLeaf(c, at)
}

func (t *Tree) branch(c tree.Component, at Place, retried bool) (Sink, error) {
	if retried {
		return t.retrying(c, at, endlessBackOff)
	}
	return t.Output(c, at)
}

func (t *Tree) broker(c tree.Component, children []tree.Component, at Place) (Sink, error) {
	pattern := cmp.Or(tree.Text(c.Fields, "pattern"), "fan_out")
	var outputs []Sink
	for range max(1, tree.Int(c.Fields, "copies")) {
		for _, child := range children {
			to, err := t.branch(child, at, pattern == "fan_out" || pattern == "fan_out_sequential")
			if err != nil {
				return nil, err
			}
			outputs = append(outputs, to)
		}
	}
	switch {
	case len(outputs) == 1:
		return outputs[0], nil
	case pattern == "round_robin":
		return roundRobin(outputs), nil
	case pattern == "greedy":
		return greedy(outputs), nil
	case strings.HasPrefix(pattern, "fan_out_sequential"):
		return inTurn(outputs), nil
	}
	return fanOut(outputs), nil
}

func (t *Tree) switcher(c tree.Component, at Place) (Sink, error) {
	s := &switcher{env: t.env, path: c.Path + ".switch", refuses: at.caught && tree.Bool(c.Fields, "strict_mode")}
	for i, entry := range tree.Items(c.Fields, "cases") {
		path, text, within := s.path+".cases."+strconv.Itoa(i), tree.Text(entry, "check"), at
		within.exempt = at.exempt || analyse.AsksForFailures(c, i)
		test, err := t.env.newCheck(text, path)
		if err != nil {
			return nil, err
		}
		to, err := t.branch(tree.At(tree.Get(entry, "output"), path+".output"), within, tree.Bool(c.Fields, "retry_until_success"))
		if err != nil {
			return nil, err
		}
		s.cases = append(s.cases, switchCase{check: test, continues: tree.Bool(entry, "continue"), to: to})
	}
	return s, nil
}

func (t *Tree) fallback(c tree.Component, children []tree.Component, at Place) (_ Sink, err error) {
	outputs := make([]Sink, len(children))
	for i := 0; i < len(children) && err == nil; i++ {
		outputs[i], err = t.Output(children[i], Place{
			exempt: at.exempt || analyse.AsksForFailures(c, i), caught: at.caught || i+1 < len(children),
		})
	}
	return fallback(outputs), err
}

func backOffOf(fields *yaml.Node) backOff {
	how := endlessBackOff
	how.retries = tree.Int(fields, "max_retries")
	for key, value := range map[string]*time.Duration{"initial_interval": &how.first, "max_interval": &how.longest, "max_elapsed_time": &how.limit} {
		if tree.Get(fields, "backoff", key) != nil {
			*value = tree.Duration(fields, "backoff", key)
		}
	}
	return how
}

func (t *Tree) dropOn(c, child tree.Component, at Place) (Sink, error) {
	to, err := t.Output(child, Place{exempt: at.exempt, caught: true})
	if patience := tree.Duration(c.Fields, "back_pressure"); patience > 0 {
		to = &impatient{env: t.env, to: to, patience: patience}
	}
	var patterns []*regexp.Regexp
	for _, text := range tree.Items(c.Fields, "error_patterns") {
		pattern, patternErr := regexp.Compile(text.Value)
		patterns, err = append(patterns, pattern), cmp.Or(err, patternErr)
	}
	return t.env.dropOn(c.Path, tree.Bool(c.Fields, "error"), patterns, to), err
}

type resourceUse struct {
	label string
	at    Place
}

// resource builds an output resource once for each sort of place that names it. They all end in the same leaves.
func (t *Tree) resource(label string, at Place) (Sink, error) {
	use := resourceUse{label, at}
	c, exists := t.env.Resources[label]
	switch built, begun := t.resources[use]; {
	case !exists:
		return nil, fmt.Errorf("output resource '%s' was not found", label)
	case built != nil:
		t.policyUses += t.policiesIn[label]
		return built, nil
	case begun:
		return nil, hint.Wrap(fmt.Errorf("the output resource %q leads to itself", label), "have it end in an output")
	}
	t.resources[use] = nil
	before := t.policyUses
	built, err := t.Output(c, at)
	t.resources[use], t.policiesIn[label] = built, t.policyUses-before
	return built, err
}

// interpolated returns the fields of an output that can make one message unwritable for good.
func interpolated(fields *yaml.Node) (found []*service.InterpolatedString) {
	tree.EachScalar(fields, func(text *yaml.Node) {
		if !strings.Contains(text.Value, "${!") || blobl.Interpolation(text.Value).ReadsOthers() {
			return
		}
		// An engine binary may have Bloblang that the worker has not.
		if field, err := service.NewInterpolatedString(text.Value); err == nil {
			found = append(found, field)
		}
	})
	return found
}
