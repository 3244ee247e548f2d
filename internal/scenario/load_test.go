package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/codec"
)

const sample = "testdata/orders.yaml"

func env(vars map[string]string) Options {
	return Options{LookupEnv: func(name string) (string, bool) { v, ok := vars[name]; return v, ok }}
}

func mustParse(t *testing.T, text string, o Options) *Scenario {
	t.Helper()
	s, err := Parse("s.yaml", []byte(text), o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func sampleText(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile(sample)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func contains(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v\nwant an error with %q", err, want)
	}
}

// written returns what the engine reads once a tree has been written out.
func written(t *testing.T, n *yaml.Node) (v map[string]any) {
	t.Helper()
	text, err := yaml.Marshal(n)
	if err == nil {
		err = yaml.Unmarshal(text, &v)
	}
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return v
}

func TestLoad(t *testing.T) {
	s, err := Load(sample, Options{})
	if err != nil {
		t.Fatal(err)
	}
	ingest, score := s.Gear("ingest"), s.Gear("score")
	equal(t, s.Name, "Café orders")
	equal(t, s.Gear("none"), nil)
	equal(t, ingest.LogLevel, "debug")
	equal(t, [][]string{ingest.Inputs, ingest.Outputs, score.Inputs, score.Outputs}, [][]string{nil, {"out"}, {"in"}, {"out"}})
	equal(t, value(ingest.Bento, "input").Line, 9)
	equal(t, score.Command, Command{Name: "python3", Args: []string{"score.py", "1.10", "true", "007", "~"}, CodecSend: codec.Lines, CodecRecv: codec.Lines})
	equal(t, score.Supervise, Supervise{
		Replicas: 2, Order: OrderKeep, Timeout: 5 * time.Second, StartTimeout: 2 * time.Minute, RetryFor: 5 * time.Minute, Outwaits: true,
		Attempts: 3, Restart: RestartOnFailure, Memory: 256 << 20, Env: map[string]string{"RATE": "0.50", "EMPTY": ""}, Body: BodyKeep,
	})
	equal(t, s.Wires[1], Wire{Endpoint{"", "score", "out"}, Endpoint{"", "print", "in"}, Guaranteed, 28})
	for key, line := range map[string]int{"supervise.timeout": 20, "supervise.dir": 18, "config.args.1": 17, "deploy": 15, "": 15} {
		equal(t, score.Problem(key, "no", "").Error(), fmt.Sprintf(`%s:%d: gear "score": no`, sample, line))
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{dir: "is a directory\nhint: name a YAML file", filepath.Join(dir, "x"): "no such file", "/dev/zero": "larger than 4 MiB"} {
		_, err := Load(path, Options{})
		contains(t, err, want)
	}
	text := sampleText(t)
	mustParse(t, text+strings.Repeat("#", MaxSize-len(text)), Options{})
}

func TestEqual(t *testing.T) {
	text := sampleText(t)
	for name, c := range map[string]struct {
		text    string
		changed string
	}{
		"as Windows saves it": {"\ufeff" + strings.TrimSpace(strings.ReplaceAll(text, "\n", "\r\n")), ""},
		"comments and quotes": {"\n\n---\n" + strings.NewReplacer("orders.jsonl", "'orders.jsonl'", "5s", `"5000ms" # x`).Replace(text) + "---\n", ""},
		"a default spelled":   {strings.Replace(text, "replicas: 2", "order: keep\n      replicas: 2", 1), ""},
		"a mapping":           {strings.Replace(text, "Zürich", "Bern", 1), "ingest"},
		"an argument":         {strings.Replace(text, "1.10", "1.1", 1), "score"},
	} {
		t.Run(name, func(t *testing.T) {
			s := mustParse(t, c.text, Options{})
			for _, g := range mustParse(t, text, Options{}).Gears {
				equal(t, g.Equal(s.Gear(g.Name)), g.Name != c.changed)
			}
		})
	}
}

func TestPlainConfig(t *testing.T) {
	s := mustParse(t, "input:\npipeline:\n  threads: 2\n", Options{})
	empty := map[string]any{}
	equal(t, s.Plain, true)
	equal(t, written(t, s.Gear("main").Bento), map[string]any{
		"input": map[string]any{"stdin": empty}, "pipeline": map[string]any{"threads": 2}, "output": map[string]any{"stdout": empty},
	})
	equal(t, s.Gears[0].Problem("config.bento.pipeline.threads", "", "").Line, 3)
}

func TestFluxrigFile(t *testing.T) {
	s := mustParse(t, `
racks:
  - defaults: {x: 1}
  - {name: edge, labels: {zone: eu}}
  - {name: core, config: {a: b}}
  - {group: europe, match: {labels: {zone: eu}}}
gears:
  - {name: tcp, type: io_tcp, deploy: edge, id: 7, doc: x, labels: {a: b}, config: {mode: server}}
  - name: route
    type: bento
    deploy: europe
    ports: {in: &id 018f0000-0000-7000-8000-000000000001, high: *id, low: *id}
  - {name: both, type: bento, ports: {a: *id}, config: {ports: {inputs: [a, b], events: [up]}}}
  - {name: far, type: subprocess, deploy: edgy, ports: {outputs: [out, error]}, config: {name: cat}}
wires:
  - {from: edge.tcp.rx, to: paris.route.in, id: 3}
  - {from: route.high, to: core.both.a}
`, Options{})
	route, both, far := s.Gear("route"), s.Gear("both"), s.Gear("far")
	equal(t, s.Racks, []string{"edge", "core", "edgy"})
	equal(t, [][]string{route.Inputs, route.Outputs, both.Inputs, far.Outputs}, [][]string{{"in"}, {"high"}, {"a", "b"}, {"out", "error"}})
	equal(t, []bool{s.RunsOn(route, "edge"), s.RunsOn(route, "core"), s.RunsOn(both, "x"), s.RunsOn(far, "edge")}, []bool{true, false, true, false})
	equal(t, route.Bento.Kind, yaml.MappingNode)
	equal(t, far.Command.MaxBuffer, 65536)
	equal(t, route.Unsupported(), nil)
	contains(t, s.Gear("tcp").Unsupported(), `s.yaml:8: gear "tcp": gearbox cannot run gears of type "io_tcp"`)
	contains(t, both.Unsupported(), `s.yaml:13: gear "both": gearbox has no event ports`)
	contains(t, s.Warnings, `did you mean "edge"?`)
}

func TestAliasesAndMergeKeys(t *testing.T) {
	s := mustParse(t, `
x-slow: &slow {timeout: 1m, attempts: 5}
x-wide: &wide {replicas: 4, attempts: 9, timeout: 2m}
gears:
  - {name: a, type: bento, supervise: {<<: [*slow, *wide], timeout: 3m}, config: &c {bento: {k: [*slow]}}}
  - {name: b, type: bento, config: *c}
`, Options{Set: []string{"gears.b.config.bento.k.0.attempts=6"}})
	got := s.Gear("a").Supervise
	equal(t, []int{got.Replicas, got.Attempts, int(got.Timeout.Minutes())}, []int{4, 5, 3})
	for name, attempts := range map[string]int{"a": 5, "b": 6} {
		equal(t, written(t, s.Gear(name).Bento)["k"], any([]any{map[string]any{"timeout": "1m", "attempts": attempts}}))
	}
}

func TestFromValues(t *testing.T) {
	settings := map[string]any{"n": 1, "s": "5", "odd": "\tx\n", "list": []any{true, nil, 0.5}}
	g, err := FromValues("w", "worker", map[string]any{"name": "w", "args": []string{"${HOME}", "null"}, "settings": settings},
		map[string]any{"timeout": 2 * time.Second, "on_error": Drop, "memory": 1 << 30})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, g.Command.Args, []string{"${HOME}", "null"})
	equal(t, g.Command.Settings, settings)
	equal(t, []any{g.Supervise.Timeout, g.Supervise.OnError, g.Supervise.Memory}, []any{2 * time.Second, Drop, int64(1 << 30)})

	_, err = FromValues("w", "exec", nil, nil)
	contains(t, err, `gear "w": config.name is missing`)
	_, err = FromValues("w", "bento", map[string]any{"bento": make(chan int)}, nil)
	contains(t, err, "chan int")
	settings["self"] = settings
	_, err = FromValues("w", "worker", settings, nil)
	contains(t, err, "contains itself")
}

func TestHotCycle(t *testing.T) {
	for _, c := range [][2]string{{"ab ac bd cd", ""}, {"xa ab by bc ca", "ab bc ca"}, {"ab bb", "bb"}, {"ab ba!", ""}, {"ab cd dc", "cd dc"}} {
		var wires []Wire
		for w := range strings.FieldsSeq(c[0]) {
			wires = append(wires, Wire{From: Endpoint{Gear: w[:1]}, To: Endpoint{Gear: w[1:2]}, Lane: Lane(w[2:])})
		}
		var got []string
		for _, w := range HotCycle(wires, func(w Wire) bool { return w.Lane == "" }) {
			got = append(got, w.From.Gear+w.To.Gear)
		}
		equal(t, strings.Join(got, " "), c[1])
	}
}

func TestManyGears(t *testing.T) {
	const n = 20_000
	var gears, wires strings.Builder
	for i := range n {
		fmt.Fprintf(&gears, "- {name: g%d, type: exec, config: {name: cat}}\n", i)
		fmt.Fprintf(&wires, "- {from: g%d.out, to: g%d.in}\n", i, (i+1)%n)
	}
	s := mustParse(t, "gears:\n"+gears.String()+"wires:\n"+wires.String(), Options{})
	equal(t, len(HotCycle(s.Wires, func(Wire) bool { return true })), n)
}

func FuzzParse(f *testing.F) {
	f.Add(sampleText(f), "gears.score.config.args.-=x", "v")
	f.Add("input: &a {k: [${A}, '${{B}}', \"${C:x}\"]}\noutput: {<<: *a}\nhttp: |\n  ${A}\n", "a.0.b={c: [1]}", "a: b\n")
	f.Fuzz(func(t *testing.T, text, set, variable string) {
		o := env(map[string]string{"A": variable})
		if set != "" {
			o.Set = []string{set}
		}
		s, err := Parse("s.yaml", []byte(text), o)
		if err != nil {
			problems, _ := errors.AsType[Problems](err)
			for _, p := range problems {
				if p.File == "" || p.Hint == "" || p.Line == 0 && set == "" || strings.Count(p.Error(), "\n") != 1 {
					t.Errorf("incomplete problem: %#v", p)
				}
			}
			equal(t, len(problems) > 0, true)
			return
		}
		again, err := Parse("t.yaml", bytes.ReplaceAll([]byte(lineEnds.Replace(text)), []byte("\n"), []byte("\r\n")), o)
		if err != nil {
			t.Fatal(err)
		}
		for _, g := range s.Gears {
			equal(t, g.Equal(again.Gear(g.Name)), true)
		}
	})
}
