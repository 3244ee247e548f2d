package source

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

func survey(t *testing.T, text string) Layout {
	root, err := tree.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return Survey(root, "port", true)
}

func TestRoutes(t *testing.T) {
	layout := survey(t, `
input:
  processors: [{noop: {}}]
  broker:
    inputs:
      - port: {name: p}
      - {stdin: {}, processors: [{noop: {}}]}
      - batched: {policy: {count: 2}, child: {resource: once}}
      - broker: {copies: 2, inputs: [{resource: copied}]}
      - resource: twice
      - read_until: {input: {resource: twice}}
input_resources: [{label: once, file: {}}, {label: copied, file: {}}, {label: twice, file: {}}]`)
	var got []string
	for _, r := range layout.Routes {
		got = append(got, fmt.Sprintf("%s %v %q %q %d", r.Path, r.IsPort, r.Port, parseRouteName(r.Name).path, len(r.Via)))
	}
	want := []string{
		`input.broker.inputs.0 true "p" "" 2`,
		`input.broker.inputs.1 true "/stdin" "input.broker.inputs.1" 2`,
		`input_resources.0 false "" "input.broker.inputs.2" 4`,
		`input.broker.inputs.3.broker.inputs.0 false "" "" 3`,
		`input.broker.inputs.4 false "" "" 2`,
		`input.broker.inputs.5 false "" "" 2`,
	}
	if !slices.Equal(got, want) || !slices.Equal(layout.Opened, []string{"once"}) {
		t.Errorf("the routes are %q, with %q opened", got, layout.Opened)
	}
}

func TestTraits(t *testing.T) {
	const join, deleting = `sharded_join: {type: outer}`, `{file: {delete_on_finish: true}}`
	for input, want := range map[string]string{
		`null`:       "eager",
		`{port: {}}`: "eager",
		deleting:     "own eager resumes",
		`{broker: {inputs: [{port: {}}, {sequence: {inputs: [{file: {}}]}}]}}`:                   "own eager resumes",
		`{file: {paths: [a, /dev/stdin]}}`:                                                       "own eager",
		`{broker: {inputs: [{file: {}}, {generate: {}}, {subprocess: {}}]}}`:                     "own eager",
		`{read_until: {input: {socket_server: {}}}}`:                                             "own eager",
		`{read_until: {input: {resource: r}}}`:                                                   "own eager",
		`{sequence: {` + join + `, inputs: [` + deleting + `]}}`:                                 "own eager",
		`{read_until: {input: ` + deleting + `}}`:                                                "own",
		`{read_until: {input: {kafka: {}}}}`:                                                     "own",
		`{http_server: {}}`:                                                                      "own",
		`{dynamic: {}}`:                                                                          "own",
		`{sequence: {inputs: [{batched: {policy: {count: 2}, child: {file: {}}}}, {file: {}}]}}`: "own resumes",
	} {
		l, got := survey(t, "input: "+input+"\ninput_resources: [{label: r, read_until: {input: {file: {}}}}]"), ""
		for i, holds := range []bool{l.HasOwn(), l.Eager(), l.Resumes()} {
			if holds {
				got += " " + []string{"own", "eager", "resumes"}[i]
			}
		}
		if got != " "+want {
			t.Errorf("%s is%s, want %s", input, got, want)
		}
	}
}

func TestARouteIsKnownByItsInputWhereverThatMoves(t *testing.T) {
	input := func(fields string) string { return "{" + fields + ", processors: [noop: {}]}" }
	a, b, c := input("file: {paths: [a]}"), input("file: {paths: [b]}"), input("file: {paths: [c]}")
	labelled, edited := input("label: x, file: {paths: [a]}"), input("label: x, file: {paths: [c]}")
	layoutOf := func(inputs []string) Layout {
		return survey(t, "input: {broker: {inputs: ["+strings.Join(inputs, ", ")+"]}}")
	}
	for name, change := range map[string]struct {
		before, after []string
		// now is the place of the first input, or -1.
		now int
	}{
		"mended":            {[]string{a, b}, []string{strings.Replace(a, "noop: {}", "mapping: root = this", 1), b}, 0},
		"swapped":           {[]string{a, b}, []string{b, a}, 1},
		"edited":            {[]string{a, b}, []string{c, b}, 0},
		"removed":           {[]string{a, b}, []string{b}, -1},
		"removed and added": {[]string{a, b}, []string{b, c}, -1},
		"labelled":          {[]string{labelled, b}, []string{b, a, edited}, 2},
	} {
		after := layoutOf(change.after)
		got, ok := after.Successor(layoutOf(change.before).Routes[0].Name)
		if ok != (change.now >= 0) || (ok && got != after.Routes[change.now].Name) {
			t.Errorf("%s: its successor is %q, %v", name, got, ok)
		}
	}
}
