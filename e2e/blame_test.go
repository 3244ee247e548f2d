package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

func TestTwentyPoisonMessagesAmongAHundredThousandAreTheOnlyDeadLetters(t *testing.T) {
	const total = 100_000
	places := []int{1, 50_000, 50_001, total}
	for n := 3001; len(places) < 20; n += 5987 {
		places = append(places, n)
	}
	var input, healthy strings.Builder
	var poison []string
	for n := 1; n <= total; n++ {
		if slices.Contains(places, n) {
			poison = append(poison, fmt.Sprint("crash ", n))
			fmt.Fprintln(&input, "crash", n)
		} else {
			fmt.Fprintln(&input, n)
			fmt.Fprintln(&healthy, n)
		}
	}
	for _, kind := range everyType {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			run := r.scenario(piping(moodyGear("main", kind, ""))).feed(input.String())
			stdout := throttled(run)
			run.start()
			wantText(t, "stdout", stdout.all(), healthy.String())
			run.wait(3)
			letters := r.letters()
			wantLetters(t, letters, "main", poison...)
			for _, l := range letters {
				wantContains(t, "the letter", l.Kind+" "+l.Exit+" "+l.Reason, "crashed exit status 1", "3 attempts")
				if kind != "subprocess" {
					wantContains(t, "its stderr", strings.Join(l.Stderr, "\n"), "last words")
				}
			}
		})
	}
}

// wantBlamed checks that one message among others is found out, and that the rest keep their order.
func wantBlamed(r *rig, gear, culprit string, kind supervisor.Kind, reason string) {
	r.t.Helper()
	r.scenario(piping(gear)).feed(numbers(1, 50) + culprit + "\n" + numbers(51, 100)).run(3).wantStdout(numbers(1, 100))
	letters := r.letters()
	wantLetters(r.t, letters, "main", culprit)
	wantContains(r.t, "the letter", letters[0].Kind+": "+letters[0].Reason, string(kind)+": ", reason)
}

func TestMessageThatHangsItsWorkerIsDeadLetteredAlone(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) {
		wantBlamed(r, moodyGear("main", kind, "timeout: 1s, attempts: 2"), "hang", supervisor.KindHung, "timeout (1s)")
	})
}

func TestMessageThatExhaustsMemoryIsDeadLetteredAlone(t *testing.T) {
	sideBySide(t, everyType, func(r *rig, kind string) {
		wantBlamed(r, moodyGear("main", kind, "memory: 160MiB, attempts: 1"), "hog", supervisor.KindMemory, "supervise.memory (160 MiB)")
	})
}

// Only a fresh worker's death counts as an attempt, so the suspect must not go from one busy replica to the next.
func TestBusyReplicasDoNotPassPoisonAroundForEver(t *testing.T) {
	r := newRig(t)
	r.write("input.txt", numbers(1, 500)+"hang\n")
	endless := programGear("source", "exec", "", "sh", "-c", "cat input.txt; while sleep 0.01; do echo 0; done")
	run := r.scenario(wired(endless+moodyGear("main", "worker", "replicas: 2, order: any, timeout: 1s, attempts: 2")+stdoutSink,
		"source.out > main.in", "main.out > print.in")).start()
	r.await("main", "to find the poison", func(g supervisor.GearStatus) bool { return g.DeadLetters > 0 })
	wantLetters(t, r.letters(), "main", "hang")
	run.awaitStdout("\n500\n")
}

func TestMemoryLimitCoversTheWholeProcessGroup(t *testing.T) {
	r := newRig(t)
	run := r.scenario(piping(programGear("main", "exec", "memory: 160MiB", "sh", "-c", "echo hog | moody exec at-once >/dev/null & exec cat")))
	end := run.startOpen("1\n")
	r.awaitDeath("main", "supervise.memory")
	r.write(mended, "")
	end()
	run.wait(0).wantStdout("1\n")
}

func TestOverallMemoryLimitReplacesOnlyTheLargestGear(t *testing.T) {
	r := newRig(t)
	run := r.scenario(wired(programGear("source", "exec", "", "sh", "-c", "echo 1; echo hog; echo 2; exec sleep 1000")+
		moodyGear("main", "exec", "attempts: 1")+programGear("print", "exec", "", "tee", "printed"),
		"source.out > main.in", "main.out > print.in"), "--memory", "160MiB").start()
	eventually(t, "the others to pass", func() bool { return r.read("printed") == "1\n2\n" })
	r.awaitDeath("main", "--memory")
	r.wantNoDeaths("source", "print")
	run.signal(syscall.SIGTERM).wait(0)
	wantLetters(t, r.letters(), "main", "hog")
}
