package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/supervisor"
)

// stateOf returns a process's state in /proc, or nothing if there is no such process.
func stateOf(pid int) string {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return ""
	}
	stat, _ := p.Stat()
	return stat.State
}

// hasEnded takes a zombie for ended, as an orphan may have nobody to reap it.
func hasEnded(pid int) bool { return stateOf(pid) == "" || stateOf(pid) == "Z" }

// awaitPID returns the number that a script writes to a file.
func (r *rig) awaitPID(file string) (pid int) {
	eventually(r.t, "a pid in "+file, func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(r.read(file)))
		return pid > 0
	})
	return pid
}

func TestLineThatASinkReadAndDiedOnIsReplayed(t *testing.T) {
	const script = `while read line; do [ -e died ] || { : >died; exit 1; }; echo $line >>written; echo ok; done`
	sideBySide(t, plainTypes, func(r *rig, kind string) {
		r.scenario(wired(stdinSource+programGear("sink", kind, "", "sh", "-c", script), "source.out > sink.in")).feed(numbers(1, 50)).run(0)
		wantText(r.t, "what it wrote", r.read("written"), numbers(1, 50))
	})
}

func TestCleanExitAfterEveryFifthMessageChargesNoAttempt(t *testing.T) {
	const script = `for i in 1 2 3 4 5; do read line || exit 0; echo $line; done`
	sideBySide(t, plainTypes, func(r *rig, kind string) {
		r.scenario(piping(programGear("main", kind, "attempts: 1", "sh", "-c", script))).feed(numbers(1, 203)).run(0).wantStdout(numbers(1, 203))
	})
}

func TestShortLivedSourcesLastLinesReachASlowDownstream(t *testing.T) {
	r := newRig(t)
	source := programGear("source", "exec", "", "sh", "-c", "echo $$ >pid; seq 5000; printf 5001")
	late := programGear("main", "exec", "", "sh", "-c", "until [ -e mended ]; do sleep 0.02; done; exec cat")
	run := r.scenario(wired(source+late+stdoutSink, "source.out > main.in", "main.out > print.in")).start()
	pid := r.awaitPID("pid")
	eventually(t, "the source to exit", func() bool { return hasEnded(pid) })
	r.write(mended, "")
	run.wait(0).wantStdout(numbers(1, 5001))
}

func TestGracefulRestartsUnderLoadLoseAndRepeatNothing(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) {
		run := r.scenario(wired(stdinSource+moodyGear("main", kind, "")+fileSink("sink"), "source.out > main.in", "main.out > sink.in"))
		end := run.startFlooded()
		var passed uint64
		for range 5 {
			passed = r.await("main", "to pass more", func(g supervisor.GearStatus) bool { return g.Out > passed }).Out
			r.command("restart", "main").run(0)
			r.command("restart", "sink").run(0)
		}
		if g := r.gear("main"); g.Restarts != 5 || len(g.Deaths) > 0 {
			r.t.Errorf("after five restarts: %+v", g)
		}
		fed := end()
		run.wait(0)
		wantText(r.t, "the file", r.read("sink.txt"), fed)
	})
}

func TestWorkerThatExitsAtOnceIsRetriedUntilItRecovers(t *testing.T) {
	// The first restart is immediate, and the waits double from 50 ms.
	const restartsToCap = 8
	sideBySide(t, programTypes, func(r *rig, kind string) {
		run := r.scenario(piping(programGear("main", kind, "attempts: 1", moody, kind, "once-mended")))
		end := run.startOpen(numbers(1, 20))
		g := r.await("main", "to back off all the way", func(g supervisor.GearStatus) bool {
			return g.Restarts >= restartsToCap && g.State == supervisor.Backoff
		})
		if n := len(g.Deaths); g.Healthy || g.Deaths[n-1].Time.Sub(g.Deaths[n-2].Time) < pace.MaxDelay/4 {
			r.t.Errorf("it does not back off: %+v", g)
		}
		r.write(mended, "")
		end()
		run.wait(0).wantStdout(numbers(1, 20))
	})
}

func TestWorkerThatDiesBetweenAnswersIsNoCrashLoop(t *testing.T) {
	sideBySide(t, programTypes, func(r *rig, kind string) {
		ticking := programGear("source", "exec", "", "sh", "-c", "while sleep 0.1; do echo 1; done")
		r.scenario(wired(ticking+programGear("main", kind, "", moody, kind, "briefly")+stdoutSink, "source.out > main.in", "main.out > print.in")).start()
		r.await("main", "to die three times", func(g supervisor.GearStatus) bool { return len(g.Deaths) >= 3 })
		passed := r.gear("main").Out
		if g := r.await("main", "to go on", func(g supervisor.GearStatus) bool { return g.Out > passed }); !g.Healthy {
			r.t.Errorf("it makes progress, and is unhealthy: %s", g.Detail)
		}
	})
}

// chainOfEveryType passes stdin through a moody gear of each type, named after it, and then through last.
func chainOfEveryType(last string) string {
	gears, wires, from := stdinSource+last+stdoutSink, []string{"last.out > print.in"}, "source"
	for _, kind := range everyType {
		gears, wires, from = gears+moodyGear(kind, kind, ""), append(wires, from+".out > "+kind+".in"), kind
	}
	return wired(gears, append(wires, from+".out > last.in")...)
}

func TestKilledSupervisorLeavesNoChildOrGrandchild(t *testing.T) {
	r := newRig(t)
	run := r.scenario(chainOfEveryType(programGear("last", "exec", "", "sh", "-c", `trap "" TERM HUP; sleep 1000 & echo $! >pid; cat; wait`)))
	run.startOpen("1\n")
	run.awaitStdout("1\n")
	pids := append(childrenOf(t, run.cmd.Process.Pid), r.awaitPID("pid"))
	if len(pids) < len(r.status(0).Gears)+1 {
		t.Fatalf("its only processes are %v", pids)
	}
	run.signal(syscall.SIGKILL)
	for _, pid := range pids {
		eventually(t, fmt.Sprint("the end of process ", pid), func() bool { return hasEnded(pid) })
	}
}

func childrenOf(t *testing.T, parent int) (pids []int) {
	all, err := procfs.AllProcs()
	must(t, err)
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.PPID == parent {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func TestBackgroundProcessIsClearedBeforeTheRestartAndHidesNoExit(t *testing.T) {
	// The sleeper holds the pipes open. The next worker goes on only if it has been killed.
	const script = `[ -e pid ] || { sleep 1000 <&0 & echo $! >pid; read line; exit 1; }
		while grep -qs '^State:.[^ZX]' /proc/$(cat pid)/status; do sleep 0.02; done; exec cat`
	sideBySide(t, plainTypes, func(r *rig, kind string) {
		r.scenario(piping(programGear("main", kind, "timeout: 1h", "sh", "-c", script))).feed("1\n2\n").run(0).wantStdout("1\n2\n")
	})
}

// churning is gearbox with goroutines that take their threads down with them.
var churning = program("churning-gearbox", func() {
	go func() {
		for range time.Tick(time.Millisecond) {
			for range 4 {
				go runtime.LockOSThread()
			}
		}
	}()
	programs["gearbox"]()
})

func TestThreadsThatComeAndGoTakeNoWorkerWithThem(t *testing.T) {
	r := newRig(t)
	run := r.prepare(exec.Command(churning, "run", r.write("scenario.yaml", piping(moodyGear("main", "exec", "replicas: 4"))), "--http", "off"))
	end := run.startFlooded()
	r.awaitReady("main")
	for range 10 {
		r.command("restart", "main").run(0)
	}
	r.wantNoDeaths("source", "main", "print")
	fed := end()
	run.wait(0).wantStdout(fed)
}

func TestWorkerThatIgnoresEOFAndSIGTERMIsKilled(t *testing.T) {
	const script = `trap "echo term >>heard" TERM; cat; echo eof >>heard; while :; do sleep 0.05; done 2>/dev/null`
	sideBySide(t, plainTypes, func(r *rig, kind string) {
		run := r.scenario(piping(programGear("main", kind, "", "sh", "-c", "echo $$ >pid; "+script))).feed("1\n").run(0).wantStdout("1\n")
		wantText(r.t, "what it heard", r.read("heard"), "eof\nterm\n")
		wantGone(r.t, []int{r.awaitPID("pid")})
		for line := range strings.Lines(run.stderr.String()) {
			if strings.Contains(line, "SIGKILL") && strings.Contains(line, `"gear":"main"`) {
				return
			}
		}
		r.t.Error("the log does not name the gear")
	})
}

func TestCtrlCDrainsInOrderAndCountsNoCrash(t *testing.T) {
	r := newRig(t)
	run := r.scenario(chainOfEveryType(moodyGear("last", "exec", "")))
	run.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input := numbers(1, 100) + strings.Repeat("slow\n", 3)
	run.startOpen(input)
	r.await("source", "to have read it all", func(g supervisor.GearStatus) bool { return g.In == 103 })
	must(t, syscall.Kill(-run.cmd.Process.Pid, syscall.SIGINT))
	if log := run.wait(0).wantStdout(input).stderr.String(); strings.Contains(log, "died") || strings.Contains(log, "failed") {
		t.Errorf("a crash was counted:\n%s", log)
	}
}

func TestRestartNeverDrainsAndKeepsWhatTheGearWasOwed(t *testing.T) {
	r := newRig(t)
	const total = 20_000
	r.write("input.txt", "crash\n"+numbers(1, total))
	run := r.scenario(piping(moodyGear("main", "exec", "restart: never")))
	input, err := os.Open(r.path("input.txt"))
	must(t, err)
	defer input.Close()
	run.cmd.Stdin = input
	run.run(1).wantStdout("").wantStderr(`gear "main": exit status 1`)

	read, err := input.Seek(0, io.SeekCurrent)
	must(t, err)
	taken := strings.Split(r.read("input.txt")[:read], "\n")
	// The last line may have been read in part.
	wantLetters(t, r.letters(), "main", taken[:len(taken)-1]...)
}

func TestRestartDecidesWhatFollowsASourcesCleanEnd(t *testing.T) {
	sources := map[string]func(supervise string) string{
		"exec": func(supervise string) string { return programGear("main", "exec", supervise, "seq", "2") },
		"bento": func(supervise string) string {
			return bentoGear("main", "input: {file: {paths: [input.txt]}}", "supervise: {"+supervise+"}")
		},
	}
	sideBySide(t, namesOf(sources), func(r *rig, kind string) {
		r.write("input.txt", "1\n2\n")
		with := func(restart string) *process {
			return r.scenario(wired(sources[kind]("restart: "+restart)+stdoutSink, "main.out > print.in"))
		}
		with("on_failure").run(0).wantStdout("1\n2\n")
		with("never").run(0).wantStdout("1\n2\n")
		always := with("always").start()
		always.awaitStdout(strings.Repeat("1\n2\n", 4))
		r.wantNoDeaths("main")
		always.signal(syscall.SIGTERM).wait(0)
	})
}
