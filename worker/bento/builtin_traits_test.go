package bento_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/gearbox-project/gearbox/internal/engine"
)

func (r *rig) traits() engine.Traits {
	r.t.Helper()
	verdict := builtIn.Check(r.ctx, []engine.Request{{Gear: r.scenario.Gears[0]}})[0]
	if problems := verdict.Problems.Errors(); problems != nil {
		r.t.Fatal(problems)
	}
	return verdict.Traits
}

func TestBuiltinTraitsTellFileInputsFromOthers(t *testing.T) {
	const file = "{file: {paths: [a]}}"
	type want struct{ onlyFiles, resumes bool }
	each(t, map[string]struct {
		input string
		want
	}{
		"file":       {file, want{true, true}},
		"csv":        {"{csv: {paths: [a]}}", want{true, true}},
		"sequence":   {"{sequence: {inputs: [" + file + ", " + file + "]}}", want{true, true}},
		"with port":  {"{broker: {inputs: [" + file + ", {flux_in_g: {}}]}}", want{true, true}},
		"with other": {"{broker: {inputs: [" + file + ", {generate: {mapping: root = 1}}]}}", want{}},
		"for ever":   {"{read_until: {check: 'false', restart_input: true, input: " + file + "}}", want{}},
		"stdin":      {"{file: {paths: [/dev/stdin], scanner: {csv: {}}}}", want{}},
		"device":     {"{file: {paths: [a, /dev/null]}}", want{}},
		"port":       {"{flux_in_g: {}}", want{}},
	}, func(t *testing.T, c struct {
		input string
		want
	}) {
		traits := newRig(t, "input: "+c.input).traits()
		if got := (want{traits.ReadsOnlyFiles, traits.Resumes}); got != c.want {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
	})
}

func TestBuiltinTraitsNameTheFilesThatAreAppendedTo(t *testing.T) {
	r := newRig(t, `
supervise: {dir: '@DIR@'}
output:
  broker:
    outputs:
      - file: {path: a}
      - file: {path: '@DIR@/b', codec: append}
      - file: {path: whole, codec: all-bytes}
      - file: {path: '${! this.name }'}
      - file: {path: /dev/stdout}
`)
	if got, want := r.traits().OutputFiles, []string{filepath.Join(r.dir, "a"), filepath.Join(r.dir, "b")}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
