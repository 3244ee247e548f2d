package bento_test

import (
	"strings"
	"testing"
)

func TestBuiltinTakesBracketsWhereverBloblangStands(t *testing.T) {
	const last = `mapping: 'root = this.w[-1][:2]'`
	configs := map[string]string{
		"a check":       `pipeline: {processors: [switch: [{check: 'this.w[0] == "x"', processors: [` + last + `]}]]}`,
		"a branch":      `pipeline: {processors: [branch: {request_map: 'root = w[1:]', processors: [noop: {}], result_map: 'root = this[0][:2]'}]}`,
		"interpolation": `pipeline: {processors: [insert_part: {index: 0, content: '${! this.w[1][:2] }'}, select_parts: {parts: [0]}]}`,
		"an import":     `pipeline: {processors: [mapping: "import \"@DIR@/maps.blobl\"\nroot = this.apply(\"last\")"]}`,
		"a file":        `pipeline: {processors: [mapping: 'from "@DIR@/whole.blobl"']}`,
		"a file that is rewritten": `cache_resources: [{label: c, memory: {}}]
pipeline: {processors: [cached: {cache: c, key: '${! this.w[0] }', skip_on: 'from "@DIR@/skip.blobl"', processors: [` + last + `]}]}`,
		"an output's check": `pipeline: {processors: [` + last + `]}
output: {switch: {cases: [{check: 'content().string()[0] == "é"', output: {flux_out_g: {}}}, {output: {drop: {}}}]}}`,
		"a template's function": `pipeline: {processors: [template: {text: '{{last .w}}', functions: {last: 'let w = this[-1]; root = $w[:2]'}}]}`,
		"metrics": `pipeline: {processors: [` + last + `]}
metrics: {mapping: 'root = this[0:]'}`,
	}
	for name, config := range waysThrough {
		configs[name] = strings.Replace(config, "STEP", last, 1)
	}
	each(t, configs, func(t *testing.T, config string) {
		r := newRig(t, config).write("maps.blobl", "map last {\n root = this.w[-1][:2]\n}\n").
			write("whole.blobl", "root = this.w[-1][:2]").write("skip.blobl", "root = content()[0] == 0").host()
		r.pass(`{"w":["x","été"]}`)
		same(t, "out", r.bodies("out"), "ét")
	})
}

func TestBuiltinLeavesBracketsInData(t *testing.T) {
	r := newRig(t, `cache_resources: [{label: c, memory: {init_values: {mapping: 'a[0]', k: '${! a[0] }'}}}]
pipeline: {processors: [mapping: 'root = cache_get("c", "mapping").string() + cache_get("c", "k").string()']}`).host()
	r.pass("x")
	same(t, "out", r.bodies("out"), "a[0]${! a[0] }")
}

func TestBuiltinLeavesBracketsInOtherLanguages(t *testing.T) {
	each(t, map[string]string{
		"a template":     `template: {text: '${! a[0] }'}`,
		"a sub-template": `template: {text: '{{template "s"}}', sub_templates: {s: {text: '${! a[0] }'}}}`,
		"jq":             `jq: {query: '"${! a[0] }"', output_raw: true}`,
		"jmespath":       `jmespath: {query: "'${! a[0] }'"}, mapping: root = this`,
	}, func(t *testing.T, steps string) {
		r := newRig(t, "pipeline: {processors: ["+steps+"]}").host()
		r.pass("{}")
		same(t, "out", r.bodies("out"), "${! a[0] }")
	})
}

func TestBuiltinCacheFunctionsShareTheGearsCaches(t *testing.T) {
	r := newRig(t, `cache_resources: [{label: c, memory: {}}]
pipeline:
  processors:
    - mapping: 'root = cache_get("c", "sum").number().catch(0) + this; let _ = cache_set("c", "sum", root.string())'
    - cache: {resource: c, operator: get, key: sum}
output: {switch: {cases: [{check: 'cache_add("c", "first", "").catch(false) == null', output: {drop: {}}}, {output: {flux_out_g: {}}}]}}`).host()
	r.pass("1", "2", "3")
	same(t, "out", r.bodies("out"), "3", "6")
}

func TestBuiltinNamesTheTypeOfAFailedProcessor(t *testing.T) {
	r := newRig(t, `pipeline: {processors: [mutation: 'root = this[9]', catch: [mapping: 'root = error_source_type()']]}`).host()
	r.pass("[]")
	same(t, "out", r.bodies("out"), "mutation")
}
