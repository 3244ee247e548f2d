package e2e

import (
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

const card = "4111111111111111"

func wantNoCard(t *testing.T, texts map[string]string) {
	t.Helper()
	for what, text := range texts {
		if strings.Contains(text, card) {
			t.Errorf("%s has the card number:\n%s", what, text)
		}
	}
}

func TestFailedRecordReachesOnlyTheDeadLetters(t *testing.T) {
	const good, masked = `{"credit_card":"` + card + `","n":"1"}` + "\n", `{"credit_card":"*****","n":"1"}` + "\n"
	const quoting = `root = this
root.expiry = if this.n == "x" { this.credit_card.ts_parse("2006-01") }
root.credit_card = "*****"`
	for name, c := range map[string]struct{ masker, bad, reason string }{
		"unparsable": {piiMasker, `{"credit_card":"` + card + `",`, "json"},
		"quoted":     {mappingGear("pii-masker", quoting), `{"credit_card":"` + card + `","n":"x"}`, card},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			// This gear prints all that it can see of a message besides the body.
			spy := bentoGear("spy", `pipeline: {processors: [{mapping: 'root = {"meta": @, "error": error()}'}]}, output: {file: {path: spy.txt}}`)
			run := r.scenario(wired(stdinSource+c.masker+stdoutSink+spy,
				"source.out > pii-masker.in", "pii-masker.out > print.in", "pii-masker.out > spy.in"), "--log-level", "trace")
			stdin := run.openStdin()
			run.start()
			send(t, stdin, good+c.bad+"\n"+good)
			run.awaitStdout(masked + masked)
			eventually(t, "the dead letter", func() bool { return len(r.letters()) > 0 })
			wantNoCard(t, map[string]string{
				"status":        r.command("status").run(0).stdout.String(),
				"status --json": r.command("status", "--json").run(0).stdout.String(),
			})
			must(t, stdin.Close())
			run.wait(3).wantStdout(masked + masked)

			letters := r.letters()
			wantLetters(t, letters, "pii-masker", c.bad)
			wantContains(t, "the reason", strings.ToLower(letters[0].Reason), c.reason)
			run.wantStderr("pii-masker", letters[0].ID, `"at":"pipeline.processors.0"`, "gearbox dlq list")
			table := r.command("dlq", "list").run(0).stdout.String()
			wantContains(t, "dlq list", table, letters[0].ID)
			if seen := strings.Count(r.read("spy.txt"), "\n"); seen != 2 {
				t.Errorf("the spy saw %d messages, want 2", seen)
			}
			wantNoCard(t, map[string]string{"the log": run.stderr.String(), "metadata": r.read("spy.txt"), "dlq list": table})
		})
	}
}

func TestFailedRecordPassesNoOutputOfItsOwnGear(t *testing.T) {
	r := newRig(t)
	const bad = "card " + card
	run := r.scenario(`
pipeline: {processors: [{mapping: 'root.n = this.n'}]}
output: {broker: {outputs: [{stdout: {}}, {file: {path: copy.txt}}]}}
`).feed(bad + "\n" + `{"n":1}` + "\n").run(3).wantStdout(`{"n":1}` + "\n")
	wantText(t, "the file", r.read("copy.txt"), `{"n":1}`+"\n")
	wantLetters(t, r.letters(), "main", bad)
	wantNoCard(t, map[string]string{"the log": run.stderr.String()})
}

func TestErrorPortTakesFailedMessages(t *testing.T) {
	r := newRig(t)
	report := bentoGear("report", `pipeline: {processors: [{mapping: 'root = "%s: %s".format(content(), error())'}]}, output: {file: {path: report.txt}}`)
	r.scenario(wired(stdinSource+mappingGear("even", `root = if this % 2 == 1 { throw("odd") } else { this }`)+stdoutSink+fileSink("kept")+report,
		"source.out > even.in", "even.out > print.in", "even.error > kept.in", "even.error > report.in")).
		feed("1\n2\n3\n4\n").run(0).wantStdout("2\n4\n")

	wantText(t, "the error port", r.read("kept.txt"), "1\n3\n")
	wantContains(t, "the report", r.read("report.txt"), "1: ", "3: ", "odd\n")
	wantLetters(t, r.letters(), "")
}

func TestOnError(t *testing.T) {
	for policy, c := range map[string]struct {
		code    int
		stdout  string
		letters []string
	}{
		"dead_letter":            {3, "2\n6\n", []string{"two"}},
		"retry, retry_for: 50ms": {3, "2\n6\n", []string{"two"}},
		"reject":                 {3, "2\n6\n", nil},
		"drop":                   {0, "2\n6\n", nil},
		"pass":                   {0, "2\ntwo\n6\n", nil},
	} {
		t.Run(policy, func(t *testing.T) {
			r := newRig(t)
			r.scenario(wired(stdinSource+mappingGear("double", "root = this * 2", "supervise: {on_error: "+policy+"}")+stdoutSink,
				"source.out > double.in", "double.out > print.in")).feed("1\ntwo\n3\n").run(c.code).wantStdout(c.stdout)
			wantLetters(t, r.letters(), "double", c.letters...)
		})
	}
}

func TestOutputOnAnUnwiredPortIsDeadLettered(t *testing.T) {
	r := newRig(t)
	const high, low = `{"priority":"high"}`, `{"priority":"low"}`
	r.scenario(wired(stdinSource+priorityRouter+stdoutSink, "source.out > priority-router.in", "priority-router.high > print.in")).
		feed(low + "\n" + high + "\n").run(3).wantStdout(high + "\n")
	letters := r.letters()
	wantLetters(t, letters, "priority-router", low)
	if !letters[0].Unwired || letters[0].Port != "low" {
		t.Errorf("the letter does not name the unwired port: %+v", letters[0])
	}
}

func TestMessageThatKillsItsWorkerIsDeadLetteredAlone(t *testing.T) {
	r := newRig(t)
	fragile := bentoGear("fragile", `pipeline: {processors: [{switch: [{check: 'this == 500', processors: [{crash: boom}]}]}]}`)
	r.scenario(wired(stdinSource+fragile+stdoutSink, "source.out > fragile.in", "fragile.out > print.in")).
		feed(numbers(1, 1000)).run(3).wantStdout(numbers(1, 499) + numbers(501, 1000))
	letters := r.letters()
	wantLetters(t, letters, "fragile", "500")
	if letters[0].Kind != string(supervisor.KindCrashed) || letters[0].Exit == "" {
		t.Errorf("the letter does not tell of the crash: %+v", letters[0])
	}
}
