package shape

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A command's reply replaces the body and leaves the metadata, so these two show whose reply a message got.
const (
	tag  = `{mutation: 'meta asked = this.id'}`
	pair = `{mutation: 'root.asked = if this.asked.or(this.id) == this.id { @asked } else { this.asked }'}`
)

// GearName is the name of a gear in the scenario.
func GearName(gear int) string { return "g" + strconv.Itoa(gear) }

// Scenario returns the scenario's file. A revision after 0 changes the victim's environment, and mends the step for a replay.
//
// It takes three variables: LISTEN, the address of its input; SERVER, the URL of the runner's server; and CHAOS,
// a program that calls programs.ServeIfAsked.
func (s Shape) Scenario(revision int) string {
	if revision > 0 {
		s = s.mended()
	}
	var gears, wires strings.Builder
	for gear, g := range s.Gears {
		name := GearName(gear)
		fmt.Fprintf(&gears, "  - {name: %s, supervise: {%s},\n     %s}\n", name, s.supervise(gear, revision), s.typeAndConfig(gear))
		if gear > 0 {
			fmt.Fprintf(&wires, "  - {%s}\n", list("from: "+GearName(gear-1)+".out", "to: "+name+".in", find(lanes, g.Lane).yaml))
		}
		if s.OnError == errorPort {
			fmt.Fprintf(&wires, "  - {from: %s.error, to: errors.in}\n", name)
		}
	}
	if s.OnError == errorPort {
		fmt.Fprintf(&gears, "  - {name: errors, type: bento, config: {bento: {output: {file: {path: %s}}}}}\n", ErrorFile)
	}
	if wires.Len() == 0 {
		return "gears:\n" + gears.String()
	}
	return "gears:\n" + gears.String() + "wires:\n" + wires.String()
}

// list joins the items that are not empty.
func list(items ...string) string {
	return strings.Join(slices.DeleteFunc(items, func(item string) bool { return item == "" }), ", ")
}

// supervise makes a limit short only where the run has to reach it, so that a slow machine reaches no other.
func (s Shape) supervise(gear, revision int) string {
	g := s.Gears[gear]
	timeouts, retryFor, env := "timeout: 1h", "200ms", ""
	if s.Has(Freezes) && g.Victim || s.Fault == "outage" && gear == s.Last() {
		timeouts = "timeout: 1s, start_timeout: 10s"
	}
	if s.Has(RefusesAWhile) {
		retryFor = "1h"
	}
	if g.Victim && revision > 0 {
		env = fmt.Sprintf("env: {REVISION: %d}", revision)
	}
	return list(timeouts, "retry_for: "+retryFor, find(policies, s.OnError).yaml, find(tunings, g.Tuning).yaml, env)
}

// resources has the items of each top-level list of a bento config.
type resources map[string][]string

// add notes a part's resources, and returns its config.
func (r resources) add(p part, fill *strings.Replacer) string {
	if key, item, found := strings.Cut(p.resources, ": "); found {
		r[key] = append(r[key], fill.Replace(item))
	}
	return fill.Replace(p.yaml)
}

func (s Shape) typeAndConfig(gear int) string {
	g, declared := s.Gears[gear], resources{}
	var processors []string
	for i, step := range g.path() {
		processors = append(processors, declared.add(find(steps, step.Part), s.fillers(gear, i)))
	}
	inPipeline, inPolicy := processors[:len(g.Steps)], processors[len(g.Steps):]
	batch := find(batches, g.Batch)
	if batch.has(AtInput) {
		inPolicy, inPipeline = processors[:len(g.BatchSteps)], processors[len(g.BatchSteps):]
	}
	policy := strings.NewReplacer("<steps>, ", list(append(slices.Clone(inPolicy), " ")...), "<steps>", list(inPolicy...)).Replace(batch.yaml)
	input, output := s.input(gear, policy, declared), s.output(gear, policy, declared)
	if s.GearHas(gear, Program) {
		return cmp.Or(list(processors...), input, output)
	}
	if s.pairsAt(gear) {
		inPipeline = slices.Concat([]string{pair}, inPipeline)
	}
	if s.tagsAt(gear) {
		inPipeline = slices.Concat(inPipeline, []string{tag})
	}
	fields := [][2]string{{"input", input}, {"buffer", find(buffers, g.Buffer).yaml}}
	if threads := find(tunings, g.Tuning).resources; threads != "" || len(inPipeline) > 0 {
		fields = append(fields, [2]string{"pipeline", "{" + list(threads, "processors: [\n         "+strings.Join(inPipeline, ",\n         ")+"]") + "}"})
	}
	fields = append(fields, [2]string{"output", output})
	for _, key := range slices.Sorted(maps.Keys(declared)) {
		fields = append(fields, [2]string{key, "[" + list(declared[key]...) + "]"})
	}
	var lines []string
	for _, field := range fields {
		if field[1] != "" {
			lines = append(lines, "\n       "+field[0]+": "+field[1])
		}
	}
	return "type: bento, config: {bento: {" + strings.Join(lines, ",") + "}}"
}

// tagsAt reports whether a gear notes each id for the commands that follow it.
func (s Shape) tagsAt(gear int) bool {
	return gear >= 0 && gear < s.Last() && !s.GearHas(gear, Program|Batches) && s.GearHas(gear+1, Program) && s.GearHas(gear+1, Command)
}

// pairsAt reports whether a gear is the first after such commands, and sees their replies before any other step does.
func (s Shape) pairsAt(gear int) bool {
	before := gear - 1
	for s.GearHas(before, Program) {
		before--
	}
	return s.tagsAt(before) && !s.GearHas(gear, AtInput)
}

func (s Shape) input(gear int, policy string, declared resources) string {
	input := ""
	if gear == 0 {
		input = declared.add(find(inputs, s.Input), strings.NewReplacer("<messages>", strconv.Itoa(s.Messages)))
	}
	if s.GearHas(gear, AtInput) {
		return fmt.Sprintf("{batched: {child: %s, policy: {%s}}}", cmp.Or(input, "{flux_in_"+GearName(gear)+": {}}"), policy)
	}
	return input
}

func (s Shape) output(gear int, policy string, declared resources) string {
	output, batch := "", find(batches, s.Gears[gear].Batch)
	if gear == s.Last() {
		sink := strings.ReplaceAll(find(sinks, s.Sink).yaml, ", batching: {<policy>}", "")
		if batch.has(AtSink) {
			sink = strings.ReplaceAll(find(sinks, s.Sink).yaml, "<policy>", policy)
		}
		output = declared.add(find(wrappers, s.Wrapper), strings.NewReplacer("<sink>", sink, "<sink fields>", sink[1:len(sink)-1]))
	}
	if policy == "" || batch.has(AtInput|AtSink) {
		return output
	}
	return fmt.Sprintf("{broker: {pattern: round_robin, outputs: [%s], batching: {%s}}}", cmp.Or(output, "{flux_out_"+GearName(gear)+": {}}"), policy)
}

// mark is what a step adds to the trail: a0 for the first step of the first gear.
func mark(gear, step int) string { return fmt.Sprintf("%c%d", 'a'+gear, step) }

// masker returns the mark of the step that hides the secret: the poisoned one, else the last that can.
func (s Shape) masker() (found string) {
	for gear, g := range s.Gears {
		for i, step := range g.path() {
			if step.Poisoned {
				return mark(gear, i)
			}
			if find(steps, step.Part).has(Marks) {
				found = mark(gear, i)
			}
		}
	}
	return found
}

// fillers replaces the <words> in a step's row.
func (s Shape) fillers(gear, step int) *strings.Replacer {
	name := mark(gear, step)
	masks, mask := name == s.masker(), ""
	if masks {
		mask = `, "secret": "****"`
	}
	marked := fmt.Sprintf(`this.assign({"trail": this.trail + ".%s"%s})`, name, mask)
	onArray := "this.map_each(r -> r.(" + marked + "))"
	work, poisoned, poison := "{mapping: 'root = "+marked+"'}", "false", "none"
	var ids []string
	if s.Gears[gear].path()[step].Poisoned {
		for _, id := range s.PoisonIDs {
			ids = append(ids, strconv.Itoa(id))
		}
		poison, poisoned = s.Poison, `["`+strings.Join(ids, `", "`)+`"].contains(this.id)`
		onArray = fmt.Sprintf(`if this.any(r -> r.(%s)) { throw("poison") } else { %s }`, poisoned, onArray)
		if poison == "crash" {
			work = fmt.Sprintf(`{switch: [{check: '%s', processors: [{crash: poison}]}, {processors: [%s]}]}`, poisoned, work)
		} else {
			work = fmt.Sprintf(`{mapping: 'root = if %s { throw("poison") } else { %s }'}`, poisoned, marked)
		}
	}
	return strings.NewReplacer(
		"<mark>", name,
		"<marked>", marked, // Bloblang for the message with this step's mark.
		"<poisoned>", poisoned, // Bloblang for whether the message is poison to this step.
		"<work>", work, // A processor that marks a message, or fails or crashes on it.
		"<work on array>", "{mapping: 'root = "+onArray+"'}",
		"<args>", fmt.Sprintf(`%s, "%t", %s, "%s"`, name, masks, poison, strings.Join(ids, ",")), // For package programs.
	)
}
