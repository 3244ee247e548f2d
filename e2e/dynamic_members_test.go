package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

const moodyProcessors = `[{switch: [{check: 'content() == "crash" && file(path: "mended", no_cache: true).catch(null) == null', processors: [{crash: last words}]}]},
    {mapping: 'root = content().uppercase()'}]`

func TestDynamicPoisonInAMembersProcessorsIsBlamed(t *testing.T) {
	sideBySide(t, []string{"input", "output"}, func(r *rig, sort string) {
		r.write("in.txt", numbers(1, 50)+"crash\n"+numbers(51, 100))
		run, p := r.serveDynamic("gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {dynamic: {}}", "supervise: {attempts: 2}"))
		processors := map[string]string{"input": "[{noop: {}}]", "output": "[{noop: {}}]"}
		processors[sort] = moodyProcessors
		p.want(200, "POST /outputs/x", "{stdout: {}, processors: "+processors["output"]+"}")
		p.call("POST", "/inputs/x", "{file: {path: in.txt}, processors: "+processors["input"]+"}") // The worker may die before it replies.
		r.awaitLetters("g", 1)
		run.awaitStdout("\n100\n")
		p.awaitStopped("/inputs", "x")
		wantLetters(r.t, r.letters(), "g", "crash")

		// The replay goes through the processors of a member that has finished.
		r.write(mended, "")
		r.dlq(0, "replay", "--gear", "g")
		run.awaitStdout("CRASH")
		run.signal(os.Interrupt).wait(0).wantStdout(numbers(1, 100) + "CRASH\n")
	})
}

func TestDynamicLetterNeverSkipsTheProcessorsOfItsInput(t *testing.T) {
	r := newRig(t)
	run, p := r.serveDynamic(dynamicIn)
	post := func(mapping string) {
		p.want(200, "POST /inputs/x", `{generate: {count: 1, mapping: 'root = "a"'}, processors: [{mapping: '`+mapping+`'}]}`)
		p.awaitStopped("/inputs", "x")
	}
	post(`root = throw("no")`)
	post(`root = "b"`)
	r.dlq(3, "replay", "--gear", "main")
	wantContains(t, "the reason", r.letters()[0].Reason, "inputs.x", "no longer has")
	run.signal(os.Interrupt).wait(0).wantStdout("b\n")
}

func TestDynamicBatchPolicyWithNoPeriod(t *testing.T) {
	const policy = "{count: 2000, processors: [{mapping: 'root = if batch_index() == 0 { batch_size() } else { deleted() }'}]}"
	const batches = "2000\n2000\n7\n"
	start := func(t *testing.T) (*process, probe) {
		r := newRig(t)
		r.write("in.txt", numbers(1, 4007))
		return r.serveDynamic("input: {dynamic: {}}\noutput: {dynamic: {}}")
	}
	t.Run("the end of an input closes it", func(t *testing.T) {
		run, p := start(t)
		p.want(200, "POST /outputs/x", "stdout: {}")
		p.want(200, "POST /inputs/x", "batched: {child: {file: {path: in.txt}}, policy: "+policy+"}")
		p.awaitStopped("/inputs", "x")
		run.signal(os.Interrupt).wait(0).wantStdout(batches)
	})
	for _, ending := range []string{"a drain", "a replacement"} {
		t.Run(ending+" closes an output's", func(t *testing.T) {
			run, p := start(t)
			p.want(200, "POST /outputs/x", "broker: {outputs: [{stdout: {}}], batching: "+policy+"}")
			p.want(200, "POST /inputs/x", "file: {path: in.txt}")
			run.awaitStdout("2000\n2000\n")
			eventually(t, "the rest to be held", func() bool { return strings.Contains(p.want(200, "GET /metrics", ""), " 4007\n") })
			if ending == "a replacement" {
				p.want(200, "POST /outputs/x", "drop: {}")
				p.awaitStopped("/inputs", "x")
			}
			run.signal(os.Interrupt).wait(0).wantStdout(batches)
		})
	}
}

func TestDynamicMemberThatReadsAPortKeepsItsProcessors(t *testing.T) {
	r := newRig(t)
	run, _ := r.serve(wired(bentoGear("in", `input: {generate: {count: 1, mapping: 'root = "port"'}}`)+bentoGear("g", `output: {stdout: {}}, input: {
    processors: [{mapping: 'root = content().string() + "!"'}], dynamic: {inputs: {
    wire: {flux_in_g: {}, processors: [{mapping: 'root = content().uppercase()'}]},
    keys: {stdin: {}, processors: [{mapping: 'root = content().length()'}]}}}}`), "in.out > g.in"))
	run.feed("typed\n").start().awaitStdout("5!")
	run.awaitStdout("PORT!")
	run.signal(os.Interrupt).wait(0)
}

// The fixture was drained by a release that counted a file's batches. Never save it again.
func TestDynamicGoesOnFromACountOfBatches(t *testing.T) {
	const settled = 85
	r := newRig(t)
	r.write("in.txt", numbers(1, 600))
	must(t, os.Chtimes(r.path("in.txt"), time.Time{}, time.Unix(1_700_000_000, 0)))
	must(t, os.Mkdir(r.state, 0o700))
	must(t, os.CopyFS(r.state, os.DirFS("testdata/dynamic-format1-drained")))
	run, p := r.serveDynamic("gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {stdout: {}}"))
	p.awaitStopped("/inputs", "x")
	run.signal(os.Interrupt).wait(0).wantStdout(numbers(settled+1, 600))
}

type footprint struct{ Goroutines, Descriptors, Bytes int }

func init() {
	measure := func() (any, error) {
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // Pools are emptied by the second.
		runtime.ReadMemStats(&memory)
		descriptors, _ := os.ReadDir("/dev/fd")
		return json.Marshal(footprint{runtime.NumGoroutine(), len(descriptors), int(memory.HeapAlloc)})
	}
	err := bloblang.RegisterFunctionV2("test_footprint", bloblang.NewPluginSpec().Impure(),
		func(*bloblang.ParsedParams) (bloblang.Function, error) { return measure, nil })
	if err != nil {
		panic(err)
	}
}

func TestDynamicMembersGiveBackWhatTheyHeld(t *testing.T) {
	r := newRig(t)
	r.write("in.txt", "line\n")
	_, p := r.serveDynamic(`input: {dynamic: {}}
output: {switch: {cases: [{check: 'content() == "measure"', output: {sync_response: {}, processors: [{mapping: 'root = test_footprint()'}]}},
    {output: {dynamic: {}}}]}}
cache_resources: [{label: c, noop: {}}]`)
	p.want(200, "POST /inputs/measure", "http_server: {path: /measure}")
	measure := func() (now footprint) {
		must(t, json.Unmarshal([]byte(p.want(200, "POST /measure", "measure")), &now))
		return now
	}
	steps := `processors: [{mapping: 'meta ballast = "` + strings.Repeat("x", 20<<10) + `"'}]`
	round := func(n int) {
		inputs := []string{
			"file: {path: in.txt}", "batched: {child: {file: {path: in.txt}}, policy: {count: 5, " + steps + "}}",
			"read_until: {check: 'true', input: {generate: {mapping: 'root = 1'}}}", "http_server: {address: '127.0.0.1:0'}",
		}
		outputs := []string{"file: {path: out.txt}", "cache: {target: c}", "broker: {outputs: [{drop: {}}], batching: {period: 1ms, " + steps + "}}"}
		id, input := fmt.Sprint("m", n), inputs[n%len(inputs)]
		p.want(200, "POST /outputs/x", "{"+outputs[n%len(outputs)]+", "+steps+"}")
		p.want(200, "POST /inputs/"+id, "{"+input+", "+steps+"}")
		if !strings.HasPrefix(input, "http_server") {
			p.awaitStopped("/inputs", id)
		}
		p.want(200, "DELETE /inputs/"+id, "")
	}
	const warmUp, rounds = 12, 120
	for n := range warmUp {
		round(n)
	}
	before, after := measure(), footprint{}
	for n := range rounds {
		round(warmUp + n)
	}
	defer func() { t.Logf("before: %+v, after: %+v", before, after) }()
	eventually(t, "the footprint to be as before", func() bool {
		after = measure()
		// The metrics of each id stay.
		return after.Goroutines <= before.Goroutines+5 && after.Descriptors <= before.Descriptors+2 && after.Bytes <= before.Bytes+rounds*(16<<10)
	})
}
