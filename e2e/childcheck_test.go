package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// withMapping is a gear that does nothing but have a mapping.
func withMapping(mapping, supervise string) string {
	return fmt.Sprintf("{name: bad, type: bento, supervise: {%s}, config: {bento: {pipeline: {processors: [{mapping: '%s'}]}}}}", supervise, mapping)
}

// Constants are evaluated as the mapping is parsed.
const panickingMapping = "root = range(0, 1000000000000000000)"

func TestCheckThatBreaksDownLeavesTheOldScenarioRunning(t *testing.T) {
	r := newRig(t)
	must(t, syscall.Mkfifo(r.path("fifo"), 0o600))
	l := startLive(r, piped("source>print"))
	pids := r.pidsOf("source", "print")
	gears := map[string]string{
		"panic: runtime error: makeslice": withMapping(panickingMapping, ""),
		"within start_timeout (1s)":       withMapping(`root = file("fifo")`, "start_timeout: 1s"),
	}
	if runtime.GOOS == "linux" {
		gears["than supervise.memory (100 MiB)"] = withMapping(`root = file("/dev/zero")`, "memory: 100MiB")
	}
	for want, gear := range gears {
		r.reloadTo(piped("source>bad bad>print", gear), 1).wantStderr(`scenario.yaml:2: gear "bad": its check `, want, "\nhint: ")
		l.flows()
	}
	r.wantPIDs(pids, "source", "print")
	wantEachOnce(t, l.finish(), l.sent.Load(), true)
}

func TestEveryCommandOutlivesAPanickingCheck(t *testing.T) {
	r := newRig(t)
	const want = "its check died (exit status 2): panic: runtime error: makeslice"
	r.scenario(piped("source>bad bad>print", withMapping(panickingMapping, ""))).run(1).wantStderr(want)
	r.command("check", "scenario.yaml").run(1).wantStderr(`scenario.yaml:2: gear "bad": ` + want)
	if said := r.command("pipe", "--mapping", panickingMapping).run(1).wantStderr(want).stderr.String(); strings.Contains(said, "goroutine") {
		t.Errorf("pipe printed stacks:\n%s", said)
	}
}

func TestCheckRunsAGenerateMappingThatIsNotYetDue(t *testing.T) {
	r := newRig(t)
	r.write("yearly.yaml", "input: {generate: {interval: '@yearly', mapping: 'root = range(0, timestamp_unix() * 1000000000)'}}")
	r.command("check", "yearly.yaml").run(1).wantStderr(`gear "main": its check died`)
}

func TestCheckHasTheGearsEnvAndDir(t *testing.T) {
	r := newRig(t)
	r.write("sub/word.txt", "there")
	r.scenario(piped("source>bad bad>print", withMapping(`root = file(env("WHICH")).string()`, "dir: sub, env: {WHICH: word.txt}"))).
		feed("x\n").run(0).wantStdout("there\n")
	r.scenario(piped("source>bad bad>print", withMapping(`from "absent.blobl"`, "dir: sub"))).run(1).wantStderr("sub/absent.blobl")
}

// hangInCheck starts a run whose check never ends. It returns the run, and what waits for the check's processes to end.
func hangInCheck(r *rig) (run *process, awaitEnd func()) {
	t := r.t
	must(t, os.WriteFile(r.path("engine"), []byte("#!/bin/sh\necho $PPID $$ > pids\nexec sleep 3600\n"), 0o700))
	run = r.scenario(piped("source>bad bad>print", withMapping("root = this", "engine: ./engine"))).start()
	eventually(t, "the linter to run", func() bool { return strings.HasSuffix(r.read("pids"), "\n") })
	var pids []int
	for word := range strings.FieldsSeq(r.read("pids")) {
		pid, err := strconv.Atoi(word)
		must(t, err)
		pids = append(pids, pid)
	}
	return run, func() {
		eventually(t, "the check and its linter to end", func() bool { return hasEnded(pids[0]) && hasEnded(pids[1]) })
	}
}

func TestKilledSupervisorLeavesNoCheckBehind(t *testing.T) {
	run, awaitEnd := hangInCheck(newRig(t))
	run.signal(syscall.SIGKILL)
	awaitEnd()
}

func TestSecondSignalStopsACheck(t *testing.T) {
	run, awaitEnd := hangInCheck(newRig(t))
	run.signal(syscall.SIGINT).signal(syscall.SIGTERM).wait(1).wantStderr("stopped before any gear had started")
	awaitEnd()
}
