package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/supervisor"
)

// loner copies its input. It leaves a file if another of its kind is at work, and fails while "broken" exists.
var loner = program("loner", func() {
	if _, err := os.Stat("broken"); err == nil {
		fmt.Fprintln(os.Stderr, "it is broken")
		os.Exit(1)
	}
	// A standby starts beside it, so it takes its lock with its first message.
	lock, err := os.OpenFile("loner.lock", os.O_CREATE|os.O_RDWR, 0o600)
	defer func() { _ = lock.Close() }()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if err != nil || syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
			_ = os.WriteFile("second-process", []byte("seen"), 0o600)
		}
		fmt.Println(lines.Text())
	}
})

var lonerScenario = piped("source>a a>print", "{name: a, type: exec, config: {name: "+loner+"}}")

func (r *rig) wantStopped(gear string) {
	r.t.Helper()
	if g := r.gear(gear); g.State != supervisor.Stopped || len(g.PIDs) > 0 {
		r.t.Fatalf("gear %s is %s, with the workers %v", gear, g.State, g.PIDs)
	}
}

func TestStopStartAndRestart(t *testing.T) {
	r := newRig(t)
	l := startLive(r, piped("source>a a>print", sedTagger("a", "old")))
	l.flows()
	for _, gear := range []string{"source", "a", "print"} {
		before := r.pidsOf(gear)
		r.command("restart", gear).run(0).wantStdout(gear + ": restarted\n")
		after := r.pidsOf(gear)
		if after[0] == before[0] {
			t.Errorf("gear %s kept its worker", gear)
		}
		r.command("start", gear).run(0)
		r.wantPIDs(after, gear)
		l.flows()
	}
	r.command("stop", "a").run(0).wantStdout("a: stopped\n")
	l.backsUpAt("a")
	r.reloadTo(piped("source>a a>print", sedTagger("a", "new")), 0)
	r.wantStopped("a")
	r.command("start", "a").run(0).wantStdout("a: running\n")
	l.flows()
	for _, verb := range []string{"start", "stop", "restart", "logs", "status"} {
		r.command(verb, "nobody").run(4).wantStderr(`no such gear: "nobody"`)
	}
	lines := l.finish()
	wantEachOnce(t, lines, l.sent.Load(), true)
	wantTags(t, lines, "old", "new")
	r.command("stop", "a").run(4).wantStderr("no supervisor is running")
}

func TestCommandsRaceEachOtherAndABackOff(t *testing.T) {
	r := newRig(t)
	l := startLive(r, lonerScenario)
	client := control.NewClient(r.state)
	race := func() {
		var racers sync.WaitGroup
		for seed := range uint64(4) {
			racers.Go(func() {
				for random, i := rand.New(rand.NewPCG(seed, 0)), 0; i < 8; i++ {
					err := client.Command(t.Context(), []control.Verb{control.Start, control.Stop, control.Restart}[random.IntN(3)], "a")
					if err != nil && !strings.Contains(err.Error(), "by another command") && !strings.Contains(err.Error(), "did not come up") {
						t.Error(err)
					}
				}
			})
		}
		racers.Wait()
	}
	race()
	r.write("broken", "")
	race()
	r.command("stop", "a").run(0)
	r.command("restart", "a").run(1).wantStderr("did not come up: exit status 1\nit is broken")
	r.await("a", "to back off", func(g supervisor.GearStatus) bool { return g.State == supervisor.Backoff })
	r.command("stop", "a").run(0)
	must(t, os.Remove(r.path("broken")))

	// Only time can show that nothing happens. The back-off that was under way is shorter than this.
	restarts := r.gear("a").Restarts
	time.Sleep(time.Second)
	if r.wantStopped("a"); r.gear("a").Restarts != restarts {
		t.Error("a stopped gear was started")
	}
	r.command("start", "a").run(0)
	l.flows()
	wantEachOnce(t, l.finish(), l.sent.Load(), true)
	if r.read("second-process") != "" {
		t.Error("the gear had two processes at work at once")
	}
}

func TestStateLeftByAnUncleanExit(t *testing.T) {
	r := newRig(t)
	scenario := piped("source=a a>print", sedTagger("a", "a"))
	first := r.scenario(scenario)
	stdin := first.openStdin()
	first.start()
	r.awaitReady("source", "a", "print")
	r.command("stop", "a").run(0)
	send(t, stdin, "stored\n")
	eventually(t, "it to be stored", func() bool { return r.status(0).Wires[0].Backlog == 1 })

	pids := r.pidsOf("source", "print")
	r.scenario(scenario).run(1).wantStderr(r.state, "hint: ")
	r.wantPIDs(pids, "source", "print")
	first.signal(syscall.SIGKILL).wait(-1)
	r.command("status").run(4).wantStderr("no supervisor is running")

	// Wherever the old PID was written down, it is now that of a bystander.
	bystander := r.prepare(exec.Command("sleep", "600")).start()
	files, err := os.ReadDir(r.state)
	must(t, err)
	for _, file := range files {
		path := r.state + "/" + file.Name()
		if text, _ := os.ReadFile(path); file.Type().IsRegular() && len(text) < 4096 {
			must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), fmt.Sprint(first.cmd.Process.Pid), fmt.Sprint(bystander.cmd.Process.Pid))), 0o600))
		}
	}
	r.scenario(scenario).feed("next\n").run(0).wantStdout("stored a\nnext a\n")
	bystander.signal(syscall.SIGUSR1).wait(-1)
	if got := bystander.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != syscall.SIGUSR1 {
		t.Errorf("the bystander died of %s", got)
	}
}

func TestLogs(t *testing.T) {
	r := newRig(t)
	noisy := func(name string) string {
		return fmt.Sprintf(`{name: %s, type: exec, config: {name: sh, args: [-c, 'while read l; do echo "%[1]s saw $l" >&2; echo "$l"; done']}}`, name)
	}
	run := r.scenario(piped("source>a a>b b>print", noisy("a"), noisy("b")))
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "one\n")
	run.awaitStderr("a saw one")
	run.awaitStderr("b saw one")
	wantContains(t, "the log", r.command("logs").run(0).stdout.String(), "a saw one", "b saw one")

	follower := r.command("logs", "b", "-f").start()
	follower.awaitStdout("b saw one")
	send(t, stdin, "two\n")
	must(t, stdin.Close())
	run.wait(0)
	var messages []string
	for line := range strings.Lines(follower.wait(0).stdout.String()) {
		var entry struct{ Message string }
		must(t, json.Unmarshal([]byte(line), &entry))
		messages = append(messages, entry.Message)
	}
	wantText(t, "the log of b", strings.Join(messages, ","), "b saw one,b saw two")
}

func TestTap(t *testing.T) {
	r := newRig(t)
	l := startLive(r, piped("source>a a>print", sedTagger("a", "tagged")))
	r.command("tap", "a").run(2)
	r.command("tap", "a.side").run(4).wantStderr(`gear "a" has no port "side"`, "its ports are: in, out")
	in, out := r.command("tap", "source.out", "--json").start(), r.command("tap", "a.out").start()
	gone := r.command("tap", "a.in").start()
	in.awaitStdout("}\n")
	out.awaitStdout(" tagged\n")
	gone.awaitStdout("\n")
	l.change(piped("source>print"), "removed a")
	gone.wait(4).wantStderr(`a reload removed "a"`)
	wantEachOnce(t, l.finish(), l.sent.Load(), false)

	lines := strings.Split(strings.TrimSpace(in.wait(0).stdout.String()), "\n")
	var first letter
	if must(t, json.Unmarshal([]byte(lines[0]), &first)); first.Payload == "" || first.FluxID == "" {
		t.Errorf("the tap began with %s", lines[0])
	}
}

// The reader of the tap takes nothing at all, until far more has passed than any buffer holds.
func TestTapNeverSlowsTheWire(t *testing.T) {
	r := newRig(t)
	run := r.scenario(piped("source>print"))
	stdin := run.openStdin()
	run.start()
	r.awaitReady("source")
	tap := r.command("tap", "source.out")
	tapped := tap.takeStdout()
	tap.start()
	eventually(t, "the tap to be attached", func() bool {
		send(t, stdin, "hello\n")
		must(t, tapped.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		n, _ := tapped.Read(make([]byte, 1))
		return n > 0
	})
	must(t, tapped.SetReadDeadline(time.Time{}))

	send(t, stdin, strings.Repeat(strings.Repeat("x", 200)+"\n", 50_000)+"the end\n")
	run.awaitStdout("the end\n")
	if got := strings.Count(run.stdout.String(), "x\n"); got != 50_000 {
		t.Errorf("%d messages came through", got)
	}
	go func() { _, _ = tapped.WriteTo(&tap.stdout) }()
	tap.awaitStderr("skipped")
}
