package holdup

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

// world plays a script of events against a Watch with a timeout of 2 s and one rate limit of 10 s.
type world struct {
	Watch
	facts   Facts
	limit   Limit
	now     time.Time
	down    bool
	counted int
	said    string
}

func play(script string) *world {
	w := &world{now: time.Unix(1, 0), limit: Limit{Labels: []string{"r"}, Interval: 10 * time.Second, OfWork: true}}
	w.Timeout, w.Limits = 2*time.Second, []*Limit{&w.limit}
	w.Output.Count = func(n int) { w.counted += n }
	w.facts = Facts{Delivered: true, Connected: func() bool { return !w.down }}
	w.look()
	events := map[string]func(){
		"buffered":  func() { w.Output.Buffered = true },
		"own":       func() { w.facts.Delivered = false },
		"batching":  func() { w.facts.Hold = time.Minute },
		"emitting":  func() { w.facts.Emitting = true },
		"flushing":  func() { w.facts.Flushing = true },
		"polled":    func() { w.limit.OfInputs, w.limit.OfWork = true, false },
		"shared":    func() { w.limit.OfInputs = true },
		"begin":     w.Output.Begin,
		"offer":     func() { w.Output.Offer(1, true); w.facts.Arrivals++ },
		"written":   func() { w.Output.Written("a", 1, w.now) },
		"copied":    func() { w.Output.Written("b", 1, w.now) },
		"in-turns":  func() { w.Output.TakesTurns = true },
		"archived":  func() { w.Output.Written("a", 100, w.now) },
		"dropped":   w.Output.Dropped,
		"refused":   func() { w.Output.Refused("a", Refusal{"503", "closed"}, w.now) },
		"retrying":  func() { w.Output.Retrying(Refusal{"retry", "gave up"}, w.now) },
		"down":      func() { w.down = true; w.Output.Unreachable(Refusal{"dial", "no route"}) },
		"ack":       func() { w.Output.End(nil) },
		"nack":      func() { w.said = w.Output.End(errors.New("gave up")) },
		"asked":     w.limit.Asked,
		"denied":    func() { w.limit.Denied(w.now.Add(time.Millisecond)) },
		"look":      w.look,
		"a-while":   func() { w.looks(14) },
		"very-long": func() { w.looks(1000) },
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
	const limited, silent = "on purpose: the rate limit r", "its output to answer|"
	for name, c := range map[string]struct{ script, want string }{
		"idle":                                  {"very-long", "nothing"},
		"idle and not connected":                {"down very-long", "nothing"},
		"not connected":                         {"down begin offer very-long", "dial|no route"},
		"not connected, behind a buffer":        {"buffered down begin ack offer very-long", "dial|no route"},
		"no answer":                             {"begin offer very-long", silent},
		"no answer to one of two":               {"begin offer begin offer written ack very-long", silent},
		"no answer, behind a buffer":            {"buffered begin ack offer a-while begin ack look", silent},
		"refused, in a long back-off":           {"begin offer refused retrying very-long", "503|closed"},
		"refused, behind a buffer":              {"buffered begin ack offer refused very-long", "503|closed"},
		"rejected under a retry":                {"begin retrying look", "retry|gave up"},
		"refused while others get through":      {"begin offer refused begin offer written ack look", "|closed"},
		"a wrapper hides the leaf's words":      {"begin offer refused retrying nack", "closed"},
		"the end of a wait is told":             {"begin offer refused look offer written ack look", "|"},
		"and only once":                         {"begin offer refused look offer written ack look look", "nothing"},
		"a fallback takes it, behind a buffer":  {"buffered begin ack offer refused offer copied look", "nothing"},
		"dropped on purpose, behind a buffer":   {"buffered begin ack offer refused dropped look", "nothing"},
		"one of two takes each retry":           {"buffered flushing offer offer refused retrying copied a-while", "503|closed"},
		"that, before the other refuses":        {"buffered offer refused retrying look offer offer copied refused look", "503|closed"},
		"until the other does too":              {"buffered offer refused retrying offer offer copied written look", "nothing"},
		"a retry goes to the next in turn":      {"buffered in-turns offer refused retrying offer copied look", "nothing"},
		"an open batch":                         {"batching begin offer a-while", "nothing"},
		"a port that waits for another gear":    {"emitting begin offer very-long", "nothing"},
		"a hang in the output's processors":     {"begin very-long", "nothing"},
		"that, after a refusal":                 {"begin offer refused nack begin a-while", "nothing"},
		"that, after a fallback":                {"begin offer refused begin offer written ack a-while", "nothing"},
		"that, where the supervisor is unaware": {"own begin very-long", "the processors before its output|"},
		"a rate limit":                          {"denied a-while", limited},
		"a rate limit in the output":            {"begin offer denied a-while", limited},
		"a wait between two looks":              {"denied asked look", limited},
		"a hang after a rate limit":             {"denied look asked look look", "nothing"},
		"a wait lasts one interval":             {"denied a-while a-while", "nothing"},
		"a rate limit between refusals":         {"begin offer refused nack denied a-while", "503|closed"},
		"an input's rate limit":                 {"polled own denied a-while", limited},
		"that hides no hang":                    {"polled denied a-while", "nothing"},
		"nor a silent output":                   {"polled own begin offer denied a-while", silent},
		"a shared limit":                        {"shared very-long denied a-while", limited},
		"that hides no hang for ever":           {"shared" + strings.Repeat(" denied a-while", 5), "nothing"},
		"a flush that moves":                    {"buffered flushing look look offer written look look look", "|"},
		"a flush that waits":                    {"buffered flushing offer refused very-long", "503|closed"},
		"a flush that hangs":                    {"buffered flushing a-while", "hung"},
	} {
		if got := play(c.script).said; got != c.want {
			t.Errorf("%s: after %q it says %q, want %q", name, c.script, got, c.want)
		}
	}
}

func TestCountsOnlyWhatHasLeft(t *testing.T) {
	for script, want := range map[string]int{
		"begin offer": 0,
		"begin offer refused nack begin offer written ack": 1,
		"begin offer offer written refused nack":           0,
		"begin offer archived ack":                         1,
		"buffered begin ack offer refused offer":           0,
		"buffered begin ack offer refused offer written":   1,
	} {
		if got := play(script).counted; got != want {
			t.Errorf("after %q it has counted %d, want %d", script, got, want)
		}
	}
}
