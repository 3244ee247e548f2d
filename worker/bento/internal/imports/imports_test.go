package imports

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// assembled returns the config of a scenario's one gear, or what is wrong. A key "bad" is for the check to find.
func assembled(t *testing.T, config, resources string, templates ...string) (*yaml.Node, string) {
	t.Helper()
	t.Chdir(t.TempDir())
	var options scenario.Options
	save := func(paths *[]string, name, text string) {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		*paths = append(*paths, name)
	}
	if resources != "" {
		save(&options.Resources, "r.yaml", resources)
	}
	for i, text := range templates {
		save(&options.Templates, string(rune('t'+i))+".yaml", text)
	}
	s, err := scenario.Parse("s.yaml", []byte("gears:\n- {name: g, type: bento, config: {bento: {\n"+config+"}}}"), options)
	if err != nil {
		return nil, err.Error()
	}
	verdict := Before(func(request engine.Request) (verdict engine.Verdict) {
		tree.EachEntry(request.Gear.Bento, func(key string, value *yaml.Node) {
			if key == "bad" {
				verdict.Problems = append(verdict.Problems, scenario.Problem{File: "s.yaml", Line: value.Line, Text: "bad"})
			}
		})
		return verdict
	})(engine.Request{Gear: s.Gears[0]})
	return verdict.Config, append(s.Warnings, verdict.Problems...).Error()
}

const library = `
processor_resources:
  - {label: outer, try: [resource: inner]}
  - {label: inner, dedupe: {cache: near, key: k}}
  - {label: step, noop: {}}
cache_resources:
  - {label: near, multilevel: [far]}
  - {label: far, memory: {}}
rate_limit_resources:
  - {label: slow, local: {}}
input_resources:
  - {label: in, http_client: {rate_limit: slow}}
output_resources:
  - {label: out, cache: {target: far}}
`

func TestAGearGetsWhatItNames(t *testing.T) {
	for config, want := range map[string]string{
		`pipeline: {processors: [resource: outer]}`:                            "far inner near outer",
		`input: {resource: in}, output: {resource: out}`:                       "far in out slow",
		`pipeline: {processors: [workflow: {order: [[step]]}]}`:                "step",
		`pipeline: {processors: [workflow: {branch_resources: [step]}]}`:       "step",
		`pipeline: {processors: [mapping: 'root = cache_get("far", "slow")']}`: "far",
		`output: {file: {path: '${! cache_get(key: "k", resource: "far") }'}}`: "far",
		`input: {kafka: {topics: [far, step]}}, output: {file: {path: out}}`:   "",
		`processor_resources: [{label: own, rate_limit: {resource: slow}}]`:    "own slow",
	} {
		root, problems := assembled(t, config, library)
		var labels []string
		for _, section := range scenario.ResourceSections {
			for _, item := range tree.Items(root, section) {
				labels = append(labels, tree.Text(item, "label"))
			}
		}
		slices.Sort(labels)
		if got := strings.Join(labels, " "); got != want || problems != "" {
			t.Errorf("%s got %q, want %q. %s", config, got, want, problems)
		}
	}
}

func TestAGearGetsTheCachesThatItsBloblangCallsFor(t *testing.T) {
	file := filepath.Join(t.TempDir(), "maps.blobl")
	if err := os.WriteFile(file, []byte("map look {\n root = cache_get(\"far\", this.id)\n}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for mapping, want := range map[string]int{
		`import "` + file + `"; root = this.apply("look")`: 1,
		`root = cache_set("""far""", this.id, "near")`:     1,
		`root = cache_get(this.cache, "far")`:              0,
		`root = this # cache_get("far", "k")`:              0,
	} {
		root, problems := assembled(t, "pipeline: {processors: [mapping: '"+mapping+"']}", library)
		if got := len(tree.Items(root, "cache_resources")); got != want || problems != "" {
			t.Errorf("%s got %d caches, want %d. %s", mapping, got, want, problems)
		}
	}
}

func templateOf(name, sort, fields, mapping string) string {
	return "name: " + name + "\ntype: " + sort + "\nfields: [" + fields + "]\nmapping: |\n  " + mapping + "\n"
}

var (
	typed = templateOf("typed", "processor", `{name: s, type: string}, {name: i, type: int, default: 3}, {name: f, type: float, default: 1.5},
  {name: b, type: bool, default: false}, {name: l, type: string, kind: list, default: []}, {name: m, type: int, kind: map, default: {}},
  {name: u, type: unknown, default: "${KEPT}"}`, "root.made = this")
	wrap = templateOf("wrap", "processor", "{name: inner, type: unknown}", `root = {"label": "lost", "try": [this.inner]}`)
)

func TestExpansion(t *testing.T) {
	ends := `root = {"made": {}, "processors": [{"own": {}}]}`
	templates := []string{typed, wrap, templateOf("end", "input", "", ends), templateOf("end", "output", "", ends),
		templateOf("kept", "cache", "", "root.memory = {}"), templateOf("kept", "rate_limit", "", "root.local = {}")}
	for config, want := range map[string]string{
		`pipeline: {processors: [typed: {s: 5}]}`: `pipeline: {processors: [made: {s: "5", i: 3, f: 1.5, b: false, l: [], m: {}, u: "${KEPT}"}]}`,
		`pipeline: {processors: [typed: {s: "", i: 7, f: 2.5, b: true, l: [1], m: {a: 1}, u: {1: [2, null, 2020-01-01]}}]}`: `pipeline: {processors: [made: {s: "", i: 7, f: 2.5, b: true, l: ["1"], m: {a: 1}, u: {"1": [2, null, "2020-01-01"]}}]}`,
		`pipeline: {processors: [{label: mine, wrap: {inner: {wrap: {inner: {noop: {}}}}}}]}`:                               `pipeline: {processors: [{label: mine, try: [try: [noop: {}]]}]}`,
		`input: {end: {}, processors: [noop: {}]}`:                                                                          `input: {made: {}, processors: [own: {}, noop: {}]}`,
		`output: {end: {}, processors: [noop: {}]}`:                                                                         `output: {made: {}, processors: [noop: {}, own: {}]}`,
		`output: {fallback: [type: end]}`:                                                                                   `output: {fallback: [{made: {}, processors: [own: {}]}]}`,
		`cache_resources: [{label: a, kept: {}}], rate_limit_resources: [{label: b, kept: }]`:                               `cache_resources: [{label: a, memory: {}}], rate_limit_resources: [{label: b, local: {}}]`,
		`input: {http_client: {headers: {end: x, wrap: y}}}`:                                                                `input: {http_client: {headers: {end: x, wrap: y}}}`,
	} {
		root, problems := assembled(t, config, "", templates...)
		var got, wanted any
		if problems != "" || root.Decode(&got) != nil || yaml.Unmarshal([]byte("{"+want+"}"), &wanted) != nil || !reflect.DeepEqual(got, wanted) {
			t.Errorf("%s\n got %v\nwant %v\n%s", config, got, wanted, problems)
		}
	}
}

func TestProblemsNameTheirFileAndLine(t *testing.T) {
	use := func(processor string) string { return "pipeline: {processors: [" + processor + "]}" }
	plain := func(mapping string) string { return templateOf("x", "processor", "", mapping) }
	for _, c := range []struct{ config, resources, template, want string }{
		{use("resource: a"), "\ufeffprocessor_resources:\r\n- label: a\r\n  bad: 1\r\n", "", "r.yaml:3: bad"},
		{use("resource: a"), "processor_resources:\n- {label: a, x: {}}", plain("root.bad = 1"), `r.yaml:2: bad (made by the template "x" at t.yaml:4)`},
		{"", "# Nothing.\n", "", "r.yaml:1: the file is empty"},
		{"", "\xff\xfea\x00", "", "r.yaml:1: the file is UTF-16"},
		{"", "- label: a", "", "r.yaml:1: the file holds a list, not a resource file"},
		{"", "tests: []\ninput: {}", "", `r.yaml:2: unknown key "input" in a resource file`},
		{"", "cache_resources:\n- memory: {}", "", "r.yaml:2: a resource's label is missing"},
		{"", "cache_resources:\n- label: ${GEARBOX_UNSET}", "", "r.yaml:2: the variable GEARBOX_UNSET is not set"},
		{"", "input_resources:\n- label: a\ncache_resources:\n- label: a", "", `r.yaml:4: the label "a" is also that of the resource at r.yaml:2`},
		{"cache_resources: [label: far]", library, "", `s.yaml:3: gear "g": the label "far" is also that of the resource at r.yaml:8`},
		{"", "", "\n", "t.yaml:1: the file is empty"},
		{"", "", library, "a resource file is given with -r"},
		{"", "", templateOf("x", "buffer", "", "root = {}"), `t.yaml:2: type cannot be "buffer"`},
		{"", "", templateOf("x", "input", "{name: a}", "root = {}"), "t.yaml:3: a field's type is missing"},
		{"", "", plain("root.a = 1\n  root.b = )"), "t.yaml:6: bad Bloblang"},
		{"", "", plain("root = {}") + "metrics_mapping: root = this", "t.yaml:6: a template's metrics_mapping has no effect"},
		{use("x: {}"), "", plain(`root = throw("no")`), `s.yaml:3: gear "g": the template "x" at t.yaml:4 failed`},
		{use("x: {}"), "", plain("root = deleted()"), `the template "x" at t.yaml:4 failed`},
		{use("x: {}"), "", plain("root = 5"), "gave no object"},
		{use("x: {}"), "", plain("root.x = {}"), "has no end"},
		{use("x: {}"), "", plain(`root.try = [{"x": {}}, {"x": {}}, {"x": {}}]`), "has no end"},
		{use("x: 5"), "", plain("root = {}"), "takes a mapping of fields"},
		{use("typed: {}"), "", typed, `s.yaml:3: gear "g": the template "typed" needs the field "s"`},
		{use("typed: {s: a,\n z: 1}"), "", typed, `s.yaml:4: gear "g": the template "typed" has no field "z"`},
		{use("typed: {s: a, m: {a: b}}"), "", typed, `the field "m" of the template "typed" must be a map of type int`},
		{use("x: {}"), "", templateOf("x", "processor", "{name: n, type: int, default: many}", "root = {}"), `t.yaml:3: gear "g": the field "n"`},
	} {
		_, problems := assembled(t, c.config, c.resources, slices.DeleteFunc([]string{c.template}, func(text string) bool { return text == "" })...)
		if !strings.Contains(problems, c.want) {
			t.Errorf("got %q, want %q", problems, c.want)
		}
	}
}
