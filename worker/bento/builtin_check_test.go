package bento_test

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento"
)

// withBento returns a scenario whose second gear has the given config.
func withBento(config string) string {
	return `gears:
  - {name: first, type: bento, config: {bento: {input: {stdin: {}}}}}
  - name: my-gear
    type: bento
    config:
      bento:` + strings.ReplaceAll(config, "\n", "\n        ") + `
wires: [{from: first.out, to: my-gear.in}]
`
}

// mistakes are configs with one error each, on the line that says HERE.
var mistakes = map[string]struct{ config, text, hint string }{
	"unknown field": {`
output:
  file:
    path: x
    codek: lines # HERE`, "codek", `did you mean "codec"?`},
	"unknown nested field": {`
output:
  broker:
    outputs: [{drop: {}}]
    batching:
      perod: 1s # HERE`, "perod", `did you mean "period"?`},
	"unknown section": {`
output: {drop: {}}
pipline: {} # HERE`, "pipline", `did you mean "pipeline"?`},
	"field beside a type": {`
output:
  drop: {}
  procesors: [] # HERE`, "procesors", `did you mean "processors"?`},
	"unknown processor": {`
pipeline:
  processors:
    - mapping: |
        root = this
        root.a = 1
    - maping: root = this # HERE`, `no processor called "maping"`, `did you mean "mapping"?`},
	"unknown cache": {`
cache_resources:
  - {label: seen, memroy: {}} # HERE`, `no cache called "memroy"`, `did you mean "memory"?`},
	"unknown rate limit": {`
rate_limit_resources:
  - {type: locl, label: slow} # HERE`, `no rate limit called "locl"`, `did you mean "local"?`},
	"unknown input after its processors": {`
input: {processors: [noop: {}], stdn: {}} # HERE`, `no input called "stdn"`, `did you mean "stdin"?`},
	"unknown member": {`
output:
  dynamic: {outputs: {input: {label: a, stdot: {}}}} # HERE`, `no output called "stdot"`, `did you mean "stdout"?`},
	"no type": {`
cache_resources: [label: seen] # HERE`, "the cache has no type", "memory"},
	"connector": {`
output:
  gcp_pubsub: {} # HERE`, `no output called "gcp_pubsub"`, "http_client"},
	"only in Bento": {`
input:
  fsevent: {} # HERE`, "fsevent", "Benthos"},
	"another gear's plugin": {`
output:
  flux_out_first: {} # HERE`, "flux_out_first", `did you mean "flux_out_my_gear"?`},
	"unknown port": {`
output:
  flux_out_my_gear:
    name: hihg # HERE`, `no output port "hihg"`, "ports.outputs"},
	"port in a sequence": {`
input:
  sequence:
    inputs:
      - flux_in_my_gear: {} # HERE`, "cannot be read in a sequence", "broker"},
	"Bloblang in a block": {`
pipeline:
  processors:
    - mapping: |
        root = this

        root.a = this.a.nope() # HERE
        root.b = 2`, "nope", "root.a = this.a.nope()"},
	"Bloblang after semicolons": {`
pipeline:
  processors:
    - mapping: |
        root = this; root.a = 1; root.b = 2
        root.c = 3; root.d = nope() # HERE
        root.e = 4`, "nope", "column 28 of: root.c = 3; root.d"},
	"brackets": {`
pipeline:
  processors:
    - mapping: root = this.list[0].nope() # HERE`, "bad Bloblang", "column 27 of"},
	"Bloblang in a check": {`
output:
  switch:
    cases:
      - output: {drop: {}}
        check: this.a == # HERE`, "bad Bloblang", "this.a =="},
	"interpolation": {`
output:
  file:
    path: '${! nope() }' # HERE`, "nope", "correct"},
	"regex": {`
pipeline:
  processors:
    - noop: {}
    - mapping: root = this.a.re_match("(") # HERE`, "pipeline.processors.1: ", "correct"},
	"nested regex": {`
pipeline:
  processors:
    - switch:
        - processors:
            - noop: {}
            - mapping: root = this.a.re_match("(") # HERE`, "missing closing )", "correct"},
	"duration": {`
pipeline:
  processors:
    - noop: {}
    - http: {url: 'http://127.0.0.1:1', timeout: soon} # HERE`, "soon", "correct"},
	"duration in an output": {`
output:
  broker:
    outputs:
      - drop: {}
      - http_client: {url: 'http://127.0.0.1:1', timeout: soon} # HERE`, "soon", "correct"},
	"duration in a cache": {`
cache_resources:
  - {label: a, memory: {}}
  - {label: b, memory: {default_ttl: soon}} # HERE`, "soon", "correct"},
	"duration in an output resource": {`
output: {resource: b}
output_resources:
  - {label: a, drop: {}}
  - {label: b, http_client: {url: 'http://127.0.0.1:1', timeout: soon}} # HERE`, "soon", "correct"},
	"duration in a window": {`
output: {drop: {}}
buffer: {system_window: {size: soon}} # HERE`, "soon", "correct"},
	"dangling cache": {`
pipeline:
  processors:
    - noop: {}
    - dedupe: {cache: nowhere, key: a} # HERE`, "nowhere", "cache_resources"},
	"dangling output": {`
pipeline: {processors: []}
output: {resource: nowhere} # HERE`, "nowhere", "output_resources"},
	"missing command": {`
pipeline:
  processors:
    - subprocess:
        name: no-such-program-anywhere # HERE`, "no-such-program-anywhere", "install it"},
}

func TestBuiltinCheckPointsAtTheMistake(t *testing.T) {
	each(t, mistakes, func(t *testing.T, c struct{ config, text, hint string }) {
		newRig(t, withBento(c.config)).assertOneMistake(c.config, c.text, c.hint)
	})
}

// assertOneMistake is for the rig of withBento(config).
func (r *rig) assertOneMistake(config, text, hint string) {
	r.t.Helper()
	line := 1 + slices.IndexFunc(linesOf(withBento(config)), func(line string) bool { return strings.Contains(line, "HERE") })
	problems := r.problems().Errors()
	if len(problems) != 1 {
		r.t.Fatalf("want one error, got: %v", problems)
	}
	p := problems[0]
	if p.File != "test.yaml" || p.Line != line || p.Gear != "my-gear" || strings.Contains(p.Text, "gearbox_") ||
		!strings.Contains(p.Text, text) || !strings.Contains(p.Hint, hint) {
		r.t.Errorf("want line %d, %q and the hint %q, got: %v", line, text, hint, p)
	}
}

func TestBuiltinCheckRefusesReplicasThatWouldChangeResults(t *testing.T) {
	each(t, map[string]struct{ config, text string }{
		"own input":  {"input: {generate: {mapping: root = 1}}", "input of its own"},
		"cache":      {"cache_resources: [{label: c, lru: {}}]", "in-memory cache"},
		"rate limit": {"rate_limit_resources: [{label: r, local: {}}]", "rate limit"},
		"window":     {"buffer: {system_window: {size: 1s}}", "window"},
		"file cache": {"cache_resources: [{label: c, file: {directory: '@DIR@'}}]", ""},
		"port":       {"input: {broker: {inputs: [{flux_in_g: {}}]}}", ""},
	}, func(t *testing.T, c struct{ config, text string }) {
		problems := newRig(t, "supervise: {replicas: 2}\n"+c.config).problems().Errors()
		if (len(problems) == 0) != (c.text == "") || !strings.Contains(problems.Error(), c.text) {
			t.Errorf("want %q, got: %v", c.text, problems)
		}
	})
}

// It runs alone, to count goroutines.
func TestBuiltinCheckHasNoSideEffects(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	const touch = `{name: sh, args: [-c, 'echo > @DIR@/spawned']}`
	const command = `{command: {name: sh, args_mapping: 'root = ["-c", "echo > @DIR@/spawned"]'}}`
	// The address is taken, so whatever listens fails, and whatever connects is queued.
	r := newRig(t, strings.ReplaceAll(`
cache_resources: [{label: disk, file: {directory: '@DIR@'}}]
input_resources: [{label: fed, generate: {interval: "", mapping: root = 1}, processors: [`+command+`]}]
output_resources: [{label: child, subprocess: `+touch+`}]
processor_resources: [{label: filter, subprocess: `+touch+`}]
input:
  processors: [`+command+`]
  broker:
    inputs:
      - resource: fed
      - generate: {interval: "", mapping: root = 1}
        processors: [{cache: {resource: disk, operator: set, key: made, value: x}}]
      - file: {paths: ['@DIR@/input'], delete_on_finish: true}
      - csv: {paths: ['@DIR@/input'], delete_on_finish: true}
      - subprocess: `+touch+`
      - http_server: {address: ADDRESS}
      - socket_server: {network: unix, address: '@DIR@/socket'}
      - socket: {network: tcp, address: ADDRESS}
      - http_client: {url: 'http://ADDRESS'}
pipeline: {threads: 2, processors: [{subprocess: `+touch+`}, {http: {url: 'http://ADDRESS'}}]}
output:
  broker:
    outputs:
      - resource: child
      - file: {path: '@DIR@/made/out'}
      - socket: {network: tcp, address: ADDRESS}
      - websocket: {url: 'ws://ADDRESS'}
      - http_client: {url: 'http://ADDRESS'}
      - http_server: {address: ADDRESS}
`, "ADDRESS", listener.Addr().String())).write("input", "a\n")
	// A worker checks a posted config in its own process, where no exit cleans up after it.
	checkHere := func(r *rig) supervisor.Problems {
		return bento.CheckInProcess(engine.Request{Gear: r.scenario.Gears[0]}).Problems
	}
	for range 5 {
		if problems := append(r.problems(), checkHere(r)...).Errors(); problems != nil {
			t.Fatal(problems)
		}
	}
	if entries, _ := os.ReadDir(r.dir); len(entries) != 1 || r.read("input") != "a\n" {
		t.Errorf("the directory holds %v", entries)
	}
	ours, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer ours.Close()
	first, err := listener.Accept()
	must(t, err)
	defer first.Close()
	if first.RemoteAddr().String() != ours.LocalAddr().String() {
		t.Error("the check made a connection")
	}
	// Nor does a check that fails half way leave anything running.
	for _, mistake := range mistakes {
		_ = checkHere(newRig(t, withBento(mistake.config)))
	}
}
