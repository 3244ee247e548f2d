package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

func TestOnErrorAppliesToEveryGearTypesPoison(t *testing.T) {
	policies := map[string]struct {
		code    int
		stdout  string
		letters []string
	}{
		"dead_letter": {3, "1\n2\n", []string{"crash"}},
		"retry":       {3, "1\n2\n", []string{"crash"}}, // A crash has its attempts instead.
		"reject":      {3, "1\n2\n", nil},
		"drop":        {0, "1\n2\n", nil},
		"pass":        {0, "1\ncrash\n2\n", nil},
	}
	sideBySide(t, everyType, func(r *rig, kind string) {
		for policy, c := range policies {
			r.state = r.path(policy)
			r.scenario(piping(moodyGear("main", kind, "attempts: 1, on_error: "+policy))).feed("1\ncrash\n2\n").run(c.code).wantStdout(c.stdout)
			wantLetters(r.t, r.letters(), "main", c.letters...)
		}
		r.state = r.path("error port")
		r.scenario(wired(stdinSource+moodyGear("main", kind, "attempts: 1")+stdoutSink+fileSink("errors"),
			"source.out > main.in", "main.out > print.in", "main.error > errors.in")).feed("1\ncrash\n2\n").run(0).wantStdout("1\n2\n")
		wantText(r.t, "the error port", r.read("errors.txt"), "crash\n")
	})
}

func TestOnErrorRetryHoldsTrafficUntilTheMessagePasses(t *testing.T) {
	r := newRig(t)
	run := r.scenario(piping(picky("main", "a", "supervise: {on_error: retry}"))).feed("1\na\n" + numbers(2, 1000)).start()
	r.await("main", "to retry", func(g supervisor.GearStatus) bool { return strings.Contains(g.Detail, "a retry") })
	run.awaitStdout("1\n")
	run.wantStdout("1\n")
	r.write(mended, "")
	run.wait(0).wantStdout("1\na\n" + numbers(2, 1000))
}

func TestRefusedWriteIsRetriedForRetryFor(t *testing.T) {
	sideBySide(t, []string{"1h", "100ms"}, func(r *rig, retryFor string) {
		r.write("blocked", "a file where a directory should be")
		sink := bentoGear("sink", "output: {file: {path: blocked/out.txt}}", "supervise: {retry_for: "+retryFor+"}")
		run := r.scenario(wired(stdinSource+sink, "source.out > sink.in")).feed(numbers(1, 3)).start()
		if retryFor == "100ms" {
			run.wait(3)
			letters := r.letters()
			wantLetters(r.t, letters, "sink", "1", "2", "3")
			wantText(r.t, "their kind", letters[0].Kind, "refused")
			return
		}
		r.await("sink", "to retry", func(g supervisor.GearStatus) bool { return g.State == supervisor.Waiting })
		must(r.t, os.Remove(r.path("blocked")))
		run.wait(0)
		wantText(r.t, "the file", r.read("blocked/out.txt"), numbers(1, 3))
	})
}
