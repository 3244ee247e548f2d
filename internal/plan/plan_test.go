package plan

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

func parse(t *testing.T, text string) *scenario.Scenario {
	t.Helper()
	s, err := scenario.Parse("s.yaml", []byte(text), scenario.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// engineOf returns an engine that checks each gear by calling check.
func engineOf(check func(*scenario.Gear) engine.Verdict) *engine.Engine {
	return &engine.Engine{Check: func(_ context.Context, requests []engine.Request) (verdicts []engine.Verdict) {
		for _, request := range requests {
			verdicts = append(verdicts, check(request.Gear))
		}
		return verdicts
	}}
}

func TestReloadChecksOnlyGearsThatChangedOrHadWarnings(t *testing.T) {
	var checked []string
	options := Options{Engine: engineOf(func(g *scenario.Gear) engine.Verdict {
		checked = append(checked, g.Name)
		verdict := engine.Verdict{Traits: engine.Traits{OwnInput: true}}
		if g.Name == "warned" {
			verdict.Problems = scenario.Problems{{Line: g.Line, Warning: true}}
		}
		return verdict
	})}
	const kept = "gears: [{name: same, type: bento}, {name: warned, type: bento}, "
	first, err := Make(parse(t, kept+"{name: changed, type: bento}]"), options)
	if err != nil {
		t.Fatal(err)
	}
	checked, options.Running = nil, first.Gears
	next, err := Make(parse(t, "\n"+kept+"{name: changed, type: bento, supervise: {env: {A: b}}}, {name: added, type: bento}]"), options)
	if err != nil || !slices.Equal(checked, []string{"warned", "changed", "added"}) {
		t.Fatalf("checked %v, with the error %v", checked, err)
	}
	if !next.Gears[0].Traits.OwnInput || len(next.Warnings) != 1 || next.Warnings[0].Line != 2 {
		t.Errorf("the traits are %+v, and the warnings %+v", next.Gears[0].Traits, next.Warnings)
	}
}

func TestCheckThatIsCutShortBlamesNoGear(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := Make(parse(t, "gears: [{name: a, type: bento}]"), Options{Context: ctx, Engine: engineOf(func(g *scenario.Gear) engine.Verdict {
		cancel()
		return engine.Verdict{Problems: scenario.Problems{g.Problem("", "cut short", "")}}
	})})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
