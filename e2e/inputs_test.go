package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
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

func TestProcessorsInsideAnInputAreBlamedAndTheirLettersReplayed(t *testing.T) {
	const (
		file = "file: {paths: [a.txt]}"
		mask = `{mapping: 'root = {"id": this.id, "masked": true}'}`
	)
	steps := map[string]string{
		"crash":   `{switch: [{check: this.id == "5", processors: [crash: poison]}]}, ` + mask,
		"hang":    `{switch: [{check: this.id == "5", processors: [sleep: {duration: 1h}]}]}, ` + mask,
		"failure": `{mapping: 'root = if this.id == "5" { throw("no") }'}, ` + mask,
		"split":   `{mapping: 'root = [this, this]'}, {unarchive: {format: json_array}}, {mapping: 'root = if this.id == "5" { throw("no") } else if this.id == "4" && batch_index() == 0 { deleted() }'}, ` + mask,
	}
	inputs := map[string]string{
		"read_until": "input: {read_until: {check: 'this.masked != true && !errored() || error().or(\"\").contains(\"crashed\")', input: {" + file + ", processors: [STEPS]}}}",
		"policy":     "input: {read_until: {check: 'false', input: {batched: {child: {" + file + "}, policy: {count: 3, processors: [STEPS]}}}}}",
		"join":       "input: {sequence: {sharded_join: {type: full-outer, id_path: id, merge_strategy: replace}, inputs: [{" + file + ", processors: [STEPS]}]}}",
		"resource":   "input: {broker: {inputs: [resource: r, resource: r]}}\ninput_resources: [{label: r, " + file + ", processors: [STEPS]}]",
	}
	cases := map[string][2]string{"read_until hang": {inputs["read_until"], steps["hang"]}}
	for name, input := range inputs {
		for _, fault := range []string{"crash", "failure", "split"} {
			cases[name+" "+fault] = [2]string{input, steps[fault]}
		}
	}
	inRigs(t, cases, func(r *rig, c [2]string) {
		scenario := func(steps string) string {
			config := strings.ReplaceAll(c[0], "STEPS", steps) + "\noutput: {stdout: {}}"
			return "gears:\n- name: main\n  type: bento\n  supervise: {timeout: 1s, attempts: 2}\n  config:\n    bento:\n      " + strings.ReplaceAll(config, "\n", "\n      ")
		}
		var records, want []string
		for id := range 9 {
			records = append(records, fmt.Sprintf(`{"id":"%d","secret":1}`, id))
			want = append(want, fmt.Sprintf(`{"id":"%d","masked":true}`, id))
		}
		r.write("a.txt", strings.Join(records, "\n")+"\n")
		written := r.scenario(scenario(c[1])).run(3).stdout.String()
		wantLetters(r.t, r.letters(), "main", records[5])
		r.command("dlq", "replay").run(0)
		written += r.scenario(scenario(mask), "--replay-only").run(0).stdout.String()
		got := slices.Compact(slices.Sorted(strings.FieldsSeq(written)))
		wantText(r.t, "what both runs wrote", strings.Join(got, "\n"), strings.Join(want, "\n"))
	})
}

func TestFileInsideAnInputOutlastsItsRecordsInAMemoryBuffer(t *testing.T) {
	const file = "{file: {paths: [a.txt], delete_on_finish: true}}"
	inRigs(t, map[string]string{
		"read_until": "{read_until: {check: 'false', input: " + file + "}}",
		"join":       "{sequence: {sharded_join: {type: full-outer, id_path: id}, inputs: [" + file + "]}}",
	}, func(r *rig, input string) {
		r.write("a.txt", `{"id":"1"}`+"\n")
		r.write("sub", "")
		// The server makes it a gear that a buffer acknowledges.
		run, url := r.serveCallers("input: {broker: {inputs: [{SERVER}, " + input + "]}}\nbuffer: {memory: {}}\noutput: {file: {path: sub/out.txt}}")
		r.await("main", "to have the record", func(g supervisor.GearStatus) bool { return g.In == 1 })
		wantReply(r.t, url, "call", 200, "")
		wantText(r.t, "the file", r.read("a.txt"), `{"id":"1"}`+"\n")
		must(r.t, os.Remove(r.path("sub")))
		eventually(r.t, "both to be written", func() bool { return len(strings.Fields(r.read("sub/out.txt"))) == 2 })
		run.signal(syscall.SIGTERM).wait(0)
		wantText(r.t, "the file", r.read("a.txt"), "")
	})
}

func TestJoinFailsAMessageThatHasNoStringForAnIDOnce(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", `{"a":{"id":"1"}}`+"\n"+`{"a":{"id":2}}`+"\n{}\n")
	r.scenario("input: {sequence: {sharded_join: {type: full-outer, id_path: a.id, iterations: 3}, inputs: [file: {paths: [a.txt]}]}}").
		run(3).wantStdout(`{"a":{"id":"1"}}` + "\n")
	wantLetters(t, r.letters("--reason", "needs a string in a.id"), "main", `{"a":{"id":2}}`, "{}")
}

func TestJoinKeepsTheFileOfARecordThatWasRefused(t *testing.T) {
	r := newRig(t)
	r.write("a.txt", `{"id":"1"}`+"\nbad\n")
	const input = "input: {sequence: {sharded_join: {type: full-outer, id_path: id}, inputs: [file: {paths: [a.txt], delete_on_finish: true}]}}, output: {drop: {}}"
	r.scenario("gears:\n" + bentoGear("main", input, "supervise: {on_error: reject}")).run(3)
	wantContains(t, "the file", r.read("a.txt"), "bad")
}

func TestDedupeInsideAnInputIsRefused(t *testing.T) {
	r := newRig(t)
	const dedupe, cache = "processors: [dedupe: {cache: c, key: k}]", "\ncache_resources: [{label: c, memory: {}}]"
	r.write("a.txt", "a\nb\n")
	r.scenario("input: {read_until: {check: 'false', input: {file: {paths: [a.txt]}, " + dedupe + "}}}" + cache).run(1).wantStderr("a second reading")
	r.scenario("input: {read_until: {check: 'false', input: {file: {paths: [a.txt]}}}, " + dedupe + "}" + cache).run(0).wantStdout("a\n")
}
