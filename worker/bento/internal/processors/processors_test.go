package processors

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
)

const maxMessage = 1000

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inFolder makes a fresh folder of these files the working directory.
func inFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"a.txt": "one\ntwo\n", "empty": "", "long": strings.Repeat("line\n", maxMessage), "t.tmpl": "\ufeffF{{.a}}", "bad.csv": "a,b\n1,2\n3\n",
		"s/p.proto": "\ufeff" + `syntax = "proto3"; package t; import "google/protobuf/any.proto"; import "sub/q.proto";
			message P { string first_name = 1; int64 n = 2; google.protobuf.Any any = 3; message In { int32 x = 1; } }`,
		"s/sub/q.proto":  "syntax = \"proto3\";\r\npackage t;\r\nmessage Q { int32 z = 1; }\r\n",
		"broken/b.proto": "syntax = \"proto3\";\nmessage {",
	} {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func build(t *testing.T, list string) ([]*service.OwnedProcessor, error) {
	env := service.NewEnvironment()
	must(t, scanners.Register(env, maxMessage))
	must(t, Register(env, bloblang.GlobalEnvironment(), maxMessage))
	conf, err := service.NewConfigSpec().Field(service.NewProcessorListField("steps")).ParseYAML("steps: ["+list+"]", env)
	if err != nil {
		return nil, err
	}
	return conf.FieldProcessorList("steps")
}

// results joins the bodies that come of one message, each with its error after a "!".
func results(t *testing.T, steps []*service.OwnedProcessor, body, meta string) string {
	msg := service.NewMessage([]byte(body))
	msg.MetaSetMut("k", meta)
	batches, err := service.ExecuteProcessors(t.Context(), steps, service.MessageBatch{msg})
	if err != nil {
		return err.Error()
	}
	var got []string
	for _, result := range batches[0] {
		text, _ := result.AsBytes()
		if err := result.GetError(); err != nil {
			text = fmt.Append(text, "!", err)
		}
		got = append(got, string(text))
	}
	return strings.Join(got, "|")
}

func fileStep(operation, more string) string {
	return "file: {operation: " + operation + ", path: '${! content() }', " + more + "}"
}

func TestResults(t *testing.T) {
	const (
		toProto   = "protobuf: {message: t.P, import_paths: [s], operator: from_json"
		fromProto = "protobuf: {message: t.P, import_paths: [s], operator: to_json"
		hex       = `, mapping: root = content().encode("hex")`
		unhex     = `mapping: root = content().decode("hex"), `
	)
	// A want that ends in "..." is the start of the result.
	for _, c := range []struct{ steps, body, want string }{
		{"xml: {operator: to_json}", `<a x="1">2</a>`, `{"a":{"#text":"2","-x":"1"}}`},
		{"xml: {operator: to_json, cast: true}", `<a x="1">2</a>`, `{"a":{"#text":2,"-x":1}}`},
		{"xml: {operator: to_json}", "no", "no!cannot read the message as XML..."},
		{"msgpack: {operator: from_json}" + hex, `[1.5,-3,300,"x",null]`, "95cb3ff8000000000000fdcd012ca178c0"},
		{"msgpack: {operator: from_json}", "no", "no!cannot read the message as JSON..."},
		{unhex + "msgpack: {operator: to_json}", "81a16101", `{"a":1}`},
		{unhex + "msgpack: {operator: to_json}", "c0", "null"},
		{unhex + "msgpack: {operator: to_json}, catch: [mapping: root = error()]", "91cb7ff8000000000000", "cannot read the message as MessagePack: JSON has no NaN"},

		{toProto + "}" + hex, `{"n":5,"first_name":"a"}`, "0a01611005"},
		{toProto + "}, " + fromProto + "}", `{"first_name":"<","n":5,"any":{"@type":"x/t.Q","z":1}}`, `{"firstName":"<","n":"5","any":{"@type":"x/t.Q","z":1}}`},
		{toProto + "}, " + fromProto + "}", "{}", "{}"},
		{toProto + "}", `{"z":1}`, `{"z":1}!cannot read the message as JSON for t.P...`},
		{toProto + ", discard_unknown: true}, " + fromProto + ", use_proto_names: true, emit_unpopulated: true}", `{"z":1}`, `{"first_name":"","n":"0","any":null}`},
		{fromProto + "}", "{", "{!cannot read the message as t.P..."},
		{"protobuf: {message: t.P.In, import_paths: [s/p.proto], operator: from_json, bsr: []}", `{"x":65}`, "\bA"},

		{`template: {text: '{{.a}} {{.b}} {{meta "k"}} {{meta "no"}} {{upper .s}} {{add .a 1}}'}`, `{"a":1.50,"s":"<x"}`, "1.50 <no value> v <no value> <X 1"},
		{`template: {text: '{{template "s" .}}{{template "f" .}}', sub_templates: {s: {text: 'S{{.a}}'}, f: {text: t.tmpl, from_file: true}}}`, `{"a":1}`, "S1F1"},
		{`template: {text: '{{twice .a}}', functions: {twice: root = this * 2}}`, `{"a":2}`, "4"},
		{`template: {}`, `{}`, ""},
		{`template: {text: '{{.}}'}`, "no", "no!cannot read the message as JSON..."},
		{`mapping: root = this, template: {text: '{{unset . "a"}}{{fail "no"}}'}`, `{"a":1}`, `{"a":1}!template: main...`},
		{`template: {text: '{{repeat 4001 "x"}}'}`, "{}", "{}!the template's result is longer than the limit of 4000 bytes"},

		{fileStep("read", "scanner: {lines: {}}") + `, mapping: 'root = "%s %v %v %v %v".format(content(), @k, @file_path, @file_size, @file_mode)'`,
			"./a.txt", "one v a.txt 8 -rw-------|two v a.txt 8 -rw-------"},
		{fileStep("read", "scanner: {lines: {}}"), "empty", "empty"},
		{fileStep("read", "scanner: {to_the_end: {}}"), "empty", ""},
		{fileStep("read", "scanner: {lines: {}}"), "none", "none!open none: no such file..."},
		{fileStep("read", "scanner: {lines: {}}"), "long", "long!cannot read long: its records come to more than..."},
		{fileStep("read", "scanner: {to_the_end: {}}"), "long", "long!cannot read long: record 1 was skipped..."},
		{fileStep("read", "scanner: {csv: {}}"), "bad.csv", "bad.csv!cannot read bad.csv: line 3..."},
		{fileStep("stat", "") + `, mapping: 'root = [@file_name, @file_is_dir]'`, "s/sub", `["sub",true]`},
		{fileStep("delete", ""), "", "!the path is empty"},
		{fileStep("write", ""), "s", "s!s is not a regular file"},
		{fileStep("move", "destination_path: x"), "s", "s!s is not a regular file"},
		{fileStep("rename", "destination_path: new/x"), "a.txt", "a.txt!rename a.txt new/x: no such file..."},
	} {
		inFolder(t)
		steps, err := build(t, c.steps)
		must(t, err)
		got := results(t, steps, c.body, "v")
		if start, isStart := strings.CutSuffix(c.want, "..."); got != c.want && (!isStart || !strings.HasPrefix(got, start)) {
			t.Errorf("%s of %q\n got %q\nwant %q", c.steps, c.body, got, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	inFolder(t)
	for steps, want := range map[string]string{
		"msgpack: {operator: FROM_JSON}":                                         `operator cannot be "FROM_JSON"`,
		"protobuf: {operator: to_json, message: t.P}":                            "import_paths names no",
		"protobuf: {operator: to_json, message: P, import_paths: [s]}":           `no message "P"`,
		"protobuf: {operator: to_json, message: t.P, import_paths: [none]}":      "no such file",
		"protobuf: {operator: to_json, message: t.P, import_paths: [broken]}":    "b.proto:2",
		"protobuf: {operator: to_json, message: t.P, bsr: [{module: x.io/a/b}]}": "only Bento has bsr",
		"template: {text: '{{none}}'}":                                           `"none" not defined`,
		"template: {text: none, from_file: true}":                                "no such file",
		"template: {functions: {a-b: root = 1}}":                                 "cannot be a function's name",
		"template: {functions: {f: root = )}}":                                   "functions.f: bad Bloblang",
		fileStep("read", ""):                                                     "needs a scanner",
		fileStep("move", ""):                                                     "needs a destination_path",
		fileStep("Stat", ""):                                                     `operation cannot be "Stat"`,
	} {
		if _, err := build(t, steps); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", steps, err, want)
		}
	}
}

func TestFilesChange(t *testing.T) {
	inFolder(t)
	do := func(step, path string) string {
		steps, err := build(t, step)
		must(t, err)
		return results(t, steps, path, "")
	}
	wantFile := func(path, want string) {
		t.Helper()
		if got, err := os.ReadFile(path); string(got) != want || (want == "") != os.IsNotExist(err) {
			t.Errorf("%s has %q (%v), want %q", path, got, err, want)
		}
	}
	do(fileStep("write", ""), "new/b.txt")
	wantFile("new/b.txt", "new/b.txt")
	do(fileStep("write", ""), "a.txt")
	if info, err := os.Stat("a.txt"); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file that was written over is %v, %v", info, err)
	}
	do(fileStep("move", "destination_path: ./a.txt"), "a.txt")
	wantFile("a.txt", "a.txt")
	do(fileStep("move", "destination_path: far/a.txt"), "a.txt")
	do(fileStep("rename", "destination_path: c.txt"), "far/a.txt")
	wantFile("a.txt", "")
	wantFile("c.txt", "a.txt")
	do(fileStep("delete", ""), "c.txt")
	wantFile("c.txt", "")
	must(t, syscall.Mkfifo("pipe", 0o600))
	if got := do(fileStep("write", ""), "pipe"); !strings.Contains(got, "not a regular file") {
		t.Errorf("a write to a pipe gave %q", got)
	}
}

func TestATemplateReadsTheMetadataOfItsOwnMessage(t *testing.T) {
	steps, err := build(t, `template: {text: '{{range until 50}}{{meta "k"}}{{end}}'}`)
	must(t, err)
	var threads sync.WaitGroup
	for _, mark := range []string{"a", "b", "c", "d"} {
		threads.Go(func() {
			for range 200 {
				if got := results(t, steps, "{}", mark); got != strings.Repeat(mark, 50) {
					t.Errorf("%s got %s", mark, got)
				}
			}
		})
	}
	threads.Wait()
}

func TestAPluginKeepsItsName(t *testing.T) {
	env := service.NewEnvironment()
	must(t, env.RegisterProcessor("xml", service.NewConfigSpec().Summary("own"), nil))
	must(t, Register(env, bloblang.GlobalEnvironment(), maxMessage))
	env.WalkProcessors(func(name string, view *service.ConfigView) {
		if name == "xml" && view.Summary() != "own" {
			t.Error("the plugin was replaced")
		}
	})
}
