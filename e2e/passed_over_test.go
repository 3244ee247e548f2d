package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestRecordThatACommandInputSkipsCountsAsPassedOver(t *testing.T) {
	r := newRig(t)
	r.write("in.txt", "a\n"+strings.Repeat("x", 70_000)+"\nb\n")
	run := r.scenario("input: {subprocess: {name: cat, args: [in.txt]}}\noutput: {stdout: {}}", "--max-message", "64KiB").run(3)
	run.wantStderr("record 2 was skipped", "passed over")
	run.wantStdout("a\nb\n")
}

func TestDynamicFileSaysThatItStartsOver(t *testing.T) {
	const text = "input: {dynamic: {}}\noutput: {stdout: {}}\npipeline: {processors: [{sleep: {duration: 20ms}}]}"
	r := newRig(t)
	r.write("in.txt", numbers(1, 3000))
	run, p := r.serveDynamic(text)
	p.want(200, "POST /inputs/x", "file: {path: in.txt}")
	run.awaitStdout("\n5\n")
	run.signal(os.Kill).wait(-1)

	run, _ = r.serveDynamic(text)
	run.awaitStdout("\n5\n")
	run.signal(os.Interrupt).wait(0).wantStderr("read from the start")
}
