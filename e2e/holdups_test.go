package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// This file tests that trouble in one place holds up nothing else.

func TestRecordThatJqComplainsOfFailsAlone(t *testing.T) {
	needs(t, "jq")
	r := newRig(t)
	r.command("pipe", "--", "jq", "-c", ".a.b").feed(`{"a":4}` + "\n" + `{"a":{"b":1}}` + "\n" + `{"a":5}` + "\n" + `{"a":{"b":3}}`).
		run(3).wantStdout("1\n3\n")
}

func TestRetriedMessageFromAnOwnInputIsNotOvertaken(t *testing.T) {
	r := newRig(t)
	r.scenario(`
gears:
  - name: count
    type: bento
    supervise: {on_error: retry}
    config:
      bento:
        input: {generate: {count: 4, interval: "", mapping: "root = counter()"}}
        pipeline: {processors: [{mapping: 'root = if this == 1 && counter() < 3 { throw("not yet") }'}]}
        output: {stdout: {}}
`).run(0).wantStdout("1\n2\n3\n4\n")
}

func TestOversizeMessageFromAnOwnInputIsDeadLetteredWhole(t *testing.T) {
	r := newRig(t)
	r.scenario(`
input: {generate: {count: 1, mapping: 'root = range(0, 1000).map_each("four").join()'}}
output: {stdout: {}}
`, "--max-message", "1KiB").run(3).wantStdout("")
	if letters := r.letters(); len(letters) != 1 || len(letters[0].Payload) != 4000 {
		t.Fatalf("letters = %+v", letters)
	}
}

func TestHangBehindAMemoryBufferEndsTheRun(t *testing.T) {
	r := newRig(t)
	r.scenario(`
gears:
  - name: stuck
    type: bento
    supervise: {timeout: 1s}
    config:
      bento:
        input: {generate: {count: 1, mapping: "root = 1"}}
        buffer: {memory: {}}
        pipeline: {processors: [{sleep: {duration: 1h}}]}
        output: {stdout: {}}
`).run(3)
}

func TestSourceThatPrintsAndDiesBacksOff(t *testing.T) {
	needs(t, "sh")
	r := newRig(t)
	r.scenario(`
gears:
  - {name: source, type: exec, config: {name: sh, args: [-c, 'echo a; kill -9 $$']}}
  - {name: sink, type: bento, config: {bento: {output: {drop: {}}}}}
wires: [{from: source.out, to: sink.in}]
`).start()
	r.await("source", "a back-off", func(g supervisor.GearStatus) bool { return g.State == supervisor.Backoff && g.Restarts >= 5 })
}

func TestUnreadStderrStopsNeitherTrafficNorADrain(t *testing.T) {
	needs(t, "sh", "yes", "head", "cat")
	r := newRig(t)
	unread, stderr, err := os.Pipe()
	must(t, err)
	defer unread.Close()
	defer stderr.Close()
	run := r.scenario(`
gears:
  - {name: source, type: bento, config: {bento: {input: {generate: {interval: 1ms, mapping: "root = 1"}}}}}
  - {name: loud, type: exec, config: {name: sh, args: [-c, 'yes noise | head -n 20000 >&2; exec cat']}}
wires: [{from: source.out, to: loud.in}]
`)
	run.cmd.Stderr = stderr
	run.start()
	r.await("loud", "traffic", func(g supervisor.GearStatus) bool { return g.In > 100 })
	run.signal(syscall.SIGTERM)
	run.wait(0)
}

func TestPipeRunsABentoGearThatHasNoWires(t *testing.T) {
	r := newRig(t)
	path := r.write("lone.yaml", `gears: [{name: up, type: bento, config: {bento: {pipeline: {processors: [{mapping: "root = content().uppercase() # shout"}]}}}}]`)
	r.command("pipe", "--gear", "up", path).feed("a\n").run(0).wantStdout("A\n")
}
