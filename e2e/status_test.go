package e2e

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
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

func TestStatusCountsMessagesOnce(t *testing.T) {
	r := newRig(t)
	run := r.scenario(wired(stdinSource+mappingGear("parse", "root = this")+stdoutSink, "source.out > parse.in", "parse.out > print.in"))
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "1\nbad\n2\n")
	run.awaitStdout("2\n")
	r.kill("parse")
	parse := r.await("parse", "to be idle", func(g supervisor.GearStatus) bool { return g.State == supervisor.Running && g.DeadLetters == 1 })

	var status struct{ Gears []map[string]any }
	must(t, json.Unmarshal([]byte(r.command("status", "parse", "--json").run(0).stdout.String()), &status))
	if len(status.Gears) != 1 {
		t.Fatalf("status of one gear has %d", len(status.Gears))
	}
	for key, want := range map[string]any{
		"name": "parse", "type": "bento", "state": "running", "pids": []any{float64(parse.PIDs[0])},
		"restarts": 1.0, "in": 3.0, "out": 2.0, "failed": 1.0, "in_flight": 0.0,
	} {
		if got := status.Gears[0][key]; !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %v, want %v", key, got, want)
		}
	}
	table := strings.Join(strings.Fields(r.command("status").run(0).stdout.String()), " ")
	wantContains(t, "the table", table, "GEAR STATE PID", "source running", fmt.Sprintf("parse running %d", parse.PIDs[0]), "the 1 dead letter")
	r.command("status", "nobody").run(4).wantStdout("").wantStderr(`"nobody"`)

	must(t, stdin.Close())
	run.wait(3)
	r.command("status").run(4).wantStderr("no supervisor is running", "hint: ")
}

func TestGearThatFailsEverythingIsUnhealthy(t *testing.T) {
	r := newRig(t)
	_, stdin := startParser(r)
	send(t, stdin, strings.Repeat("bad\n", 100))
	r.await("main", "to be unhealthy", func(g supervisor.GearStatus) bool { return !g.Healthy })
	wantContains(t, "status", r.command("status").run(3).stdout.String(), "100 messages all failed")
	send(t, stdin, "1\n")
	r.await("main", "to recover", func(g supervisor.GearStatus) bool { return g.Healthy })
	r.status(0)
}

func TestLogIsJSONLinesWhenNotATerminal(t *testing.T) {
	r := newRig(t)
	run := r.scenario(wired(stdinSource+`
- name: talk
  type: bento
  config:
    log_level: DEBUG
    bento: {pipeline: {processors: [{log: {level: DEBUG, message: heard}}]}}
`+bentoGear("quiet", "pipeline: {processors: [{log: {level: DEBUG, message: unheard}}, {mapping: root = this}]}")+stdoutSink,
		"source.out > talk.in", "talk.out > quiet.in", "quiet.out > print.in")).feed("bad\n").run(3)

	said := map[string]string{}
	for line := range strings.Lines(run.stderr.String()) {
		var entry struct{ Level, Gear, Message string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil {
			t.Errorf("%q: %v", line, err)
		}
		if entry.Level == "warn" && entry.Gear == "" {
			t.Errorf("a warning about no gear: %s", line)
		}
		said[entry.Message] = entry.Level + " " + entry.Gear
	}
	if said["heard"] != "debug talk" || said["unheard"] != "" {
		t.Errorf("log_level does not apply to its gear alone: %q", said)
	}
}
