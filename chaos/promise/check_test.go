package promise

import (
	"fmt"
	"go/build"
	"slices"
	"strings"
	"testing"
)

func TestImportsOnlyTheStandardLibrary(t *testing.T) {
	for _, dir := range []string{".", "../tally"} {
		pkg, err := build.ImportDir(dir, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range pkg.Imports {
			if first, _, _ := strings.Cut(path, "/"); strings.Contains(first, ".") {
				t.Errorf("%s imports %s", pkg.Name, path)
			}
		}
	}
}

func done(id int) string { return fmt.Sprintf(`{"id":"%d","secret":"****","trail":"in.a0"}`, id) }

func raw(id int) string { return fmt.Sprintf(`{"id":"%d","secret":"S3CRET%d","trail":"in"}`, id, id) }

// example is a faultless run of four messages: 0 and 1 are good, 2 is poison and 3 is filtered.
type example struct {
	Terms
	Observation
}

func newExample() *example {
	good := Message{Trails: []string{"in.a0"}}
	e := &example{
		Terms{Messages: []Message{good, good, {MustFail: true}, {}}, OnError: DeadLetter, Masked: true, MemoryLimit: 100},
		Observation{Runs: []Run{{Exit: 3}}, Letters: []string{raw(2)}, PeakMemory: 100},
	}
	e.outputs(done(0), done(1))
	return e
}

func (e *example) outputs(texts ...string) {
	e.Destinations = map[string][]Line{"out": nil}
	for _, text := range texts {
		e.Destinations["out"] = append(e.Destinations["out"], Line{Text: text})
	}
}

func (e *example) policy(policy Policy, exit int) {
	e.OnError, e.Letters, e.Runs[0].Exit = policy, nil, exit
}

func (e *example) drainedBefore1(exit int) {
	e.Job, e.Runs = true, []Run{{End: Drained, Exit: exit}, {}}
	e.Destinations["out"][1].Run = 1
}

// repeats0 has the second run put message 0 out again.
func (e *example) repeats0() {
	e.Destinations["out"] = append(e.Destinations["out"], Line{Text: done(0), Run: 1})
}

func TestCheck(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*example)
		want   []Breach
	}{
		"faultless":             {func(*example) {}, nil},
		"merged":                {func(e *example) { e.outputs("[" + done(0) + "," + done(1) + "]") }, nil},
		"lost":                  {func(e *example) { e.outputs(done(0)) }, []Breach{Lost}},
		"lost from a copy":      {func(e *example) { e.Destinations["copy"] = nil }, []Breach{Lost}},
		"part of a split lost":  {func(e *example) { e.Messages[0].Trails = []string{"in.a0", "other"} }, []Breach{Lost}},
		"poison lost":           {func(e *example) { e.policy(DeadLetter, 0) }, []Breach{Lost}},
		"may vanish":            {func(e *example) { e.outputs(done(0)); e.Messages[1].MayVanish = true }, nil},
		"never offered":         {func(e *example) { e.outputs(done(0)); e.Withheld = map[int]bool{1: true} }, nil},
		"left with its caller":  {func(e *example) { e.outputs(done(0)); e.TurnedAway, e.MayTurnAway = map[int]bool{1: true}, true }, nil},
		"caller turned away":    {func(e *example) { e.TurnedAway = map[int]bool{1: true} }, []Breach{Blamed}},
		"good message failed":   {func(e *example) { e.outputs(done(0)); e.Letters = append(e.Letters, raw(1)) }, []Breach{Blamed}},
		"stray line":            {func(e *example) { e.outputs(done(0), "debug", done(1)) }, []Breach{Foreign}},
		"unknown id":            {func(e *example) { e.outputs(done(0), done(1), done(9)) }, []Breach{Foreign}},
		"filtered, yet put out": {func(e *example) { e.outputs(done(0), done(1), done(3)) }, []Breach{Foreign}},
		"step skipped":          {func(e *example) { e.outputs(done(0), strings.Replace(done(1), ".a0", "", 1)) }, []Breach{Foreign, Lost}},
		"another's reply":       {func(e *example) { e.outputs(done(0), `{"asked":"0",`+done(1)[1:]) }, []Breach{Crossed}},
		"another's response":    {func(e *example) { e.Destinations["out"][1].Caller = "0" }, []Breach{Crossed}},
		"poison put out":        {func(e *example) { e.outputs(done(0), done(1), done(2)) }, []Breach{Leaked}},
		"secret in a neighbour": {func(e *example) { e.outputs(done(0), strings.Replace(done(1), "****", "S3CRET2", 1)) }, []Breach{Leaked}},
		"secret in the log":     {func(e *example) { e.Log = "failed: " + raw(2) }, []Breach{Leaked}},
		"repeated":              {func(e *example) { e.outputs(done(0), done(1), done(0)) }, []Breach{Repeated}},
		"may repeat":            {func(e *example) { e.outputs(done(0), done(1), done(0)); e.MayRepeat = true }, nil},
		"passed":                {func(e *example) { e.policy(Pass, 0); e.outputs(done(0), done(1), raw(2)) }, nil},
		"not passed":            {func(e *example) { e.policy(Pass, 0) }, []Breach{Lost}},
		"dropped":               {func(e *example) { e.policy(Drop, 0) }, nil},
		"rejected":              {func(e *example) { e.policy(Reject, 3) }, nil},
		"error port":            {func(e *example) { e.policy(ErrorPort, 0); e.ErrorPort = []string{raw(2)} }, nil},
		"stuck":                 {func(e *example) { e.outputs(); e.Runs[0].End = Stuck }, []Breach{Stalled}},
		"healthy in an outage":  {func(e *example) { e.HealthyInOutage = true }, []Breach{Unreported}},
		"too much memory":       {func(e *example) { e.PeakMemory++ }, []Breach{Overgrown}},
		"exit 0 with letters":   {func(e *example) { e.Runs[0].Exit = 0 }, []Breach{FalseSuccess}},
		"exit 0 with rejects":   {func(e *example) { e.policy(Reject, 0) }, []Breach{FalseSuccess}},
		"exit 0 in mid-job":     {func(e *example) { e.drainedBefore1(0) }, []Breach{FalseSuccess}},
		"exit 5 in mid-job":     {func(e *example) { e.drainedBefore1(5) }, nil},
		"resumed too early":     {func(e *example) { e.drainedBefore1(5); e.repeats0() }, []Breach{Repeated}},
		"a finished job again":  {func(e *example) { e.Job, e.Runs = true, []Run{{End: Drained, Exit: 3}, {Exit: 3}}; e.repeats0() }, nil},
		"stored input goes on":  {func(e *example) { e.drainedBefore1(1); e.Job, e.Runs[0].End = false, Halted }, nil},
		"stored input is lost":  {func(e *example) { e.outputs(done(0)); e.Runs = []Run{{End: Halted, Exit: 1}, {}} }, []Breach{Lost}},
		"exit 3 without cause":  {func(e *example) { e.policy(Drop, 3) }, []Breach{FalseFailure}},
		"exit 1":                {func(e *example) { e.Runs[0].Exit = 1 }, []Breach{FalseFailure}},
	} {
		t.Run(name, func(t *testing.T) {
			e := newExample()
			c.change(e)
			violations := Check(e.Terms, e.Observation)
			if !slices.EqualFunc(violations, c.want, func(v Violation, b Breach) bool { return v.Breach == b }) {
				t.Errorf("got %v, want %v", violations, c.want)
			}
		})
	}
}

func FuzzRecords(f *testing.F) {
	f.Add("[" + done(0) + "]" + raw(1))
	f.Fuzz(func(t *testing.T, text string) {
		if records, whole := Records(text); whole && len(records) == 0 && strings.Contains(text, `"id"`) {
			t.Errorf("%q was read whole, with no record", text)
		}
	})
}
