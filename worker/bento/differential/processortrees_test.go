package differential

import (
	"fmt"
	"slices"
)

// processorTree generates a pipeline, and keeps it clear of the differences that docs/bento-gears.md states.
type processorTree struct {
	bloblang
	resources []object
	// hasState is set once a step uses the cache, which makes the order of messages count.
	hasState bool
	// dedupes is set once a step does. A gear forgets the keys of a message that it refuses, so none may be refused.
	dedupes bool
	// merges counts the steps that read across a batch.
	merges int
}

// A place says what may stand at one spot of a processor tree.
type place struct {
	depth int
	// noStore is set in a branch: a failed message passes by one that would store it.
	noStore bool
	// noState is set in a workflow, whose branches race.
	noState bool
}

func (at place) deeper() place {
	at.depth--
	return at
}

func (g *processorTree) config() object {
	g.documentOnly = g.oneIn(2)
	var steps []object
	if g.oneIn(4) {
		steps = several(g.dice, 1, 3, g.mapper) // Mappings alone may take a path of their own.
	} else {
		steps = slices.Concat(several(g.dice, 1, 4, func() []object { return g.step(place{depth: 2}) })...)
	}
	pipeline := object{"processors": steps}
	config := object{"pipeline": pipeline}
	if g.hasState {
		config["cache_resources"] = []object{{"label": "store", "memory": object{"init_values": object{"1": `{"a": "stored"}`, "red": "text"}}}}
	} else if g.oneIn(4) {
		pipeline["threads"] = 4
	}
	if g.resources != nil {
		config["processor_resources"] = g.resources
	}
	return config
}

func (g *processorTree) steps(at place) []object {
	return slices.Concat(several(g.dice, 1, 2, func() []object { return g.step(at) })...)
}

// step returns one processor, or a few that belong together.
func (g *processorTree) step(at place) []object {
	switch n := g.roll(20); {
	case n < 3:
		return []object{g.mapper()}
	case n < 6:
		return g.converter()
	case n < 9:
		return append(g.splitter(), g.batchStep()...)
	case n < 10:
		return g.batchStep()
	case n < 12 && !at.noState:
		return []object{g.stateful(at)}
	case at.depth > 0:
		return g.container(at.deeper())
	}
	return []object{g.mapper()}
}

func (g *processorTree) mapper() object {
	return object{pick(g.dice, "mapping", "mutation", "bloblang"): g.mapping()}
}

func (g *processorTree) converter() []object {
	switch g.roll(7) {
	case 0:
		return []object{{"noop": object{}}}
	case 1, 2:
		query := pick(g.dice, `.`, `.name`, `.items[]`, `{id, a, b}`, `.a += 1`, `del(.user)`, `select(.id > 20)`, `.b | tojson`, `{id, n: $metadata.n}`)
		return []object{{"jq": object{"query": query, "raw": g.oneIn(5), "output_raw": g.oneIn(4)}}}
	case 3:
		return []object{{"jmespath": object{"query": pick(g.dice, `@`, `user`, `items[].a`, `{id: id, a: a, b: b}`, "items[?id > `3`]", `missing`)}}}
	case 4:
		expression := pick(g.dice, `%{WORD:name} %{NOTSPACE:user.name} %{INT:id:int}`, `"id"\s*:\s*%{INT:id:int}%{GREEDYDATA:b}`)
		return []object{{"grok": object{"expressions": []string{expression}}}}
	case 5:
		// Each has one rule to break, since the engine lists several in any order.
		schema := pick(g.dice, `{"type": "object"}`, `{"required": ["user"]}`, `{"properties": {"b": {"type": ["string", "object", "integer"]}}}`)
		return []object{{"json_schema": object{"schema": schema}}}
	}
	algorithm := object{"algorithm": pick(g.dice, "snappy", "gzip", "zlib")}
	pack, unpack := object{"compress": algorithm}, object{"decompress": algorithm}
	return pick(g.dice, []object{pack, unpack}, []object{pack}, []object{unpack})
}

// splitter makes a batch of a message.
func (g *processorTree) splitter() []object {
	switch g.roll(5) {
	case 0:
		return []object{{"unarchive": object{"format": pick(g.dice, "json_array", "lines", "json_documents")}}}
	case 1:
		content := pick(g.dice, `{"id": 4, "a": 1.0}`, `${! content() }`, `${! @n }`, `${! this.user }`)
		return []object{{"insert_part": object{"index": pick(g.dice, 0, -1, 1), "content": content}}}
	}
	return []object{{"mapping": "root = " + pick(g.dice, "this.items", "[this, this.user, this.b]")}, {"unarchive": object{"format": "json_array"}}}
}

// batchStep does what shows best on a batch.
func (g *processorTree) batchStep() []object {
	switch g.roll(8) {
	case 0, 1:
		return []object{g.mapper()}
	case 2:
		return []object{{"split": pick(g.dice, object{"size": 1}, object{"size": 2}, object{"size": 0, "byte_size": 40})}}
	case 3:
		return []object{{"select_parts": object{"parts": pick(g.dice, []int{0}, []int{-1, 0}, []int{1, 2}, []int{0, 0})}}}
	case 4:
		return []object{{"bounds_check": pick(g.dice, object{}, object{"max_part_size": 150}, object{"max_parts": 2, "min_part_size": 0})}}
	}
	g.merges++
	merge := object{"archive": object{"format": pick(g.dice, "json_array", "lines", "concatenate", "binary")}}
	if g.oneIn(4) {
		merge = object{"mapping": `root = content().string().from_all()`}
	}
	return g.afterCatch(merge)
}

// afterCatch keeps failed messages from a step that reads across a batch, as a gear would give it them apart.
func (g *processorTree) afterCatch(step object) []object {
	return []object{{"catch": pick(g.dice, []object{}, []object{{"mapping": `root.failed = error()`}})}, step}
}

// brancher returns a branch or a workflow, which reads across a batch if a step in it does.
func (g *processorTree) brancher(kind string, fields func(place) object, at place) []object {
	before := g.merges
	step := object{kind: fields(at)}
	if g.merges > before {
		return g.afterCatch(step)
	}
	return []object{step}
}

func (g *processorTree) stateful(at place) object {
	g.hasState = true
	// None can fail: where the engine's dedupe drops a message that has no key, a gear fails it.
	key := pick(g.dice, `${! this.id.catch("none") }`, `${! @tag }`, `${! content().length() }`, `${! content().hash("sha1").encode("hex") }`)
	switch n := g.roll(5); {
	case n < 2:
		g.dedupes = true
		return object{"dedupe": object{"cache": "store", "key": key}}
	case n < 4 && !at.noStore:
		store := object{"resource": "store", "operator": pick(g.dice, "set", "add"), "key": key, "value": `${! content() }`}
		// In a try, the engine too has a failed message pass it by.
		return object{"try": []object{{"cache": store}}}
	}
	return object{"cache": object{"resource": "store", "operator": pick(g.dice, "get", "get", "delete"), "key": key}}
}

func (g *processorTree) container(at place) []object {
	checked := func() object { return object{"check": g.condition(), "processors": g.steps(at)} }
	switch g.roll(12) {
	case 0:
		return []object{{pick(g.dice, "processors", "for_each"): g.steps(at)}}
	case 1:
		return []object{{pick(g.dice, "try", "catch"): g.steps(at)}}
	case 2, 3:
		return []object{{"try": g.steps(at)}, {"catch": g.steps(at)}}
	case 4, 5:
		cases := several(g.dice, 1, 3, checked)
		for _, entry := range cases {
			entry["fallthrough"] = g.oneIn(3)
		}
		if g.oneIn(2) {
			delete(cases[len(cases)-1], "check")
		}
		return []object{{"switch": cases}}
	case 6:
		return append(g.splitter(), object{"group_by": several(g.dice, 1, 2, checked)})
	case 7:
		loop := checked()
		loop["max_loops"], loop["at_least_once"] = 2, g.oneIn(2)
		return []object{{"while": loop}}
	case 8, 9:
		return g.brancher("branch", g.branch, at)
	case 10:
		return g.brancher("workflow", g.workflow, at)
	}
	return g.resource(at)
}

func (g *processorTree) branch(at place) object {
	at.noStore = true
	return object{
		"request_map": pick(g.dice, "", "root = this", "root = this.user", "root = content()", "root = if "+g.condition()+" { deleted() } else { this }"),
		"processors":  g.steps(at),
		"result_map":  pick(g.dice, "root.out = this", "root.out = content().string()", "root.a = this.a\nmeta kept = @tag", "root = this", ""),
	}
}

func (g *processorTree) workflow(at place) object {
	at.noState = true
	branch := func(request, result string) object {
		return object{"request_map": "root = " + request, "processors": g.steps(at), "result_map": result + " = " + pick(g.dice, "this", "content().string()")}
	}
	flow := object{"branches": object{"first": branch("this.user", "root.first"), "second": branch("this.first", "root.second")}}
	if g.oneIn(2) {
		flow["order"] = pick(g.dice, [][]string{{"first", "second"}}, [][]string{{"second"}, {"first"}})
	}
	if g.oneIn(3) {
		flow["meta_path"] = ""
	}
	return flow
}

// resource refers to a new processor resource, once or twice.
func (g *processorTree) resource(at place) []object {
	resource := object{"processors": g.steps(at)}
	if g.oneIn(2) {
		resource = g.mapper()
	}
	resource["label"] = fmt.Sprint("shared_", len(g.resources))
	g.resources = append(g.resources, resource)
	return several(g.dice, 1, 2, func() object { return object{"resource": resource["label"]} })
}
