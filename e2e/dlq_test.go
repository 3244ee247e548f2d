package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/supervisor"
)

// picky fails, until it is mended, the messages that start with a prefix.
func picky(name, prefix string, keys ...string) string {
	return mappingGear(name, fmt.Sprintf(`root = if content().has_prefix(%q) && file(path: "mended", no_cache: true).catch(null) == null `+
		`{ throw("cannot take " + content().string()) }`, prefix), keys...)
}

// twoPickyGears fail what starts with a and with b. What passes both is printed with its flux_id.
var twoPickyGears = wired(stdinSource+picky("first", "a")+picky("second", "b")+mappingGear("stamp", `root = "%s %s".format(content(), @flux_id)`)+stdoutSink,
	"source.out > first.in", "first.out > second.in", "second.out > stamp.in", "stamp.out > print.in")

// withLetters leaves a1, a2, a3, b1 and b2 dead-lettered, in that order, and a supervisor running.
func withLetters(r *rig) (run *process, stdin *os.File) {
	run = r.scenario(twoPickyGears)
	stdin = run.openStdin()
	run.start()
	send(r.t, stdin, "a1\na2\na3\n")
	r.awaitLetters("first", 3)
	send(r.t, stdin, "b1\nb2\n")
	r.awaitLetters("second", 2)
	return run, stdin
}

func (r *rig) awaitLetters(gear string, count uint64) {
	r.t.Helper()
	r.await(gear, "to store its letters", func(g supervisor.GearStatus) bool { return g.DeadLetters == count })
}

func (r *rig) dlq(code int, args ...string) string {
	r.t.Helper()
	return r.command(append([]string{"dlq"}, args...)...).run(code).stdout.String()
}

func payloadsOf(letters []letter) string {
	var payloads []string
	for _, l := range letters {
		payloads = append(payloads, l.Payload)
	}
	return strings.Join(payloads, " ")
}

// stamped is what twoPickyGears print for these letters.
func stamped(letters ...letter) (text string) {
	for _, l := range letters {
		text += l.Payload + " " + l.FluxID + "\n"
	}
	return text
}

// runningOrNot runs a test on the letters of withLetters, through their supervisor and with none.
func runningOrNot(t *testing.T, test func(r *rig)) {
	sideBySide(t, []string{"running", "not running"}, func(r *rig, name string) {
		if run, stdin := withLetters(r); name != "running" {
			must(r.t, stdin.Close())
			run.wait(3)
		}
		test(r)
	})
}

func TestDLQCommandsChooseLettersByEveryFilter(t *testing.T) {
	runningOrNot(t, func(r *rig) {
		all := r.letters()
		for filter, want := range map[string]string{
			"":                                   "a1 a2 a3 b1 b2",
			all[3].ID + " " + all[1].ID:          "a2 b1",
			"--gear second":                      "b1 b2",
			"--gear nobody":                      "",
			"--reason a2":                        "a2",
			"--since 1h --limit 2":               "a1 a2",
			"--since 1ns":                        "",
			"--gear first --reason a3 --limit 1": "a3",
		} {
			for _, command := range []string{"show", "replay --dry-run", "purge --dry-run"} {
				var got []letter
				must(r.t, json.Unmarshal([]byte(r.dlq(0, strings.Fields(command+" --json "+filter)...)), &got))
				wantText(r.t, command+" "+filter, payloadsOf(got), want)
			}
		}
		if table := r.dlq(0, "list"); strings.Count(table, "\n") != 6 || strings.Contains(table, "queued") || strings.Contains(table, "cannot take") {
			r.t.Errorf("after the dry runs, the list is\n%s", table)
		}
		wantContains(r.t, "show", r.dlq(0, "show", all[4].ID), all[4].ID, all[4].FluxID, "second, port in", "cannot take b2", "payload   b2")
		r.command("dlq", "purge", all[0].ID, "nonesuch").run(1).wantStderr(`no dead letter "nonesuch"`, "hint: ")
		r.command("dlq", "purge", "--limit", "-1").run(2)
	})
}

func TestDLQSummaryGroupsByGearAndKind(t *testing.T) {
	runningOrNot(t, func(r *rig) {
		for filter, want := range map[string]string{"": "[{first failed 3} {second failed 2}]", "--reason b1": "[{second failed 1}]", "--gear nobody": "[]"} {
			var groups []struct {
				Gear, Kind string
				Count      int
			}
			must(r.t, json.Unmarshal([]byte(r.dlq(0, strings.Fields("list --summary --json "+filter)...)), &groups))
			wantText(r.t, "the summary "+filter, fmt.Sprint(groups), want)
		}
		wantContains(r.t, "the table", strings.Join(strings.Fields(r.dlq(0, "list", "--summary")), " "), "3 first failed", "2 second failed")
	})
}

func TestDLQPurgeDeletesOnlyWhatIsChosen(t *testing.T) {
	runningOrNot(t, func(r *rig) {
		for _, step := range []struct{ filter, said, left string }{
			{"--gear nobody", "purged 0 letters\n", "a1 a2 a3 b1 b2"},
			{r.letters()[1].ID, "purged 1 letter\n", "a1 a3 b1 b2"},
			{"--gear second --limit 1 --json", `{"purged":1}` + "\n", "a1 a3 b2"},
			{"--all", "purged 3 letters\n", ""},
		} {
			wantText(r.t, "purge "+step.filter, r.dlq(0, strings.Fields("purge "+step.filter)...), step.said)
			wantText(r.t, "what is left", payloadsOf(r.letters()), step.left)
		}
	})
}

func TestEmptyFilterIsAUsageErrorAndPurgingEverythingNeedsAll(t *testing.T) {
	runningOrNot(t, func(r *rig) {
		for _, command := range []string{"list", "show", "replay", "purge"} {
			for _, filter := range [][]string{{""}, {"--gear", ""}, {"--reason="}, {"--reason", " "}, {"--since", "0"}, {"--limit", "0"}, {"--state", ""}} {
				r.command(append([]string{"dlq", command}, filter...)...).run(2).wantStdout("").wantStderr(strings.TrimSuffix(filter[0], "="), "hint: ")
			}
		}
		r.dlq(2, "purge", "--gear", "first", "--reason", "")
		r.dlq(2, "purge", "--all", "--gear", "first")
		r.command("dlq", "purge").feed("y\n").run(2).wantStderr("--all")
		wantText(r.t, "what is left", payloadsOf(r.letters()), "a1 a2 a3 b1 b2")
		if table := r.dlq(0, "list"); strings.Contains(table, "queued") {
			r.t.Errorf("the list is\n%s", table)
		}
	})
}

func TestPurgedOrReplayedPayloadLeavesTheDisk(t *testing.T) {
	sideBySide(t, []string{"running", "not running"}, func(r *rig, name string) {
		scenario := piping(picky("main", ""))
		// The first run's other letter stays, in the same file.
		r.scenario(scenario).feed("other\n").run(3)
		for _, how := range []string{"purge by id", "purge by filter", "replay", "purge all"} {
			run := r.scenario(scenario)
			end := run.startOpen("small " + card + "\n" + strings.Repeat("large "+card, 15_000) + "\n")
			r.awaitLetters("main", 2)
			r.dlq(3, "replay", "--reason", card) // Each is replaced by its second failure.
			if name != "running" {
				end()
				run.wait(3)
			}
			if len(filesWithCard(r.t, r.state)) == 0 {
				r.t.Fatal("the search does not find the card in a stored letter")
			}
			switch stored := r.letters("--reason", card); how {
			case "purge by id":
				r.dlq(0, "purge", stored[0].ID, stored[1].ID)
			case "purge by filter":
				r.dlq(0, "purge", "--reason", card)
			case "purge all":
				wantLetters(r.t, r.letters("--limit", "1"), "main", "other")
				r.dlq(0, "purge", "--all")
			default:
				r.write(mended, "")
				r.dlq(0, "replay", "--reason", card)
				if name != "running" {
					r.scenario(scenario).run(0)
				}
				must(r.t, os.Remove(r.path(mended)))
			}
			wantEqual(r.t, "the files with the card after "+how, filesWithCard(r.t, r.state), []string(nil))
			if name == "running" {
				end()
				run.wait(3)
			}
		}
	})
}

func TestSlowReplayLeavesOutWhatIsPurgedMeanwhile(t *testing.T) {
	r := newRig(t)
	run := withManyLetters(r, 1000)
	replay := r.command("dlq", "replay", "--rate", "10").start()
	run.awaitStdout("1\n")
	r.dlq(0, "purge", "--all")
	replay.wait(0)
	if strings.Contains(run.signal(syscall.SIGTERM).wait(0).stdout.String(), "1000\n") {
		t.Error("a purged letter was replayed")
	}
}

func TestReplayedLetterThatFailsAgainIsUpdatedAndOneThatPassesKeepsItsFluxID(t *testing.T) {
	r := newRig(t)
	run, _ := withLetters(r)
	before := r.letters()
	wantContains(t, "replay", r.dlq(3, "replay", "--gear", "first"), "0 settled, 3 failed again")
	same := func(a, b letter) bool { return a.ID == b.ID && a.FluxID == b.FluxID && a.Payload == b.Payload }
	// Letters are listed by their last failure.
	if after := r.letters(); !slices.EqualFunc(slices.Concat(before[3:], before[:3]), after, same) {
		t.Fatalf("the letters were %+v, and are %+v", before, after)
	}
	wantContains(t, "show", r.dlq(0, "show", before[0].ID), "failures  2")
	wantContains(t, "replay", r.dlq(0, "replay", "--gear", "nobody"), "replayed 0 letters")

	r.write(mended, "")
	wantContains(t, "replay", r.dlq(0, "replay", "--gear", "second"), "2 settled, 0 failed again")
	if in := r.gear("first").In; in != 5+3 {
		t.Errorf("the first gear has had %d messages: letters went back further than where they failed", in)
	}
	r.dlq(0, "replay")
	run.signal(syscall.SIGTERM).wait(0).wantStdout(stamped(before[3:]...) + stamped(before[:3]...))
	wantLetters(t, r.letters(), "")
}

func TestReplayWithNoSupervisorIsQueuedForTheNextRun(t *testing.T) {
	r := newRig(t)
	run, stdin := withLetters(r)
	must(t, stdin.Close())
	run.wait(3)
	before := r.letters()
	r.command("dlq", "replay", "--rate", "5").run(2).wantStderr("running supervisor")
	wantText(t, "replay", r.dlq(0, "replay", "--gear", "first"), "queued 3 letters for the next run\n")
	r.scenario(twoPickyGears).run(3).wantStdout("")

	r.write(mended, "")
	r.scenario(twoPickyGears).run(0).wantStdout("") // They failed again, and are no longer queued.
	r.dlq(0, "replay", "--limit", "2")
	r.scenario(twoPickyGears).run(0).wantStdout(stamped(before[3:]...))
	wantText(t, "what is left", payloadsOf(r.letters()), "a1 a2 a3")
}

func TestLetterOfAGearThatIsGoneIsSkippedAndKept(t *testing.T) {
	r := newRig(t)
	r.scenario(twoPickyGears).feed("a1\n").run(3)
	r.scenario(piping(picky("main", "x"))).startOpen("")
	r.awaitReady("main")
	wantContains(t, "replay", r.dlq(3, "replay"), "skipped 1 letter")
	if table := r.dlq(0, "list"); !strings.Contains(table, "first") || strings.Contains(table, "queued") {
		t.Errorf("the list is\n%s", table)
	}
}

// withManyLetters leaves the numbers up to count dead-lettered, and their gear mended.
func withManyLetters(r *rig, count int) (run *process) {
	run = r.scenario(piping(picky("main", "")))
	run.startOpen(numbers(1, count))
	r.awaitLetters("main", uint64(count))
	r.write(mended, "")
	return run
}

func TestReplayKeepsToItsRateAndASecondOneRepeatsNothing(t *testing.T) {
	r := newRig(t)
	run := withManyLetters(r, 21)
	began := time.Now()
	slow := r.command("dlq", "replay", "--rate", "10").start()
	run.awaitStdout("1\n")
	second := r.command("dlq", "replay").start()
	if slow.wait(0); time.Since(began) < 2*time.Second {
		t.Errorf("21 letters at 10 a second took %s", time.Since(began))
	}
	<-second.exited
	run.signal(syscall.SIGTERM).wait(0).wantStdout(numbers(1, 21))
}

func TestReplayThatIsCutShortLosesNothing(t *testing.T) {
	const count = 1000
	sideBySide(t, []string{"supervisor killed", "supervisor drained", "command interrupted"}, func(r *rig, how string) {
		run := withManyLetters(r, count)
		replay := r.command("dlq", "replay", "--rate", "10").start()
		run.awaitStdout(numbers(1, 5))
		switch how {
		case "supervisor killed":
			run.signal(syscall.SIGKILL).wait(-1)
			replay.wait(4)
		case "supervisor drained":
			run.signal(syscall.SIGTERM).wait(0)
			replay.wait(1).wantStderr("queued for the next run")
		default:
			replay.signal(syscall.SIGINT).wait(-1)
			eventually(r.t, "the rest to be left as they were", func() bool { return !strings.Contains(r.dlq(0, "list"), "queued") })
			run.signal(syscall.SIGTERM).wait(0)
			r.dlq(0, "replay")
		}
		first, rest := run.stdout.String(), r.scenario(piping(picky("main", ""))).run(0).stdout.String()
		all := numbers(1, count)
		repeats := len(first) + len(rest) - len(all)
		if !strings.HasPrefix(all, first) || !strings.HasSuffix(all, rest) || repeats < 0 || (repeats > 0 && how != "supervisor killed") {
			r.t.Errorf("the first run printed %q, and the next %.100q", first, rest)
		}
		wantLetters(r.t, r.letters(), "")
	})
}
