package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/supervisor"
)

// commandGear is an item of a scenario's gears.
func commandGear(name, gearType, supervise string, command ...string) string {
	config, _ := json.Marshal(map[string]any{"name": command[0], "args": command[1:]})
	return fmt.Sprintf("- {name: %s, type: %s, config: %s, supervise: {%s}}\n", name, gearType, config, supervise)
}

// through prepares a run from stdin through a gear called g to stdout.
func (r *rig) through(gearType, supervise string, command ...string) *process {
	return r.scenario(wired(stdinSource+commandGear("g", gearType, supervise, command...)+stdoutSink, "source.out > g.in", "g.out > print.in"))
}

// printing prepares a run that prints what a shell script, as the source g, emits.
func (r *rig) printing(supervise, script string) *process {
	return r.scenario(wired(commandGear("g", "exec", supervise, "sh", "-c", script)+stdoutSink, "g.out > print.in"))
}

func TestCommandThatCannotStartGivesOneErrorWithTheCure(t *testing.T) {
	type unstartable struct {
		name, text  string
		mode        os.FileMode
		cause, cure string
	}
	inRigs(t, map[string]unstartable{
		"not in PATH":         {"no-such-program", "", 0o600, "is not in PATH", "install it"},
		"no such file":        {"./absent", "", 0o600, "does not exist", "check the path"},
		"not executable":      {"./script", "#!/bin/sh\n", 0o600, "not executable", "chmod +x"},
		"missing interpreter": {"./script", "#!/no/such/shell\n", 0o700, `"/no/such/shell"`, "#! line"},
		"missing through env": {"./script", "#!/usr/bin/env no-such-shell\n", 0o700, "no-such-shell", "#! line"},
		"CRLF":                {"./script", "#!/usr/bin/env sh\r\ncat\r\n", 0o700, "CRLF", "LF line endings"},
		"no #! line":          {"./script", "import sys\n", 0o700, "a script with a #! line", "#!/bin/sh"},
	}, func(r *rig, u unstartable) {
		must(r.t, os.Chmod(r.path(r.write("script", u.text)), u.mode))
		processor := "type: bento, config: {bento: {pipeline: {processors: [{subprocess: {name: " + u.name + "}}]}}}"
		for _, run := range []*process{r.through("exec", "", u.name).feed("a\n"), r.filter("--type subprocess", u.name).feed("a\n"), r.gearFilter(processor, "a")} {
			log := run.run(1).wantStdout("").wantStderr(u.cause).stderr.String()
			_, hint, _ := strings.Cut(log, "hint: ")
			if strings.Count(log, "hint: ") != 1 || !strings.Contains(hint, u.cure) {
				r.t.Errorf("want one hint, with %q", u.cure)
			}
		}
	})
}

func TestSourceCommandEnds(t *testing.T) {
	const firstTime = `[ -e once ] && exec echo again; : > once; `
	inRigs(t, map[string][2]string{
		"cleanly":                      {"seq 50000", numbers(1, 50_000)},
		"with nothing":                 {"true", ""},
		"with no last newline":         {`printf 'a\nb'`, "a\nb\n"},
		"with BOM, CRLF and blanks":    {`printf '\357\273\277a\r\n\r\nb\r\n'`, "a\n\nb\n"},
		"by failing, and is restarted": {firstTime + "echo a; exit 1", "a\nagain\n"},
		"killed in mid-line":           {firstTime + `printf 'a\nhal'; kill -KILL $$`, "a\nagain\n"},
		"long after closing stdout":    {firstTime + "echo a; exec >&-; sleep 2.5", "a\n"},
	}, func(r *rig, c [2]string) {
		r.printing("", c[0]).run(0).wantStdout(c[1])
	})
}

func TestSourceCommandNamesWhatItCannotPassOn(t *testing.T) {
	inRigs(t, map[string][3]string{
		"a long line":  {`max_buffer: 5, args: ['a\ntoo long\nb\n']`, "a\nb\n", "line 2 of its output"},
		"half a frame": {`codec_recv: netstring, args: ['1:a,9:half']`, "a\n", "past message 1"},
	}, func(r *rig, c [3]string) {
		r.scenario(wired("- {name: g, type: exec, config: {name: printf, "+c[0]+"}}\n"+stdoutSink, "g.out > print.in")).
			run(3).wantStdout(c[1]).wantStderr(c[2])
	})
}

func TestSourceCommandRestartsAlwaysUntilADrain(t *testing.T) {
	run := newRig(t).printing("restart: always", "echo tick").start()
	run.awaitStdout("tick\ntick\ntick\n")
	run.signal(syscall.SIGTERM).wait(0).wantNoRestart()
}

func TestDrainStopsASourceCommandAndKeepsItsLastLines(t *testing.T) {
	run := newRig(t).printing("", `trap 'echo last; exit 1' TERM; echo first; while :; do sleep 0.05; done`).start()
	run.awaitStdout("first\n")
	run.signal(syscall.SIGTERM).wait(0).wantStdout("first\nlast\n").wantNoRestart()
}

func TestShortLivedSourceCommandOutlastsASlowDownstream(t *testing.T) {
	r := newRig(t)
	run := r.scenario(wired(commandGear("g", "exec", "", "sh", "-c", "seq 5000; echo $$ > pid")+
		commandGear("slow", "exec", "", "sh", "-c", "until [ -e go ]; do sleep 0.01; done; exec cat")+stdoutSink,
		"g.out > slow.in", "slow.out > print.in")).start()
	eventually(t, "the source to exit", func() bool {
		var pid int
		_, err := fmt.Sscan(r.read("pid"), &pid)
		return err == nil && syscall.Kill(pid, 0) != nil
	})
	r.write("go", "")
	run.wait(0).wantStdout(numbers(1, 5000))
}

func TestSinkCommandConfirmsEachMessage(t *testing.T) {
	inRigs(t, map[string]string{"exec": "exec", "subprocess": "subprocess"}, func(r *rig, gearType string) {
		// It reads its first message and dies.
		sink := commandGear("g", gearType, "", "sh", "-c", `[ -e once ] && exec tee -a kept; : > once; read -r line; exit 1`)
		r.scenario(wired(stdinSource+sink, "source.out > g.in")).feed(numbers(1, 2000)).run(0).wantStdout("")
		wantText(r.t, "what the sink wrote", r.read("kept"), numbers(1, 2000))
	})
}

func TestCommandThatExitsAfterEveryFifthMessageLosesNone(t *testing.T) {
	inRigs(t, map[string]string{"exec": "exec", "subprocess": "subprocess"}, func(r *rig, gearType string) {
		r.through(gearType, "attempts: 1", "sh", "-c", `for i in 1 2 3 4 5; do read -r line || exit 0; echo "$line"; done`).
			feed(numbers(1, 100)).run(0).wantStdout(numbers(1, 100))
	})
}

// threadedEcho echoes lines from a program with several threads. With an argument it skips empty ones.
var threadedEcho = program("threaded-echo", func() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if lines.Text() != "" || len(os.Args) == 1 {
			fmt.Println(lines.Text())
		}
	}
})

func TestBlankLinesFailNoRunAndShiftNoReply(t *testing.T) {
	type habit struct {
		answers bool
		command []string
	}
	const python = "import json, sys\nfor line in sys.stdin:\n    "
	inRigs(t, map[string]habit{
		"cat":            {true, []string{"cat"}},
		"jq":             {false, []string{"jq", "-c", "."}},
		"jq in a pipe":   {false, []string{"sh", "-c", "jq -c . | cat"}},
		"python skips":   {false, []string{"python3", "-c", python + "if line.strip(): print(json.loads(line))"}},
		"threads answer": {true, []string{threadedEcho}},
		"threads skip":   {false, []string{threadedEcho, "skip"}},
	}, func(r *rig, h habit) {
		needs(r.t, h.command[0], "jq")
		input := "\n" + strings.ReplaceAll(numbers(1, 1000), "0\n", "0\n\n") + "\n"
		want := numbers(1, 1000)
		if h.answers {
			want = input
		}
		for _, flags := range commandTypes {
			r.filter(flags, h.command...).feed(input).run(0).wantStdout(want).wantNoRestart()
		}
	})
}

func TestBlankLineThatCrashesACommandIsDropped(t *testing.T) {
	inRigs(t, commandTypes, func(r *rig, flags string) {
		needs(r.t, "python3")
		r.filter(flags, "python3", "-c", "import sys\nfor line in sys.stdin: print(int(line))").feed("1\n\n2\n").run(0).wantStdout("1\n2\n")
	})
}

func TestSuperviseKeysHoldForCommands(t *testing.T) {
	// The message "slow" is answered once the file "go" exists.
	gated := []string{"sh", "-c", `while read -r line; do
		if [ "$line" = slow ]; then until [ -e go ]; do sleep 0.01; done; fi; echo "$line" >> seen; echo "$line"; done`}
	tests := map[string]func(r *rig, gearType string){
		"env and dir": func(r *rig, gearType string) {
			must(r.t, os.Chmod(r.path(r.write("sub/script", "#!/bin/sh\nwhile read -r line; do echo \"$WORD $KEPT ${PWD##*/}\"; done\n")), 0o700))
			r.env = []string{"KEPT=inherited", "WORD=replaced"}
			r.through(gearType, "dir: sub, env: {WORD: a=b c}", "./script").feed("x\n").run(0).wantStdout("a=b c inherited sub\n")
		},
		"replicas keep order": func(r *rig, gearType string) {
			run := r.through(gearType, "replicas: 3", gated...).feed("slow\n" + numbers(1, 300)).start()
			r.await("g", "to have three workers", func(g supervisor.GearStatus) bool { return len(g.PIDs) == 3 })
			eventually(r.t, "a later message to be done", func() bool { return r.read("seen") != "" })
			r.write("go", "")
			run.wait(0).wantStdout("slow\n" + numbers(1, 300))
		},
		"any order": func(r *rig, gearType string) {
			run := r.through(gearType, "replicas: 2, order: any, max_in_flight: 1", gated...).feed("slow\n" + numbers(1, 50)).start()
			run.awaitStdout(numbers(1, 50))
			r.write("go", "")
			run.wait(0).wantStdout(numbers(1, 50) + "slow\n")
		},
		"max_in_flight": func(r *rig, gearType string) {
			run := r.through(gearType, "max_in_flight: 4", gated...).feed(numbers(1, 500) + "slow\n" + numbers(501, 600)).start()
			eventually(r.t, "the gate to be reached", func() bool { return r.read("seen") == numbers(1, 500) })
			if g := r.await("g", "to have a queue", func(g supervisor.GearStatus) bool { return g.Queued > 0 }); g.InFlight > 4 {
				r.t.Errorf("%d messages are in flight", g.InFlight)
			}
			r.write("go", "")
			run.wait(0).wantStdout(numbers(1, 500) + "slow\n" + numbers(501, 600))
		},
	}
	for _, gearType := range []string{"exec", "subprocess"} {
		t.Run(gearType, func(t *testing.T) {
			inRigs(t, tests, func(r *rig, test func(*rig, string)) { test(r, gearType) })
		})
	}
}

func TestPipeRunsACommandOnAnyCodecWithReplicas(t *testing.T) {
	inRigs(t, commandTypes, func(r *rig, flags string) {
		for _, c := range []codec.Codec{codec.Lines, codec.LengthPrefixed, codec.Netstring} {
			payloads := append(strings.Fields(numbers(1, 2000)), "", "\x00\xff")
			if c != codec.Lines {
				payloads = slices.Insert(payloads, 100, "a\r\n\n")
			}
			input := framed(c, payloads...)
			r.filter(flags+" --replicas 3 --codec "+string(c), "cat").feed(input).run(0).wantStdout(input).wantNoRestart()
		}
	})
}

func TestLockstepPipeGivesACommandsRequestsOneAnswerEach(t *testing.T) {
	inRigs(t, commandTypes, func(r *rig, flags string) {
		run := r.filter(flags+" --lockstep", "sh", "-c", `echo loading >&2
			while read -r line; do case $line in bad) printf 'two\nlines\n' >&2; exit 1;; '') ;; *) echo "$line";; esac; done`)
		stdin := run.openStdin()
		run.start()
		for i, request := range []string{"a", "bad", "", "b"} {
			send(r.t, stdin, request+"\n")
			eventually(r.t, "one answer", func() bool { return strings.Count(run.stdout.String()+run.stderr.String(), "\n") == i+1 })
		}
		must(r.t, stdin.Close())
		if run.wait(3).wantStdout("a\nb\n").wantFailed("2 3"); strings.Count(run.stderr.String(), "\n") != 2 {
			r.t.Error("stderr has more than the two answers")
		}
	})
}
