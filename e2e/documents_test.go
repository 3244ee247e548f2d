package e2e

import (
	"strings"
	"testing"
)

func TestGeneratedDocumentKeepsItsTypes(t *testing.T) {
	newRig(t).scenario(`input:
  generate: {count: 1, interval: "", mapping: 'root = {"a/b c": ["x", "hi".bytes()], "t": 0.ts_round(1000000000)}'}
pipeline: {processors: [{mapping: 'root = [this."a/b c".map_each(v -> v.type()), this."a/b c".1.encode("hex"), this.t.type()]'}]}
output: {stdout: {}}`).run(0).wantStdout(`[["string","bytes"],"6869","timestamp"]` + "\n")
}

func TestOneOutputsMappingLeavesAnothersDocumentAlone(t *testing.T) {
	const line = `{"k":1,"n":{"x":1}}` + "\n"
	r := newRig(t)
	r.write("in.txt", strings.Repeat(line, 5000))
	r.scenario(`input: {file: {paths: [in.txt]}}
output:
  broker:
    outputs:
      - {processors: [{mapping: 'root = this.assign({"n": {"secret": 2}})'}], file: {path: a.txt}}
      - {processors: [{mapping: 'root = this'}], file: {path: 'b-${! this.k }.txt'}}`).run(0).wantNoRestart()
	wantText(t, "the other output", r.read("b-1.txt"), strings.Repeat(line, 5000))
}

func TestBatchOfMergedMessagesGetsItsCount(t *testing.T) {
	r := newRig(t)
	r.write("in.csv", "a\n"+strings.Repeat("1\n", 20_000))
	r.scenario(`input: {csv: {paths: [in.csv], batch_count: 100}}
pipeline: {processors: [{archive: {format: json_array}}]}
output:
  broker:
    batching: {count: 100, processors: [{archive: {format: json_array}}, {mapping: root = this.length()}]}
    outputs: [{stdout: {}}]`).run(0).wantStdout("100\n100\n")
}

func TestSequenceGoesOnWithWhatAnOutputHasTaken(t *testing.T) {
	r := newRig(t)
	r.write("in.txt", `{"p":"a"}`+"\n"+`{"p":1}`+"\n"+`{"p":"b"}`+"\n")
	r.scenario(`input: {file: {paths: [in.txt]}}
output:
  broker:
    pattern: fan_out_sequential
    batching: {count: 3}
    outputs: [{file: {path: '${! this.p.uppercase() }.txt'}}, {stdout: {}}]`).run(3).wantStdout(`{"p":"a"}` + "\n" + `{"p":"b"}` + "\n")
}
