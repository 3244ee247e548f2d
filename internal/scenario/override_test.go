package scenario

import "testing"

func TestOverrideValues(t *testing.T) {
	check := func(text string, want any) {
		s := mustParse(t, "http: old", Options{Set: []string{"http=" + text}})
		equal(t, written(t, s.Gears[0].Bento)["http"], want)
	}
	for text, want := range map[string]any{"5": 5, "true": true, "null": nil, `"5"`: "5", "[a, 1]": []any{"a", 1}, "{a: b}": map[string]any{"a": "b"}} {
		check(text, want)
	}
	for _, text := range []string{"", `root = {"a": 1}`, "root = this\nroot.a = 1", "a # b", "5 # b", `"a" + "b"`, "${HOME}", "*.json", "!errored()", "- a", "[a", "{{x}}", "~"} {
		check(text, text)
	}
}

func TestOverridePaths(t *testing.T) {
	s := mustParse(t, sampleText(t), Options{Set: []string{
		"gears.score.config.args=[a]", "gears.1.config.args.-=b", "gears.score.config.args.2=1.10", "gears.score.config.args.0=z",
		"gears.print.supervise.env.a~1b=c=d", "gears.-={name: new, type: exec}", "gears.new.config.name=cat", "gears.new.config.args.0=-u",
	}})
	equal(t, s.Gear("score").Command.Args, []string{"z", "b", "1.10"})
	equal(t, s.Gear("print").Supervise.Env, map[string]string{"a.b": "c=d"})
	equal(t, s.Gear("new").Command.Args, []string{"-u"})

	plain := mustParse(t, "pipeline: {}", Options{Set: []string{"input.generate.count=1"}})
	equal(t, written(t, plain.Gears[0].Bento)["input"], any(map[string]any{"generate": map[string]any{"count": 1}}))

	for set, want := range map[string]string{
		"gears":                            "PATH=VALUE",
		"a..b=1":                           "PATH=VALUE",
		"gears.scroe.type=x":               `did you mean "score"?`,
		"wires.7.lane=hot":                 "the list has 3 items",
		"meta.name.x=1":                    "meta.name is a single value",
		"gears.score.supervise.replicas=0": `gear "score": supervise.replicas cannot be "0" (set with -s)`,
	} {
		_, err := Parse("s.yaml", []byte(sampleText(t)), Options{Set: []string{set}})
		contains(t, err, want)
	}
}
