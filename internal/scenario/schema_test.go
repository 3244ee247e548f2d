package scenario

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xeipuuv/gojsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/geartype"
)

// schemaJudge returns a function that gives the schema's objections to a YAML text.
func schemaJudge(t *testing.T) func(text string) []gojsonschema.ResultError {
	t.Helper()
	compiled, err := gojsonschema.NewSchema(gojsonschema.NewGoLoader(Schema()))
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) []gojsonschema.ResultError {
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		result, err := compiled.Validate(gojsonschema.NewGoLoader(document))
		if err != nil {
			t.Fatal(err)
		}
		return result.Errors()
	}
}

func TestSchemaAcceptsEveryExample(t *testing.T) {
	judge, seen := schemaJudge(t), 0
	err := filepath.WalkDir("../../examples", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".yaml" {
			return err
		}
		text, err := os.ReadFile(path)
		if objections := judge(string(text)); len(objections) > 0 {
			t.Errorf("%s: %v", path, objections)
		}
		seen++
		return err
	})
	if err != nil || seen == 0 {
		t.Fatalf("%d examples were read: %v", seen, err)
	}
}

// The schema is built from the loader's lists of keys, so a key that it does not describe shows as a null.
func TestSchemaDescribesTheLoadersKeysAndNoOthers(t *testing.T) {
	text, err := json.MarshalIndent(Schema(), "", " ")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, ": null") {
			t.Errorf("the schema does not describe %s", strings.TrimSpace(line))
		}
	}
	known := slices.Concat(scenarioKeys, gearKeys, superviseKeys, wireKeys, rackKeys, portKeys)
	for _, kind := range geartype.Table {
		known = append(known, Type(kind.Name).configKeys()...)
	}
	for key := range schemaFields() {
		if !slices.Contains(known, key) {
			t.Errorf("the schema describes %q, which the loader does not know", key)
		}
	}
}

// Every key gets every kind of value, and every word that the loader's hints or the schema offer.
func TestSchemaAndLoaderAgreeOnValues(t *testing.T) {
	judge := schemaJudge(t)
	values := []string{"", "3", "257", "1001", "1000001", "1h30m", "256MiB", "none", "bogus", "[a]", "{a: b}"}
	for _, field := range schemaFields() {
		if choices, _ := field["anyOf"].([]schema); choices != nil && choices[0]["enum"] != nil {
			values = append(values, strings.Fields(strings.Trim(fmt.Sprint(choices[0]["enum"]), "[]"))...)
		}
	}
	// The loader knows more of these than a pattern can say, so the schema may be the more lenient.
	lenient := []string{"timeout", "start_timeout", "retry_for", "memory", "log_level", "ports", "sha256", "name"}
	compare := func(format, key string) {
		load := func(value string) error {
			_, err := Parse("s.yaml", fmt.Appendf(nil, format, key, value), Options{})
			return err
		}
		offered := strings.FieldsFunc(fmt.Sprint(load("bogus")), func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') })
		for _, value := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(values, offered)))) {
			loads, valid := load(value) == nil, len(judge(fmt.Sprintf(format, key, value))) == 0
			if loads != valid && (loads || !slices.Contains(lenient, key)) {
				t.Errorf("%s: the loader accepts it: %t; the schema: %t", fmt.Sprintf(format, key, value), loads, valid)
			}
		}
	}
	for _, key := range append(slices.Clone(superviseKeys), "unheard_of") {
		compare("gears: [{name: a, type: bento, supervise: {%s: %s}}]", key)
	}
	for _, kind := range geartype.Table {
		for _, key := range append(Type(kind.Name).configKeys(), "unheard_of") {
			program := "name: cat, "
			if kind.BuiltIn || key == "name" {
				program = ""
			}
			compare("gears: [{name: a, type: "+kind.Name+", config: {"+program+"%s: %s}}]", key)
		}
	}
	compare("{gears: [{name: a, type: bento}, {name: b, type: bento}], wires: [{from: a.out, to: b.in, %s: %s}]}", "lane")
}

func TestSchemaLetsVariablesByAndNeedsTheEssentials(t *testing.T) {
	judge := schemaJudge(t)
	for text, valid := range map[string]bool{
		`gears: [{name: a, type: bento, doc: mine, supervise: {replicas: "${N:2}", order: "${ORDER}"}}]`: true,
		`{input: {stdin: {}}, output: {stdout: {}}}`:                                                     true,
		`gears: [{name: far, type: io_tcp, config: {mode: server}}]`:                                     true,
		`gears: [{name: a, type: exec}]`:                                                                 false,
		`gears: [{name: A, type: bento}]`:                                                                false,
		`gears: [{type: bento}]`:                                                                         false,
		`{gears: [{name: a, type: bento}], wires: [{from: a, to: a.in}]}`:                                false,
		`wires: []`: false,
	} {
		if objections := judge(text); (len(objections) == 0) != valid {
			t.Errorf("%s: the objections are %v", text, objections)
		}
	}
}
