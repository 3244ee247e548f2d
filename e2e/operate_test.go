package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/gearbox-project/gearbox/supervisor"
)

// ailing has a healthy pair of gears, one in a crash loop, and one that is blocked by that.
var ailing = wiredUp("ticks=archive ingest>score",
	"{name: ticks, type: bento, config: {bento: {input: {generate: {interval: 10ms, mapping: 'root = counter()'}}, "+
		`pipeline: {processors: [{mapping: 'root = if this == 1 { throw("no") }'}]}}}}`,
	"{name: archive, type: bento, config: {bento: {output: {drop: {}}}}}",
	"{name: ingest, type: exec, config: {name: 'yes'}}",
	`{name: score, type: exec, config: {name: sh, args: [-c, 'printf "no \033[2Jmodel\n" >&2; exit 5']}}`)

func (r *rig) awaitAiling() {
	r.t.Helper()
	r.await("score", "to be unhealthy", func(g supervisor.GearStatus) bool { return !g.Healthy && g.Restarts > 2 })
	r.await("ingest", "to be blocked", func(g supervisor.GearStatus) bool { return g.State == supervisor.Waiting && g.OldestSeconds > 0.2 })
	r.await("ticks", "to have a dead letter", func(g supervisor.GearStatus) bool { return g.DeadLetters == 1 })
	r.await("archive", "to have a rate", func(g supervisor.GearStatus) bool { return g.Rate > 0 })
}

func TestStatusShowsWhatIsWrong(t *testing.T) {
	r := newRig(t)
	r.env = []string{"COLUMNS="}
	r.scenario(ailing).start()
	r.awaitAiling()

	status := r.status(3)
	if ticks := status.Gears[0]; ticks.MemoryBytes < 1<<20 || ticks.UptimeSeconds <= 0 || ticks.StoredLetters != 1 || status.StoredLetters != 1 {
		t.Errorf("gear ticks: %+v", ticks)
	}
	overview := r.command("status").run(3).stdout.String()
	wantContains(t, "the status", overview, "1 of 4 gears unhealthy", "\n! score ", "crash loop: exit status 5", "waiting on gear score",
		"ticks.out -> archive.in", "the 1 dead letter", "MEM", "CPU", "OLDEST")
	detail := r.command("status", "score").run(3).stdout.String()
	wantContains(t, "the status of score", detail, "recent deaths", "exit status 5", `| no \x1b[2Jmodel`)
	for line := range strings.SplitSeq(overview+detail, "\n") {
		if utf8.RuneCountInString(line) > 80 || strings.Contains(line, "\x1b") {
			t.Errorf("a line is too wide, or not plain: %q", line)
		}
	}
	r.command("status", "archive", "--wait", "80s").run(0)
	r.command("stop", "score").run(0)
	r.command("status", "--wait", "100ms").run(3).wantStderr("not ready after 100ms: score\n")

	r.command("__complete", "restart", "").run(0).awaitStdout("score\tstopped\n")
	r.command("__complete", "tap", "in").run(0).wantStdout("ingest.out\n:4\n")
}

func TestStatusShowsABusyGearAndTheStacksOfAHungOne(t *testing.T) {
	r := newRig(t)
	run := r.scenario(piped("source>slow slow>print spin>print",
		"{name: spin, type: exec, config: {name: sh, args: [-c, 'i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; while :; do sleep 0.05; done']}}",
		"{name: slow, type: bento, config: {bento: {pipeline: {processors: [{sleep: {duration: 1h}}]}}}, supervise: {timeout: 300ms, attempts: 1000}}"))
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "one\n")
	eventually(t, "gear spin to use CPU", func() bool {
		var status supervisor.Status
		out := r.command("status", "spin", "--json", "--wait", "80s").run(0).stdout.String()
		return json.Unmarshal([]byte(out), &status) == nil && status.Gears[0].CPUPercent > 0
	})
	r.await("slow", "to hang", func(g supervisor.GearStatus) bool { return len(g.Deaths) > 0 && g.Deaths[len(g.Deaths)-1].Stacks != "" })
	r.command("stop", "slow").run(0)
	wantContains(t, "the status", r.command("status", "slow").run(0).stdout.String(), "no answer within timeout (300ms)", "when it hung", "| goroutine ")
}

func TestStatusWaitsForTheSupervisorAndWatchesIt(t *testing.T) {
	r := newRig(t)
	r.command("status", "--wait", "50ms").run(4)
	watch := r.command("status", "--wait", "80s", "--watch", "--json").start()
	l := startLive(r, piped("source>print"))
	eventually(t, "two lines", func() bool { return strings.Count(watch.stdout.String(), "\n") >= 2 })
	l.finish()
	var statuses []supervisor.Status
	for line := range strings.Lines(watch.wait(0).stdout.String()) {
		statuses = append(statuses, supervisor.Status{})
		must(t, json.Unmarshal([]byte(line), &statuses[len(statuses)-1]))
	}
	if first := statuses[0]; !first.Gears[0].Ready || !first.Gears[1].Ready || statuses[1].UptimeSeconds <= first.UptimeSeconds {
		t.Errorf("the lines were %+v", statuses)
	}
}

// shortDir is for sockets, whose paths must be shorter than a test's name may be.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "gb")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestWatchInATerminal(t *testing.T) {
	needs(t, "tmux")
	r := newRig(t)
	r.env = []string{"NO_COLOR=", "TMUX="}
	run := r.scenario(ailing).start()
	socket := filepath.Join(shortDir(t), "tmux")
	tmux := func(args ...string) string {
		return r.prepare(exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", socket}, args...)...)).run(0).stdout.String()
	}
	shows := func(session string, parts ...string) (screen string) {
		for _, part := range parts {
			eventually(t, "the screen to show "+part, func() bool {
				screen = tmux("capture-pane", "-p", "-e", "-t", session)
				return strings.Contains(screen, part)
			})
		}
		return screen
	}
	r.awaitAiling()
	tmux("new-session", "-d", "-s", "colour", "-x", "80", "-y", "24", "gearbox status --watch; echo ended $?; read _")
	t.Cleanup(func() { _ = exec.Command("tmux", "-S", socket, "kill-server").Run() })
	tmux("new-session", "-d", "-s", "plain", "-x", "200", "-y", "24", "NO_COLOR=1 gearbox status --watch")
	shows("colour", "TREND", "▇", "crash loop", "\x1b[31m")
	if screen := shows("plain", "! score", "LAST EXIT"); strings.Contains(screen, "\x1b") {
		t.Errorf("NO_COLOR is not honoured:\n%q", screen)
	}
	run.signal(syscall.SIGKILL)
	shows("colour", "stale:")
	tmux("send-keys", "-t", "colour", "q")
	shows("colour", "ended 0")
}

// Terminal libraries like to look around as a program starts, and every worker is this program.
func TestStartingAsksTheTerminalNothing(t *testing.T) {
	r := newRig(t)
	must(t, os.WriteFile(r.path("tmux"), []byte("#!/bin/sh\necho asked > asked\n"), 0o700))
	r.env = []string{"PATH=" + r.dir + ":" + os.Getenv("PATH"), "TTY_FORCE=1", "TERM=screen", "TMUX=yes", "COLORTERM=", "NO_COLOR="}
	if r.command("--version").run(0).wantStdout("gearbox version test\n"); r.read("asked") != "" {
		t.Error("gearbox --version ran tmux")
	}
}

func TestGraphAndSchema(t *testing.T) {
	r := newRig(t)
	r.command("graph", r.write("s.yaml", `
gears:
  - {name: end, type: bento, deploy: edge}
  - {name: a--b, type: exec, config: {name: not-installed}, supervise: {replicas: 2}}
  - {name: log, type: bento}
wires:
  - {from: end.out, to: a--b.in, lane: guaranteed}
  - {from: a--b.out, to: log.in}
  - {from: a--b.error, to: log.in}
`)).run(0).wantStdout(`flowchart LR
  subgraph r0["edge"]
    g0["end<br>bento"]
  end
  g1["a--b<br>exec x2"]
  g2["log<br>bento"]
  g0 ==>|"guaranteed"| g1
  g1 --> g2
  g1 -.->|"error to in"| g2
`)
	r.command("graph", "missing.yaml").run(1).wantStderr("missing.yaml")
	var schema struct{ Properties map[string]any }
	if must(t, json.Unmarshal([]byte(r.command("schema").run(0).stdout.String()), &schema)); schema.Properties["gears"] == nil {
		t.Errorf("the schema has %v", schema.Properties)
	}
}

func TestServiceManagerIsNotified(t *testing.T) {
	r := newRig(t)
	address := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(shortDir(t), "notify")}
	manager, err := net.ListenUnixgram(address.Net, address)
	must(t, err)
	defer manager.Close()
	r.env = []string{"NOTIFY_SOCKET=" + address.Name}
	want := func(prefix string) {
		t.Helper()
		must(t, manager.SetReadDeadline(time.Now().Add(patience)))
		buf := make([]byte, 256)
		n, err := manager.Read(buf)
		if must(t, err); !strings.HasPrefix(string(buf[:n]), prefix) {
			t.Fatalf("the manager was told %q, want %q", buf[:n], prefix)
		}
	}
	scenario := func(word string) string {
		return wiredUp("env>print", printGear, fmt.Sprintf("{name: env, type: exec, config: {name: sh, args: [-c, 'echo %s[$NOTIFY_SOCKET]; exec sleep 600']}}", word))
	}
	run := r.scenario(scenario("old")).start()
	want("READY=1")
	if !isReady(r.gear("env")) || !isReady(r.gear("print")) {
		t.Error("READY came before the gears were up")
	}
	run.awaitStdout("old")
	for code, text := range []string{scenario("new"), "gears: ["} {
		r.reloadTo(text, code)
		want("RELOADING=1\nMONOTONIC_USEC=")
		want("READY=1")
	}
	run.awaitStdout("new")
	run.signal(syscall.SIGTERM)
	want("STOPPING=1")
	run.wait(0).wantStdout("old[]\nnew[]\n")
}
