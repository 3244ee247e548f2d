package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestPoisonIsFoundInAnInputThatHasNotEnded(t *testing.T) {
	t.Parallel()
	const total = 30_000 // The worker dies long before it has read them all.
	const file, counting = "{file: {paths: [a.txt]}}", "{generate: {count: 30000, interval: '', mapping: 'root = counter()'}}"
	for name, c := range map[string]struct {
		input   string
		repeats bool
	}{
		"nested file":    {input: "{broker: {inputs: [{sequence: {inputs: [" + file + "]}}]}}"},
		"generate":       {input: counting},
		"until a file":   {input: "{read_until: {check: 'false', input: " + file + "}}"},
		"until generate": {input: "{read_until: {check: 'false', input: " + counting + "}}"},
		"command":        {input: "{subprocess: {name: cat, args: [a.txt]}}", repeats: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.txt", numbers(1, total))
			run := r.scenario("input: " + c.input + "\npipeline: {processors: [switch: [{check: 'content() == \"5\"', processors: [crash: poison]}]]}").run(3)
			lines, distinct := strings.Fields(run.stdout.String()), map[string]bool{}
			for _, line := range lines {
				distinct[line] = true
			}
			if len(distinct) != total-1 || distinct["5"] || (!c.repeats && len(lines) != total-1) {
				t.Errorf("it wrote %d lines, %d of them distinct", len(lines), len(distinct))
			}
			if letters := r.letters(); len(letters) == 0 || (!c.repeats && len(letters) > 1) {
				t.Errorf("there are %d dead letters", len(letters))
			}
		})
	}
}

func TestJobResumesInTheInputsOfASequence(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", "0\n")
	r.write("b.csv", "n\n"+numbers(1, manyLines))
	job := slowJob("sequence: {inputs: [{file: {paths: [a.txt]}}, {csv: {paths: [b.csv], batch_count: 3}, processors: [mapping: root = this.n]}]}")
	first := drainHeld(r, r.scenario(job).start()).wait(5)
	first.wantStderr(fmt.Sprintf(`after record %d of \"b.csv\"`, strings.Count(first.stdout.String(), "\n")/3))
	wantText(t, "the output of both runs", first.stdout.String()+r.scenario(job).run(0).stdout.String(), numbers(0, manyLines))
	r.wantNothingToResume()
}

func TestFilesAreDeletedBehindABatchThatOnlyTheirEndFlushes(t *testing.T) {
	t.Parallel()
	const input = "input: {file: {paths: [a.txt, b.txt], delete_on_finish: true}}"
	const output = "output: {broker: {outputs: [stdout: {}], batching: {count: 100, processors: [archive: {format: json_array}]}}}"
	for name, scenario := range map[string]string{
		"one gear": input + "\n" + output, "two": wired(bentoGear("source", input)+bentoGear("print", output), "source.out > print.in"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.txt", "1\n2\n")
			r.write("b.txt", "3\n")
			r.scenario(scenario).run(0).wantStdout("[1,2,3]\n")
			wantText(t, "what is left of the files", r.read("a.txt")+r.read("b.txt"), "")
		})
	}
}

func TestMetadataKeepsItsTypeWithinAGear(t *testing.T) {
	newRig(t).scenario(`
input:
  generate:
    count: 1
    mapping: |
      meta = {"n": 1, "b": true, "y": "ff".decode("hex"), "t": now().ts_parse("2006-01-02T15:04:05Z07:00"), "l": [1], "s": "1"}
pipeline:
  processors:
    - mapping: root = [@n, @b, @y, @t, @l, @s].map_each(v -> v.type()).append(@y.encode("hex")).join(" ")
`).run(0).wantStdout("number bool bytes timestamp array string ff\n")
}
