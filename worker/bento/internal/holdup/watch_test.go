package holdup

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

// world plays a script of events against a Watch with a timeout of 2 s, one rate limit of 10 s, and one output, which it is itself.
type world struct {
	Watch
	facts   Facts
	limit   Limit
	now     time.Time
	down    bool
	dial    error
	counted int
	said    string
}

func (w *world) Connection() (bool, error) { return !w.down, w.dial }

func play(script string) *world {
	w := &world{now: time.Unix(1, 0), limit: Limit{Labels: []string{"r"}, Interval: 10 * time.Second, OfWork: true}}
	w.Timeout, w.Limits = 2*time.Second, []*Limit{&w.limit}
	w.Output.Count = func(n int) { w.counted += n }
	w.look()
	events := map[string]func(){
		"polled":      func() { w.limit.OfInputs, w.limit.OfWork = true, false },
		"shared":      func() { w.limit.OfInputs = true },
		"busy":        func() { w.facts.Busy = true },
		"serving":     func() { w.facts.Busy, w.facts.Serving = true, true },
		"stuck":       func() { w.facts.Stuck = time.Hour },
		"processed":   func() { w.facts.Processed++ },
		"member":      func() { w.facts.Member = "its member a" },
		"write":       func() { w.Output.Writing(w, true) },
		"ended":       func() { w.Output.Writing(w, false) },
		"written":     func() { w.Output.Wrote(2, true) },
		"dropped":     func() { w.Output.Wrote(1, false) },
		"refused":     func() { w.Output.Refused(errors.New("closed")) },
		"retrying":    func() { w.Output.Retrying("retry", errors.New("shut")) },
		"retried":     func() { w.Output.Retrying("retry", nil) },
		"down":        func() { w.down = true },
		"dialled":     func() { w.dial = errors.New("4111: connection refused") },
		"unreachable": func() { w.Output.Unreachable(errors.New("far")) },
		"asked":       w.limit.Asked,
		"denied":      func() { w.limit.Denied(w.now.Add(time.Millisecond)) },
		"look":        w.look,
		"a-while":     func() { w.looks(14) },
		"very-long":   func() { w.looks(1000) },
	}
	for event := range strings.FieldsSeq(script) {
		events[event]()
	}
	return w
}

func (w *world) looks(n int) {
	for range n {
		w.look()
	}
}

func (w *world) look() {
	w.now = w.now.Add(w.Period())
	switch alive, hung := w.Look(w.now, w.facts); {
	case hung:
		w.said = "hung"
	case alive == nil:
		w.said = "nothing"
	case alive.OnPurpose:
		w.said = "on purpose: " + string(alive.WaitingOn)
	default:
		w.said = fmt.Sprintf("%s|%s", alive.WaitingOn, alive.Refusal)
	}
}

func TestSaysWhatItWaitsFor(t *testing.T) {
	const limited, silent, refused = "on purpose: the rate limit r", "its output to answer|", "its output: a write was refused|"
	for name, c := range map[string]struct{ script, want string }{
		"idle":                             {"very-long", "nothing"},
		"idle and not connected":           {"down dialled very-long", "nothing"},
		"yet to connect":                   {"down write look", "its output to connect|"},
		"failing to connect":               {"down dialled write very-long", "its output: failed to connect: connection refused|4111: connection refused"},
		"that, in an engine binary":        {"down unreachable write look", "its output: failed to connect|far"},
		"a write that has just begun":      {"very-long write look", "nothing"},
		"no answer":                        {"write very-long", silent},
		"no answer to one of two":          {"write written very-long", silent},
		"slow answers":                     {"write look written look look written look", "nothing"},
		"refused, and left to a replay":    {"write refused ended very-long", "nothing"},
		"refused, in a long back-off":      {"write refused ended retrying very-long", refused + "shut"},
		"refused while others get through": {"retrying written look", "|shut"},
		"the end of a wait is told":        {"retrying look retried written look", "|"},
		"and only once":                    {"retrying look retried written look look", "nothing"},
		"a dynamic output's wait":          {"member look", "its member a|"},
		"that, with its refusal":           {"member retrying look", "its member a|shut"},
		"a hang in processors":             {"busy stuck very-long", "nothing"},
		"that, of a caller's message":      {"serving stuck look", "hung"},
		"a caller behind a rate limit":     {"serving stuck denied a-while", limited},
		"a caller's hang after one":        {"serving stuck denied look asked a-while", "hung"},
		"a rate limit":                     {"denied a-while", limited},
		"a rate limit in the output":       {"write denied a-while", limited},
		"a wait between two looks":         {"denied asked look", limited},
		"a hang after a rate limit":        {"denied look asked look look", "nothing"},
		"a wait lasts one interval":        {"denied a-while a-while", "nothing"},
		"a rate limit between refusals":    {"refused denied a-while", refused + "closed"},
		"a rate limit after an outage":     {"refused written denied a-while", limited},
		"an input's rate limit":            {"polled denied a-while", limited},
		"that hides no hang":               {"polled busy denied a-while", "nothing"},
		"nor a silent output":              {"polled write denied a-while", silent},
		"a shared limit":                   {"shared very-long denied a-while", limited},
		"that hides no hang for ever":      {"shared" + strings.Repeat(" denied a-while", 5), "nothing"},
		"but lasts while work moves":       {"shared" + strings.Repeat(" processed denied a-while", 5), limited},
	} {
		if got := play(c.script).said; got != c.want {
			t.Errorf("%s: after %q it says %q, want %q", name, c.script, got, c.want)
		}
	}
}

func TestCountsOnlyWhatHasLeft(t *testing.T) {
	if got := play("write refused written dropped").counted; got != 2 {
		t.Errorf("it has counted %d, want 2", got)
	}
}
