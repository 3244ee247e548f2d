package e2e

import (
	"testing"
)

// threeGears is stdin, a mapping to upper case, and stdout.
const threeGears = `
gears:
  - {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}
  - {name: upper, type: bento, config: {bento: {pipeline: {processors: [{mapping: 'root = content().uppercase()'}]}}}}
  - {name: print, type: bento, config: {bento: {output: {stdout: {}}}}}
wires:
  - {from: source.out, to: upper.in}
  - {from: upper.out, to: print.in}
`

func TestEachGearHasItsOwnWorker(t *testing.T) {
	r := newRig(t)
	run := r.scenario(threeGears)
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "one\n")
	run.awaitStdout("ONE\n")
	r.kill("upper")
	send(t, stdin, "two\n")
	run.awaitStdout("TWO\n")

	pids := map[int]bool{run.cmd.Process.Pid: true}
	for _, gear := range r.status(0).Gears {
		if len(gear.PIDs) != 1 || pids[gear.PIDs[0]] {
			t.Fatalf("gear %s has the workers %v; taken are %v", gear.Name, gear.PIDs, pids)
		}
		pids[gear.PIDs[0]] = true
	}
	must(t, stdin.Close())
	run.wait(0).wantStdout("ONE\nTWO\n")
	if letters := r.letters(); len(letters) > 0 {
		t.Errorf("dead letters: %+v", letters)
	}
}
