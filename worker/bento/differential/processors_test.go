package differential

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

func TestProcessorsGiveWhatThePlainEngineGives(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		tree := &processorTree{bloblang: bloblang{dice: dice{t}}}
		config := tree.config()
		rules := leeway{passes: tree.oneIn(4) || tree.dedupes, merges: tree.merges > 0}
		compareProcessors(t, config, rules, awkwardInputs(rapid.Uint64().Draw(t, "inputs")))
	})
}

// Few generated trees are this simple, and these are what a worker is likeliest to have a shortcut for.
func TestCommonProcessorsGiveWhatThePlainEngineGives(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]object{
		"copy":   {"mapping": `root = this`},
		"pick":   {"mapping": `root = {"id": this.id, "a": this.a, "name": this.user.name}`},
		"filter": {"mapping": `root = if this.id % 2 == 0 { deleted() }`},
		"mutate": {"mutation": `root.seen = true`},
		"switch": {"switch": []object{{"check": `this.id > 30`, "processors": []object{{"mutation": `root.seen = true`}}}}},
		"jq":     {"jq": object{"query": `.`}},
	} {
		t.Run(name, func(t *testing.T) {
			compareProcessors(t, object{"pipeline": object{"processors": []object{step}}}, leeway{}, awkwardInputs(1))
		})
	}
}

// leeway says which of a gear's stated differences from the engine apply.
type leeway struct {
	// passes sets on_error: pass, so that the bodies and metadata of failed messages are compared too.
	passes bool
	// merges is set if a step reads across a batch. The failure of one of its results stops the others.
	merges bool
}

func compareProcessors(t rapid.TB, config object, rules leeway, inputs []proto.Message) {
	var supervise object
	if rules.passes {
		supervise = object{"on_error": "pass"}
	}
	t.Logf("supervise: %v\n%s", supervise, yamlOf(t, config))
	plain := throughPlainEngine(t, config, inputs)
	outputs, errs := throughGear(t, gearOf(config, supervise), inputs)
	for i, input := range inputs {
		var got []string
		for len(outputs) > 0 && outputs[0].TraceID() == input.TraceID() {
			got, outputs = append(got, describe(outputs[0])), outputs[1:]
		}
		want, wantErr := expected(plain[i], rules.passes)
		mayLack := rules.merges && wantErr != nil
		if !slices.Equal(got, want) && (!mayLack || !isSubsequence(got, want)) {
			t.Fatalf("input %s\nthe gear gave, in its turn:\n%.3000s\nthe engine gave:\n%.3000s\nthe gear's error: %.500v\nthe engine's: %.500v",
				brief(input), strings.Join(got, "\n"), strings.Join(want, "\n"), errs[i], wantErr)
		}
		if !sameFailure(errs[i], wantErr) {
			t.Fatalf("input %s\nthe gear's error: %.1500q\nthe engine's: %.1500q", brief(input), fmt.Sprint(errs[i]), fmt.Sprint(wantErr))
		}
	}
	if len(outputs) > 0 {
		t.Fatalf("%d outputs are out of order or of no input, first %s", len(outputs), brief(outputs[0]))
	}
}

// expected returns what a gear owes for an input: the results that have not failed, and the first failure.
func expected(plain outcome, passes bool) (outputs []string, failure error) {
	for _, r := range plain.results {
		switch {
		case r.err == nil:
			outputs = append(outputs, describe(r.Message))
		case passes:
			outputs = append(outputs, describe(r.WithMeta(proto.MetaError, r.err.Error())))
		case failure == nil:
			failure = r.err
		}
	}
	return outputs, failure
}

func sameFailure(got, want error) bool {
	failure, failed := errors.AsType[*supervisor.Failure](got)
	if !failed || want == nil {
		return got == nil && want == nil
	}
	return failure.Kind == supervisor.KindFailed && failure.Reason == want.Error()
}

// describe gives a message's bytes, and its metadata as on a wire, less what names it and its parent.
func describe(m proto.Message) string {
	meta := maps.Clone(m.Meta)
	for _, key := range []string{proto.MetaID, proto.MetaRefID, proto.MetaTraceID, proto.MetaPort} {
		delete(meta, key)
	}
	for key, value := range meta {
		if !utf8.ValidString(value) {
			meta[key] = "hex:" + hex.EncodeToString([]byte(value))
		}
	}
	return fmt.Sprintf("%q %q", m.Body, meta)
}

func brief(m proto.Message) string { return fmt.Sprintf("%.600q %q", m.Body, m.Meta) }

func isSubsequence(some, all []string) bool {
	for _, next := range all {
		if len(some) > 0 && some[0] == next {
			some = some[1:]
		}
	}
	return len(some) == 0
}
