package line

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/purity"
	"github.com/gearbox-project/gearbox/worker/bento/internal/run"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A list is one of processors in a config.
type list struct {
	node *yaml.Node
	path string
}

func listsOf(c tree.Component) []list {
	if len(tree.Items(c.Node, "processors")) == 0 {
		return nil
	}
	return []list{{node: tree.Get(c.Node, "processors"), path: c.Path + ".processors"}}
}

// chains makes chains of one plan's lists. A list that is part of several has one set of processors.
type chains struct {
	env   *Env
	plan  *analyse.Plan
	sinks *sink.Env
	built map[*yaml.Node][]run.Step
}

func (e *Env) chainsOf(plan *analyse.Plan) *chains {
	c := &chains{env: e, plan: plan, sinks: new(e.Sinks), built: map[*yaml.Node][]run.Step{}}
	c.sinks.Processors = func(t *sink.Tree, node *yaml.Node, path string, asOne bool, next sink.Sink) (sink.Sink, error) {
		if len(tree.Items(node)) == 0 {
			return next, nil
		}
		return c.stage(t, []list{{node: node, path: path}}, asOne, 1, next)
	}
	return c
}

func (c *chains) stage(t *sink.Tree, lists []list, asOne bool, threads int, next sink.Sink) (sink.Sink, error) {
	if len(lists) == 0 {
		return next, nil
	}
	chain, err := c.chain(t, lists, t.WhileOpen(next))
	if err != nil {
		return nil, err
	}
	chain.AsOne = asOne
	// Two chains that may both split one input must not keep its parts under one name.
	chain.Path = strings.TrimSuffix(lists[0].path, ".processors")
	stage := c.env.Run.NewStage(chain, threads)
	t.OnClose(func(context.Context) error {
		stage.Close()
		return nil
	})
	return t.WhileOpen(stage), nil
}

func (c *chains) chain(t *sink.Tree, lists []list, next sink.Sink) (*run.Chain, error) {
	plan := c.plan
	chain := &run.Chain{Next: next, KeepsPartOrder: true, Parses: plan.OutputReadsDocuments() && !plan.Windows}
	var nodes []*yaml.Node
	for _, l := range lists {
		steps, err := c.steps(t, l)
		if err != nil {
			return nil, err
		}
		facts := plan.List(l.node)
		chain.Steps, nodes = append(chain.Steps, steps...), append(nodes, l.node)
		chain.Splits, chain.Reorders = chain.Splits || facts.Splits, chain.Reorders || facts.Reorders
		chain.Final = chain.Final || (l.path == "pipeline.processors" && !plan.OutputTakesFailures())
		if facts.Dedupes && plan.Delegates {
			chain.Retries = &run.Retries{Lasting: plan.DedupesAcrossRestarts}
		}
	}
	chain.KeepsPartOrder = !chain.Reorders && (len(lists) == 0 || !plan.ReordersBefore(lists[0].path))
	if c.env.Bulk != nil {
		chain.Bulk = c.env.Bulk(nodes...)
	}
	return chain, nil
}

func (c *chains) steps(t *sink.Tree, l list) ([]run.Step, error) {
	if steps, ok := c.built[l.node]; ok {
		return steps, nil
	}
	processors, err := c.sinks.Builder.Processors(l.path, l.node)
	if err != nil {
		return nil, err
	}
	steps := make([]run.Step, len(processors))
	written := c.plan.List(l.node).Steps
	for i := range processors {
		t.OnClose(processors[i].Close)
		steps[i] = run.Step{Processor: processors[i]}
		if c.plan.Delegates || i >= len(written) {
			continue // What stands there only leads to the binary, or is a join's guard.
		}
		known := written[i]
		steps[i].Step, steps[i].Pure = known, known.Stateless && purity.IsPureFacts(known.Facts, c.env.Bloblang)
		at := tree.At(l.node.Content[i], l.path+"."+strconv.Itoa(i))
		if steps[i].Pure && analyse.IsMapper(at) {
			if steps[i].Executor, err = c.env.Bloblang.Parse(tree.Text(at.Fields)); err != nil {
				return nil, err
			}
			// Each message is a batch of its own to the engine.
			for _, prefix := range []string{"processor_", "processor_batch_"} {
				steps[i].Received = append(steps[i].Received, c.sinks.Counter(prefix+"received", at))
				steps[i].Sent = append(steps[i].Sent, c.sinks.Counter(prefix+"sent", at))
			}
		}
	}
	c.built[l.node] = slices.Clip(steps)
	return steps, nil
}
