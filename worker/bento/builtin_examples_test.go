package bento_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

// leftOut are the functions and methods whose examples cannot give the same bytes twice.
var leftOut = map[string]string{
	"function ksuid":                "random",
	"function nanoid":               "random",
	"function uuid_v4":              "random",
	"function uuid_v7":              "random",
	"function random_int 1":         "seeded by the clock",
	"function random_int 2":         "seeded by the clock",
	"method or 1":                   "calls uuid_v4",
	"function now":                  "reads the clock",
	"function timestamp_unix":       "reads the clock",
	"function timestamp_unix_micro": "reads the clock",
	"function timestamp_unix_milli": "reads the clock",
	"function timestamp_unix_nano":  "reads the clock",
}

func engineExamples(t *testing.T) map[string]bloblang.TemplateExampleData {
	examples, seen := map[string]bloblang.TemplateExampleData{}, map[string]bool{}
	add := func(name string, of []bloblang.TemplateExampleData) {
		seen[name] = true
		for i, example := range of {
			numbered := fmt.Sprintf("%s %d", name, i+1)
			if seen[numbered] = true; leftOut[name] == "" && leftOut[numbered] == "" {
				examples[numbered] = example
			}
		}
	}
	bloblang.GlobalEnvironment().WalkFunctions(func(name string, view *bloblang.FunctionView) {
		add("function "+name, view.TemplateData().Examples)
	})
	bloblang.GlobalEnvironment().WalkMethods(func(name string, view *bloblang.MethodView) {
		data := view.TemplateData()
		for _, category := range data.Categories {
			data.Examples = slices.Concat(data.Examples, category.Examples)
		}
		add("method "+name, data.Examples)
	})
	for name := range leftOut {
		if !seen[name] {
			t.Errorf("%s is left out, but the engine has no such example", name)
		}
	}
	return examples
}

// A lone mapping is what the worker takes its shortcut for.
func TestBuiltinRunsTheEnginesExamples(t *testing.T) {
	// Some examples read the file that a variable names. Workers inherit it.
	files := t.TempDir()
	for variable, text := range map[string]string{
		"BENTHOS_TEST_BLOBLANG_FILE": `{"foo":"bar"}`, "BENTHOS_TEST_BLOBLANG_SCHEMA_FILE": `{"type":"object"}`,
	} {
		path := filepath.Join(files, variable)
		must(t, errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Setenv(variable, path)))
	}
	examples := engineExamples(t)
	if t.Logf("%d examples", len(examples)); len(examples) < 200 {
		t.Fatal("the walk missed some")
	}
	each(t, examples, func(t *testing.T, example bloblang.TemplateExampleData) {
		var inputs []string
		for _, result := range example.Results {
			inputs = append(inputs, result[0])
		}
		if inputs == nil {
			inputs = []string{`{"doc":{"id":"a"},"value":"text"}`}
		}
		// A named count lasts as long as the process, and the test may run again in this one.
		example.Mapping = strings.ReplaceAll(example.Mapping, `count("`, `count("`+rand.Text())
		// The escape keeps both sides from taking a "${" for a variable.
		mapping := strings.ReplaceAll(encoded(t, json.Marshal, example.Mapping), "$", `\x24`)
		compareWithEngine(t, "pipeline: {processors: [{mapping: "+mapping+"}]}", messagesOf(inputs...))
	})
}
