package differential

import (
	"fmt"
	"path/filepath"
)

// outputTree generates an output whose leaves are files. The engine fills them in
// one way only, and the differences that docs/bento-gears.md states do not arise.
type outputTree struct {
	dice
	resources []object
	files     []leafFile
	policies  []object
	// shared is the label of a resource that any leaf may refer to.
	shared string
}

type leafFile struct {
	name string
	// unordered is set where messages race each other to the file.
	unordered bool
	fields    object
}

// A spot says what holds for the messages that come to one output of a tree.
type spot struct {
	depth int
	// mayRefuse is set unless a refusal would be retried for ever, or blamed on other messages.
	mayRefuse bool
	// unordered is set where they come in any order, so that nothing may count them.
	unordered bool
	// noPolicy is set where they do not come in one flow, so that a period would cut the batches.
	noPolicy bool
	// batched is set where they come in batches.
	batched bool
	// failed is set where some have failed.
	failed bool
}

// Archived messages keep the metadata n, and a check that fails counts as false.
var routeChecks = []string{`@n.number() % 2 == 0`, `@n.number() % 7 < 2`, `this.kind == "b"`, `this.amount > 60`, `content().length() % 3 == 0`, `false`}

const failingMapping = `root = if @n.number() % 5 == 3 { throw("no " + @n) }`

func (g *outputTree) config() object {
	top := spot{depth: 3, mayRefuse: true}
	config := object{}
	if g.oneIn(4) {
		config["pipeline"] = object{"processors": []object{{"mapping": failingMapping}}}
		config["output"] = g.failureHandler(top)
	} else {
		config["output"] = g.wrapper(top)
	}
	if g.resources != nil {
		config["output_resources"] = g.resources
	}
	return config
}

// aim points the leaves at a directory, and gives each batch policy a period, or none for "".
func (g *outputTree) aim(dir, period string) {
	for _, file := range g.files {
		file.fields["path"] = filepath.Join(dir, file.name)
	}
	for _, policy := range g.policies {
		policy["period"] = period
	}
}

func (g *outputTree) output(at spot) object {
	var steps []object
	if g.oneIn(3) {
		steps, at = g.processors(at)
	}
	var output object
	switch n := g.roll(10); {
	case n < 4 || (at.depth <= 0 && n < 8):
		output = g.file(at)
	case n == 9 && at.mayRefuse:
		output = g.reject()
	case n >= 8:
		output = g.sharedFile()
	case n == 7 && !at.failed:
		output, steps = g.failureHandler(at), append(steps, object{"mapping": failingMapping})
	default:
		output = g.wrapper(at)
	}
	if steps != nil {
		output["processors"] = steps
	}
	return output
}

// processors returns steps that never fail, and what holds after them.
func (g *outputTree) processors(at spot) ([]object, spot) {
	if g.oneIn(5) {
		at.batched, at.mayRefuse = true, false
		return []object{{"mapping": `root = content().string() + "\n" + @n`}, {"unarchive": object{"format": "lines"}}}, at
	}
	return []object{{"mapping": pick(g.dice,
		`root = content().uppercase()`,
		`root = this.assign({"seen": @n}).catch(content())`,
		`root = if @n.number() % 3 == 0 { deleted() }`,
		`root = "%s, after %v".format(content(), @fallback_error)`,
		`root = "%s, %d of %d".format(content(), batch_index(), batch_size())`,
	)}}, at
}

func (g *outputTree) file(at spot) object {
	file := leafFile{name: fmt.Sprint("file", len(g.files)), unordered: at.unordered, fields: object{}}
	g.files = append(g.files, file)
	return object{"file": file.fields}
}

func (g *outputTree) sharedFile() object {
	if g.shared == "" {
		g.shared = g.addResource(g.file(spot{unordered: true}))
	}
	return object{"resource": g.shared}
}

func (g *outputTree) addResource(output object) (label string) {
	label = fmt.Sprint("resource_", len(g.resources))
	output["label"] = label
	g.resources = append(g.resources, output)
	return label
}

func (g *outputTree) reject() object {
	return object{"reject": pick(g.dice, "unwanted", "number ${! @n }")}
}

func (g *outputTree) wrapper(at spot) object {
	at.depth--
	switch g.roll(11) {
	case 0, 1, 2:
		return g.router(at)
	case 3, 4, 5, 6:
		return g.broker(at)
	case 7:
		return g.fallback(at)
	case 8:
		rule := object{"error": true}
		if at.mayRefuse && g.oneIn(2) {
			rule = object{"error_patterns": []string{"^unwanted"}}
		}
		at.mayRefuse, at.noPolicy = true, true // It waits for each write.
		rule["output"] = g.refuser(at)
		return object{"drop_on": rule}
	case 9:
		at.mayRefuse = false
		return object{"retry": object{"output": g.output(at)}}
	}
	inner := pick(g.dice, g.router, g.broker, g.fallback)(at)
	return object{"resource": g.addResource(inner)}
}

func (g *outputTree) router(at spot) object {
	cases := several(g.dice, 1, 3, func() object {
		return object{"check": pick(g.dice, routeChecks...), "continue": g.oneIn(2), "output": g.output(at)}
	})
	// A gear fails what no case takes, as the engine does only in strict mode.
	strict := len(cases) > 1 && at.mayRefuse && !at.batched && g.oneIn(2)
	if !strict {
		cases = append(cases, object{"output": g.output(at)})
	}
	return object{"switch": object{"cases": cases, "strict_mode": strict}}
}

// refuser returns an output that is likely to refuse some messages.
func (g *outputTree) refuser(at spot) object {
	if g.oneIn(3) {
		return g.output(at)
	}
	return object{"switch": object{"cases": []object{{"check": pick(g.dice, routeChecks...), "output": g.reject()}, {"output": g.output(at)}}}}
}

func (g *outputTree) fallback(at spot) object {
	if g.oneIn(3) {
		return object{"fallback": []object{g.reject(), g.output(at)}}
	}
	caught := at
	caught.mayRefuse = true
	outputs := several(g.dice, 1, 2, func() object {
		next := g.refuser(caught)
		caught.unordered = true
		return next
	})
	at.unordered = true
	return object{"fallback": append(outputs, g.output(at))}
}

func (g *outputTree) broker(at spot) object {
	broker := object{}
	if !at.unordered && !at.noPolicy && !at.failed && g.oneIn(2) {
		broker["batching"] = g.policy()
		at.noPolicy, at.batched, at.mayRefuse = true, true, false
	}
	pattern := pick(g.dice, "fan_out", "fan_out_sequential", "round_robin")
	if pattern == "round_robin" && at.unordered {
		pattern = "fan_out"
	}
	at.mayRefuse = at.mayRefuse && pattern == "round_robin"
	broker["pattern"] = pattern
	broker["outputs"] = several(g.dice, 1, 3, func() object {
		next := g.output(at)
		// The engine hands a message to the next as this one acknowledges it, in any order.
		at.unordered = at.unordered || pattern == "fan_out_sequential"
		return next
	})
	return object{"broker": broker}
}

func (g *outputTree) policy() object {
	policy := pick(g.dice,
		object{"count": 7}, object{"count": 50}, object{"byte_size": 300}, object{"check": `@n.number() % 11 == 0`},
		object{"count": 5, "byte_size": 190, "check": `this.amount > 90`},
	)
	if !g.oneIn(4) {
		// The first mapping makes JSON of any message, so that the archive cannot fail.
		policy["processors"] = pick(g.dice,
			[]object{{"archive": object{"format": "concatenate"}}},
			[]object{{"mapping": `root.text = content().string()`}, {"archive": object{"format": "json_array"}}},
		)
	}
	g.policies = append(g.policies, policy)
	return policy
}

// failureHandler returns an output that asks for failed messages or refuses them, as a gear writes them nowhere else.
func (g *outputTree) failureHandler(at spot) object {
	at.depth--
	failed := at
	failed.failed = true
	switch n := g.roll(3); {
	case n == 0:
		return object{"switch": object{"cases": []object{{"check": "errored()", "output": g.output(failed)}, {"output": g.output(at)}}}}
	case n == 1 && at.mayRefuse && !at.batched:
		return object{"reject_errored": g.output(at)}
	}
	at.mayRefuse, failed.unordered = true, true
	return object{"fallback": []object{{"reject_errored": g.output(at)}, g.output(failed)}}
}
