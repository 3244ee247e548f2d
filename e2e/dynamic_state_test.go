package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// savedScenario is the one that testdata/dynamic-format1 was saved under.
var savedScenario = "gears:\n" + bentoGear("g", `output: {dynamic: {}}, input: {dynamic: {inputs: {
    once: {generate: {count: 1, mapping: 'root = "configured"'}}, gone: {http_server: {path: /gone}}}}}`)

const postedSecret = "a-secret-in-a-posted-config"

func postToSavedScenario(p probe) {
	p.t.Helper()
	p.want(200, "POST /outputs/print", "stdout: {}")
	p.awaitStopped("/inputs", "once")
	p.want(200, "POST /outputs/deleted", "drop: {}")
	p.want(200, "DELETE /outputs/deleted", "")
	p.want(200, "DELETE /inputs/gone", "")
	p.want(200, "POST /inputs/read", "file: {path: in.txt}")
	p.awaitStopped("/inputs", "read")
	p.want(200, "POST /inputs/web", "http_server: {path: /"+postedSecret+"}")
}

func wantSavedScenario(p probe, marker string) {
	p.t.Helper()
	p.wantMembers("/inputs", "once", "read", "web")
	p.wantMembers("/outputs", "print")
	for _, id := range []string{"once", "read"} {
		wantText(p.t, "the uptime of "+id, p.want(200, "GET /inputs/"+id+"/uptime", ""), "stopped")
	}
	p.want(404, "POST /gone", "x")
	p.want(200, "POST /"+postedSecret, marker)
}

func TestDynamicSurvivesKillsAndReloads(t *testing.T) {
	for name, encrypted := range map[string]bool{"plain": false, "encrypted": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("in.txt", "file\n")
			var flags []string
			if encrypted {
				flags = []string{"--state-key-file", r.write("key", "a key for this test\n")}
			}
			run, p := r.serveDynamic(savedScenario, flags...)
			postToSavedScenario(p)
			r.kill("g")
			wantSavedScenario(p, "killed")
			r.reloadTo(strings.Replace(savedScenario, "output:", "pipeline: {processors: [{noop: {}}]}, output:", 1), 0)
			wantSavedScenario(p, "reloaded")
			run.awaitStdout("reloaded")
			run.signal(os.Kill).wait(-1).wantStdout("configured\nfile\nkilled\nreloaded\n")

			run, p = r.serveDynamic(savedScenario, flags...)
			wantSavedScenario(p, "restarted")
			p.want(200, "POST /inputs/read", "file: {path: in.txt}")
			p.awaitStopped("/inputs", "read")
			run.signal(os.Interrupt).wait(0).wantStdout("restarted\nfile\n")

			readable := false
			must(t, filepath.WalkDir(r.state, func(path string, _ fs.DirEntry, err error) error {
				text, _ := os.ReadFile(path) // A folder has none.
				readable = readable || strings.Contains(string(text), postedSecret)
				return err
			}))
			if readable == encrypted {
				t.Errorf("the posted config can be read on disk: %v", readable)
			}
		})
	}
}

// Never save the fixture again: a later format gets one of its own.
func TestDynamicOpensFormat1(t *testing.T) {
	r := newRig(t)
	r.write("in.txt", "file\n")
	must(t, os.Mkdir(r.state, 0o700))
	must(t, os.CopyFS(r.state, os.DirFS("testdata/dynamic-format1")))
	run, p := r.serveDynamic(savedScenario)
	wantSavedScenario(p, "opened")
	run.signal(os.Interrupt).wait(0).wantStdout("opened\n")
}

func TestDynamicFileGoesOn(t *testing.T) {
	r := newRig(t)
	r.write("in.txt", numbers(1, 600))
	scenario := func(pause string) string {
		return "gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {stdout: {}}, pipeline: {processors: [{sleep: {duration: "+pause+"}}]}")
	}
	run, p := r.serveDynamic(scenario("20ms"))
	p.want(200, "POST /inputs/x", "file: {path: in.txt}")
	run.awaitStdout("\n5\n")
	r.reloadTo(scenario("21ms"), 0)
	run.awaitStdout("\n100\n")
	first := run.signal(os.Interrupt).wait(0).stdout.String()

	run, p = r.serveDynamic(scenario("0s"))
	p.awaitStopped("/inputs", "x")
	wantText(t, "both runs", first+run.signal(os.Interrupt).wait(0).stdout.String(), numbers(1, 600))
}

func TestDynamicFileGoesOnAfterACrash(t *testing.T) {
	r := newRig(t)
	r.write("in.txt", numbers(1, 400))
	run, p := r.serveDynamic("gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {stdout: {}}, pipeline: {processors: [{sleep: {duration: 5ms}}]}"))
	p.want(200, "POST /inputs/x", "file: {path: in.txt}")
	run.awaitStdout("\n200\n")
	r.kill("g")
	p.awaitStopped("/inputs", "x")
	lines := slices.Collect(strings.Lines(run.signal(os.Interrupt).wait(0).stdout.String()))
	if slices.Contains(lines[1:], "1\n") {
		t.Error("the file was started over")
	}
	slices.Sort(lines)
	wantText(t, "the lines, each once", strings.Join(slices.Compact(lines), ""), sorted(numbers(1, 400)))
}

func TestDynamicStateHasALimit(t *testing.T) {
	_, p := newRig(t).serveDynamic("input: {dynamic: {}}\noutput: {dynamic: {}}")
	large := "reject: " + strings.Repeat("x", 900<<10)
	for _, id := range []string{"a", "b", "c", "d"} {
		p.want(200, "POST /outputs/"+id, large)
	}
	p.want(507, "POST /outputs/e", large)
	p.wantMembers("/outputs", "a", "b", "c", "d")
	p.want(200, "DELETE /outputs/a", "")
	p.want(200, "POST /outputs/e", large)
}

func TestDynamicFollowsTheScenario(t *testing.T) {
	r := newRig(t)
	other := bentoGear("other", "input: {http_server: {address: "+freeAddress(t)+"}}, output: {drop: {}}")
	scenario := func(fields, resources string) string {
		return "gears:\n" + other + bentoGear("g", "input: {dynamic: {}}, output: {dynamic: {"+fields+"}}, cache_resources: ["+resources+"]")
	}
	const cache = "{label: c, memory: {}}"
	_, p := r.serveDynamic("gears:\n" + other)
	p.want(404, "GET /outputs", "")
	r.awaitReady("other")
	r.reloadTo(scenario("outputs: {a: {drop: {}}}", cache), 0)
	p.want(200, "POST /outputs/a", "stdout: {}")
	p.want(200, "POST /outputs/b", "cache: {target: c}")

	// The later word on a is the scenario's, and b has lost its cache.
	r.reloadTo(scenario("prefix: /new, outputs: {a: {file: {path: a.txt}}}", ""), 0)
	p.want(404, "GET /outputs", "")
	if list := p.members("/new/outputs"); !strings.Contains(string(list["a"].Config), "a.txt") || list["b"].Error == "" {
		t.Errorf("the outputs are %s", list)
	}
	p.await("/ready", 503, "outputs.b")
	p.want(200, "POST /inputs/x", `generate: {count: 1, mapping: 'root = "held"'}`)
	eventually(t, "a to write", func() bool { return r.read("a.txt") != "" })
	p.want(200, "POST /new/outputs/b", "file: {path: b.txt}")
	p.awaitStopped("/inputs", "x")
	wantText(t, "both files", r.read("a.txt")+r.read("b.txt"), "held\nheld\n")
	p.await("/ready", 200)

	r.reloadTo("gears:\n"+other, 0)
	p.want(404, "GET /new/outputs", "")
}

func TestDynamicReloadNeedsAnAddress(t *testing.T) {
	r := newRig(t)
	other := "gears:\n" + bentoGear("other", "input: {http_server: {address: "+freeAddress(t)+"}}, output: {drop: {}}")
	r.scenario(other).start()
	r.awaitReady("other")
	r.reloadTo(other+bentoGear("g", "input: {dynamic: {}}, output: {drop: {}}"), 1).wantStderr(`"g"`, "--http")
	if gears := r.status(0).Gears; len(gears) != 1 {
		t.Errorf("%d gears run", len(gears))
	}
}
