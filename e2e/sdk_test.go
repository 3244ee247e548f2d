package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gearbox-project/gearbox/sdk/python"
)

var findSDKPython = sync.OnceValues(python.Interpreter)

// sdkPython returns an interpreter that has cbor2, and lets the rig's commands import the SDK.
func (r *rig) sdkPython() string {
	r.t.Helper()
	path, err := findSDKPython()
	if err != nil && os.Getenv("CI") != "" {
		r.t.Fatal(err)
	} else if err != nil {
		r.t.Skip(err)
	}
	folder, err := filepath.Abs("../sdk/python")
	must(r.t, err)
	r.env = append(r.env, "PYTHONPATH="+folder, "PYTHONDONTWRITEBYTECODE=1")
	return path
}

// sdkRig is a rig with one of the ways to run the SDKs' test gear.
type sdkRig struct {
	*rig
	gearType string
	argv     []string
}

func newPythonRig(t *testing.T) sdkRig {
	r := newRig(t)
	script, err := filepath.Abs("testdata/sdk_gear.py")
	must(t, err)
	return sdkRig{r, "worker", []string{r.sdkPython(), script}}
}

func eachSDK(t *testing.T, test func(t *testing.T, r sdkRig)) {
	t.Parallel()
	for _, gearType := range []string{"worker", "plugin"} {
		t.Run("go "+gearType, func(t *testing.T) { test(t, sdkRig{newRig(t), gearType, []string{sdkGear}}) })
	}
	t.Run("python", func(t *testing.T) { test(t, newPythonRig(t)) })
}

// yaml returns the gear, named sdk, as an item of a scenario's gears.
func (r sdkRig) yaml(config, supervise string) string {
	args, err := json.Marshal(r.argv[1:])
	must(r.t, err)
	return fmt.Sprintf("  - {name: sdk, type: %s, supervise: {%s}, config: {name: %q, args: %s, %s}}\n", r.gearType, supervise, r.argv[0], args, config)
}

// pipe prepares `gearbox pipe` on the gear.
func (r sdkRig) pipe(config, supervise string, flags ...string) *process {
	scenario := r.write("gear.yaml", "gears:\n"+r.yaml(config, supervise))
	return r.command(append([]string{"pipe", "--gear", "sdk", scenario}, flags...)...)
}

func TestSDKAnswers(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		r.write("inner/file", "")
		run := r.pipe("settings: {limit: 500}", "env: {PLACE: attic}, dir: inner", "--max-message", "64KiB").
			feed("same\n\n\xff\x00\nsplit a b c\nsplit\nsplit lost fail\nretry\nsetting limit\nwhere\nrepeat 65537\nrepeat 65536\nprint\nlog\n").run(3)
		run.wantStdout("same\n\n\xff\x00\na\nb\nc\nsecond try\n500\nattic inner\n" + strings.Repeat("x", 65536) + "\nprint\nlog\n")
		run.wantStderr("message 6: ", "bad order 4111", "message 10: ", "65537 bytes is over the limit of 65536",
			"printed before the SDK", "buffered before the SDK", `printed by the handler"`, "written to descriptor 1", "printed by a child")

		levels := map[string]string{}
		for line := range strings.Lines(run.stderr.String()) {
			var record struct {
				Level, Message string
				Left           int
			}
			if json.Unmarshal([]byte(line), &record) == nil {
				levels[record.Message] = fmt.Sprint(record.Level, " ", record.Left)
			}
		}
		if levels["running low"] != "warn 3" || levels["ran out"] != "error 0" || levels["too fine"] != "" {
			t.Errorf("the log's levels and fields: %q", levels)
		}
		if log := run.stderr.String(); strings.Count(log, "gearbox: message") != 2 || strings.Contains(log, "worker died") {
			t.Error("want two failures and no death")
		}
	})
}

func TestSDKKeepsBulkInOrder(t *testing.T) {
	eachSDK(t, func(_ *testing.T, r sdkRig) {
		var in, want strings.Builder
		for i := range 20_000 {
			fmt.Fprintf(&in, "%d\nsplit %[1]da %[1]db\nrepeat %d\n", i, i%300)
			fmt.Fprintf(&want, "%d\n%[1]da\n%[1]db\n%s\n", i, strings.Repeat("x", i%300))
		}
		r.pipe("", "replicas: 2").feed(in.String()).run(0).wantStdout(want.String())
	})
}

// showMeta is a sink that prints each message's port, body and metadata.
const showMeta = `  - name: show
    type: bento
    ports: {inputs: [first, second]}
    config:
      bento:
        pipeline: {processors: [{mapping: 'root = [@flux_port, content().string(), @tier, @secret, @seen].map_each(v -> v.or("-")).join(" ")'}]}
        output: {stdout: {}}
`

func TestSDKPortsAndMetadata(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		run := r.scenario(`gears:
  - name: source
    type: bento
    config: {bento: {input: {stdin: {}}, pipeline: {processors: [{mapping: 'meta = {"tier": "gold", "secret": "s"}'}]}}}
` + r.yaml("ports: {inputs: [left], outputs: [high, low]}", "") + showMeta + `wires:
  - {from: source.out, to: sdk.left}
  - {from: sdk.high, to: show.first}
  - {from: sdk.low, to: show.second}
`).feed("tag\nplain\nroute low high\ntag\nsplit lost fail\n").run(3)
		run.wantStdout("first untagged gold s -\nfirst tag gold - gold@left\nfirst plain gold s -\n" +
			"second low gold s -\nfirst high gold s -\nfirst untagged gold s -\nfirst tag gold - gold@left\n")
		if letters := r.letters(); len(letters) != 1 || letters[0].Payload != "split lost fail" || !strings.Contains(letters[0].Reason, "bad order 4111") {
			t.Errorf("dead letters: %+v", letters)
		}
		if strings.Contains(run.stderr.String(), "order 4111") {
			t.Error("the log quotes the failure's reason")
		}
	})
}

func TestSDKCrashIsBlamedOnOneMessage(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		run := r.pipe("", "attempts: 1").feed("a\npanic\nb\nexit\nc\n").run(3).wantStdout("a\nb\nc\n")
		run.wantStderr("message 2: the worker crashed", "message 4: the worker crashed", "exit status 9")
		if n := strings.Count(run.stderr.String(), "gearbox: message"); n != 2 {
			t.Errorf("%d messages failed, want 2", n)
		}
	})
}

func TestSDKOrderAnyLetsMessagesOvertake(t *testing.T) {
	eachSDK(t, func(_ *testing.T, r sdkRig) {
		// Were a worker to hold more than one, a message would be stuck behind the first.
		run := r.scenario(`gears:
  - {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}
  - {name: print, type: bento, config: {bento: {output: {stdout: {}}}}}
` + r.yaml("", "replicas: 2, order: any, max_in_flight: 1") + "wires: [{from: source.out, to: sdk.in}, {from: sdk.out, to: print.in}]\n")
		run.feed("await gate\na\nb\nc\n").start()
		run.awaitStdout("a\nb\nc\n")
		r.write("gate", "")
		run.wait(0).wantStdout("a\nb\nc\nawait gate\n")
	})
}

func TestSDKOrderKeepHoldsBackLaterMessages(t *testing.T) {
	eachSDK(t, func(_ *testing.T, r sdkRig) {
		const in = "await gate\na\ntouch gate\n"
		r.pipe("", "replicas: 2, max_in_flight: 1").feed(in).run(0).wantStdout(in)
	})
}

func (r sdkRig) source(settings, supervise string) *process {
	return r.scenario("gears:\n" + r.yaml("settings: {"+settings+"}", supervise) + showMeta + "wires: [{from: sdk.out, to: show.first}]\n")
}

func countedLines(n int, format string) (text string) {
	for i := range n {
		text += fmt.Sprintf(format, i)
	}
	return text
}

func TestSDKSource(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		r.source("count: 2000", "").run(0).wantStdout(countedLines(2000, "first %d gold - -\n"))
		sorted := func(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }
		wantText(t, "what was settled", sorted(r.read("settled")), sorted(countedLines(2000, "%d done\n")))
	})
}

func TestSDKSourceThatWaitsIsDrained(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		run := r.source("count: 1, then: wait", "").start()
		run.awaitStdout("first 0")
		run.signal(os.Interrupt).wait(0)
		if log := run.stderr.String(); r.read("settled") != "0 done\n" || strings.Contains(log, `"level":"warn"`) {
			t.Errorf("settled: %q, or there are warnings", r.read("settled"))
		}
	})
}

func TestSDKSourceErrorIsACrash(t *testing.T) {
	eachSDK(t, func(_ *testing.T, r sdkRig) {
		r.source("count: 3, then: fail", "restart: never").run(1).
			wantStdout(countedLines(3, "first %d gold - -\n")).wantStderr("the feed broke", "exit status 1")
	})
}

func TestSDKFailEndsTheRun(t *testing.T) {
	eachSDK(t, func(_ *testing.T, r sdkRig) {
		r.pipe("settings: {refuse: there is no model}", "").feed("a\n").run(1).wantStdout("").wantStderr(`: gear "sdk": there is no model`)
	})
}
