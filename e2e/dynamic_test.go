package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/supervisor"
)

const dynamicIn = "input: {dynamic: {}}\noutput: {stdout: {}}\n"

// call makes one request. Each of headers is "Name: value".
func (p probe) call(method, path, body string, headers ...string) (code int, reply string) {
	p.t.Helper()
	request, err := http.NewRequest(method, "http://"+p.address+path, strings.NewReader(body))
	must(p.t, err)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	must(p.t, err)
	defer response.Body.Close()
	return response.StatusCode, readAll(p.t, response.Body)
}

// want ends the test unless a request, such as "GET /inputs", gets the given code.
func (p probe) want(code int, request, body string, headers ...string) string {
	p.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	got, reply := p.call(method, path, body, headers...)
	if got != code {
		p.t.Fatalf("%s %.200s gave %d %q, want %d", request, body, got, reply, code)
	}
	return reply
}

type listedMember struct {
	Uptime, Error string
	Config        json.RawMessage
}

func (p probe) members(path string) (list map[string]listedMember) {
	p.t.Helper()
	must(p.t, json.Unmarshal([]byte(p.want(200, "GET "+path, "")), &list))
	return list
}

func (p probe) wantMembers(path string, ids ...string) {
	p.t.Helper()
	if got := slices.Sorted(maps.Keys(p.members(path))); !slices.Equal(got, ids) {
		p.t.Errorf("%s lists %q, want %q", path, got, ids)
	}
}

func (p probe) awaitStopped(path, id string) {
	p.t.Helper()
	eventually(p.t, id+" to be stopped", func() bool { return p.members(path)[id].Uptime == "stopped" })
}

// say posts an input of one message, and waits until that is settled.
func (p probe) say(text string) {
	p.t.Helper()
	p.want(200, "POST /inputs/say", fmt.Sprintf(`{generate: {count: 1, mapping: 'root = %q'}}`, text))
	p.awaitStopped("/inputs", "say")
}

func (r *rig) serveDynamic(scenario string, flags ...string) (*process, probe) {
	r.t.Helper()
	run, p := r.serve(scenario, flags...)
	run.start()
	p.await("/ping", 200)
	return run, p
}

func TestDynamicCurlAsPrinted(t *testing.T) {
	needs(t, "curl")
	r := newRig(t)
	r.write("line_delim_sample_data.txt", "\uFEFFone\r\ntwo")
	run, p := r.serveDynamic(dynamicIn)
	// Only the port and the folder are the test's own.
	printed := strings.NewReplacer(":4195", p.address[strings.Index(p.address, ":"):], "/tmp", r.dir).Replace(
		`curl http://localhost:4195/inputs/read_sample -d @- << EOF
{
    "file": {
        "path": "/tmp/line_delim_sample_data.txt"
    }
}
EOF`)
	r.env = append(r.env, "no_proxy=*")
	for range 2 {
		r.shell(printed).run(0).wantStdout("")
		p.awaitStopped("/inputs", "read_sample")
	}
	config := `{"file":{"paths":["` + r.path("line_delim_sample_data.txt") + `"]}}`
	wantText(t, "the list", p.want(200, "GET /inputs", ""), `{"read_sample":{"uptime":"stopped","config":`+config+"}}\n")
	wantText(t, "the config", p.want(200, "GET /inputs/read_sample", ""), config+"\n")
	p.await("/ready", 200)
	run.signal(os.Interrupt).wait(0).wantStdout("one\ntwo\none\ntwo\n")
}

func dynamicExample(r *rig) {
	p := probe{t: r.t, address: freeAddress(r.t)}
	run := r.command("run", "examples/dynamic/scenario.yaml", "--http", p.address).start()
	p.await("/ready", 200)
	r.shell("curl --noproxy '*' http://" + p.address + "/inputs/sample -d @examples/dynamic/input.json").run(0)
	p.awaitStopped("/inputs", "sample")
	run.signal(os.Interrupt).wait(0).wantStdout(r.read("examples/dynamic/expected.txt"))
}

func TestDynamicPaths(t *testing.T) {
	r := newRig(t)
	run, p := r.serveDynamic(wired(bentoGear("a", "input: {dynamic: {}}")+bentoGear("b", "input: {dynamic: {}}")+
		bentoGear("c", "input: {dynamic: {prefix: my/api}}, output: {dynamic: {prefix: /my/api/}}"), "a.out > c.in", "b.out > c.in"))
	p.want(404, "GET /inputs", "")
	p.want(404, "GET /outputs", "")
	p.want(200, "POST /my/api/outputs/one", `{"file": {"path": "one.txt"}}`)
	p.want(200, "POST /gears/c/my/api/outputs/two.b", "stdout: {}")
	for _, base := range []string{"/gears/a/inputs", "/gears/b/inputs", "/my/api/inputs"} {
		p.want(200, "POST "+base+"/x", `{generate: {count: 1, mapping: 'root = "`+base+`"'}}`)
		p.awaitStopped(base, "x")
		p.want(200, "DELETE "+base+"/x", "")
		for _, request := range []string{"GET %s/x", "DELETE %s/x", "GET %s/x/uptime"} {
			wantContains(t, "the reply", p.want(404, fmt.Sprintf(request, base), ""), `no input "x"`)
		}
	}
	p.wantMembers("/my/api/outputs", "one", "two.b")
	_, err := time.ParseDuration(p.want(200, "GET /my/api/outputs/one/uptime", ""))
	must(t, err)
	wantText(t, "the config", p.want(200, "GET /my/api/outputs/two.b", ""), `{"stdout":{}}`+"\n")
	for range 50 { // A refusal races with the sending of a body that it does not need.
		p.want(405, "PUT /my/api/outputs/one", "drop: {}"+strings.Repeat(" ", 100_000))
	}
	p.want(405, "DELETE /my/api/outputs", "")
	r.command("stop", "a").run(0)
	p.want(503, "GET /gears/a/inputs", "")
	r.command("start", "a").run(0)
	p.await("/gears/a/inputs", 200)

	const all = "/gears/a/inputs\n/gears/b/inputs\n/my/api/inputs\n"
	run.signal(os.Interrupt).wait(0).wantStdout(all)
	wantText(t, "the file", r.read("one.txt"), all)
	if log := run.stderr.String(); strings.Contains(log, `"level":"error"`) || strings.Contains(log, `"level":"warn"`) {
		t.Error("it complained")
	}
}

func TestDynamicBodies(t *testing.T) {
	r := newRig(t)
	r.write("rows.csv", "\uFEFFname\nada\n")
	r.write("long.txt", strings.Repeat("x", 100_000)+"\nafter\n")
	run, p := r.serveDynamic(dynamicIn + "processor_resources: [{label: loud, mapping: 'root = content().uppercase()'}]")
	want := ""
	for _, c := range [][2]string{
		{"\uFEFF# a note\r\n---\r\ngenerate:\r\n  count: 1\r\n  mapping: |\r\n    root = \"crlf\"\r\n---\r\n", "crlf"},
		{"\t{\n\t\"generate\": {\"count\": 1, \"mapping\": \"root = \\\"\\ud83d\\ude00 \\/\\\"\"}\n}", "😀 /"},
		{`{"type": "generate", "generate": {"count": 1, "mapping": "root = \"${HOME}\""}}`, "${HOME}"},
		{`{label: l, generate: {count: 1, mapping: 'let a = "b"; root = $a'}, processors: [{resource: loud}]}`, "B"},
		{`{csv: {paths: [rows.csv]}}`, `{"name":"ada"}`},
		{`{broker: {inputs: [{file: {path: long.txt}}]}}`, strings.Repeat("x", 100_000) + "\nafter"},
		{`{batched: {child: {generate: {count: 2, batch_size: 2, mapping: 'root = 1'}}, policy: {count: 9, period: 10ms, processors: [{archive: {format: json_array}}]}}}`, "[1,1]"},
	} {
		wantText(t, "the reply", p.want(200, "POST /inputs/x", c[0]), "")
		p.awaitStopped("/inputs", "x")
		want += c[1] + "\n"
	}
	wantContains(t, "the reply", p.want(200, "POST /inputs/x", "file: {path: missing.txt}"), `warning: line 1: there is no file "missing.txt"`)
	p.awaitStopped("/inputs", "x")
	run.signal(os.Interrupt).wait(3).wantStdout(want)
}

func TestDynamicBadConfigChangesNothing(t *testing.T) {
	r, own := newRig(t), freeAddress(t)
	_, p := r.serveDynamic("gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {dynamic: {}}"))
	p.want(200, "POST /inputs/x", "http_server: {address: "+own+"}")
	p.want(200, "POST /outputs/x", "file: {path: out.txt}")
	before := p.want(200, "GET /inputs/x", "") + p.want(200, "GET /outputs/x", "")
	for _, c := range [][3]string{
		{"inputs", "", "not the config"},
		{"inputs", "[1]", "not the config"},
		{"inputs", `{"file": `, "not JSON or YAML"},
		{"inputs", "file:  paths:    - a: b", "--data-binary"},
		{"inputs", "file: {path: a}\n---\nfile: {path: b}", "second document"},
		{"inputs", "file: {path: a, path: b}", "twice"},
		{"inputs", "file: &a {paths: *a}", "alias"},
		{"inputs", "a: " + strings.Repeat("[", 500) + strings.Repeat("]", 500), "nests"},
		{"inputs", "fille: {}", `did you mean "file"`},
		{"inputs", "file:\n  pahts: [a]", "line 2: "},
		{"inputs", "file: {}", "no paths"},
		{"inputs", "generate: {mapping: 'root = ('}", "Bloblang"},
		{"inputs", "generate: {mapping: 'root = 1', interval: often}", "interval"},
		{"inputs", "http_client: {url: 'http://" + own + "', timeout: soon}", "soon"},
		{"inputs", "subprocess: {name: no-such-program}", "no-such-program"},
		{"inputs", "resource: nowhere", "nowhere"},
		{"inputs", "broker: {inputs: [{stdin: {}}]}", "stdin"},
		{"inputs", "flux_in_g: {}", "port"},
		{"inputs", "dynamic: {}", "inside another"},
		{"inputs", "http_server: {address: " + p.address + "}", "in use"},
		{"outputs", "flux_out_g: {name: side}", "no output port"},
		{"outputs", "cache: {target: nowhere}", "nowhere"},
	} {
		wantContains(t, "the reply to "+c[1], p.want(400, "POST /"+c[0]+"/x", c[1]), c[2])
	}
	p.want(400, "POST /outputs/a%1Bb", "drop: {}")
	p.want(413, "POST /outputs/x", "drop: {}\n#"+strings.Repeat("x", 1<<20))
	wantReply(t, "http://"+own+"/post", "still", 200, "")
	wantText(t, "the file", r.read("out.txt"), "still\n")
	if restarts := r.gear("g").Restarts; restarts != 0 {
		t.Errorf("the worker restarted %d times", restarts)
	}
	r.kill("g")
	wantText(t, "the configs", p.want(200, "GET /inputs/x", "")+p.want(200, "GET /outputs/x", ""), before)
}

func TestDynamicOutputsGetNoFailedMessage(t *testing.T) {
	r := newRig(t)
	run, p := r.serveDynamic(wired(bentoGear("g", `input: {dynamic: {}}, pipeline: {processors: [{mapping: 'root = this.n.number()'}]},
    output: {dynamic: {}}, output_resources: [{label: shared, file: {path: resource.txt}}]`)+fileSink("sink"), "g.out > sink.in"))
	p.want(200, "POST /outputs/port", "flux_out_g: {}")
	p.want(200, "POST /outputs/resource", "resource: shared")
	p.want(200, "POST /outputs/batch", "broker: {outputs: [{stdout: {}}], batching: {count: 9, period: 10ms, processors: [{archive: {format: lines}}]}}")
	p.want(200, "POST /outputs/own", `{file: {path: own.txt}, processors: [{mapping: 'root = if this == 2 { throw("no") }'}]}`)
	p.want(200, "POST /outputs/asks", "switch: {cases: [{check: errored(), output: {file: {path: failed.txt}}}, {output: {drop: {}}}]}")
	bad := `{"n":"x` + card + `"}`
	for _, message := range []string{`{"n":1}`, bad, `{"n":2}`} {
		p.say(message)
	}
	run.signal(os.Interrupt).wait(0)
	wantText(t, "own.txt", r.read("own.txt"), "1\n")
	wantText(t, "failed.txt", r.read("failed.txt"), bad+"\n")
	for _, text := range []string{r.read("sink.txt"), r.read("resource.txt"), run.stdout.String()} {
		wantText(t, "an output", text, "1\n2\n")
	}
	wantLetters(t, r.letters(), "g", bad, `{"n":2}`)
	wantNoCard(t, map[string]string{"the log": run.stderr.String()})
}

// The period is never reached, so each batch has to fill.
func TestDynamicBatchPolicyFills(t *testing.T) {
	for name, gears := range map[string]string{
		"own input": "gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {dynamic: {}}"),
		"port":      wired(bentoGear("in", "input: {dynamic: {}}")+bentoGear("g", "output: {dynamic: {}}"), "in.out > g.in"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("in.txt", numbers(1, 4000))
			run, p := r.serveDynamic(gears)
			p.want(200, "POST /outputs/x", "broker: {outputs: [{stdout: {}}], batching: {count: 2000, period: 1h}}")
			for range 2 {
				p.want(200, "POST /inputs/x", "file: {path: in.txt}")
				p.awaitStopped("/inputs", "x")
				r.kill("g")
			}
			run.signal(os.Interrupt).wait(0).wantStdout(numbers(1, 4000) + numbers(1, 4000))
		})
	}
}

func TestDynamicOutputIsAwaitedAndMended(t *testing.T) {
	r := newRig(t)
	r.write("in.txt", numbers(1, 500))
	run, p := r.serveDynamic(wired(bentoGear("in", "input: {file: {paths: [in.txt]}}")+
		bentoGear("g", "output: {dynamic: {}}", "supervise: {timeout: 2s}"), "in.out > g.in"))
	waitsFor := func(what string) {
		r.await("g", "to wait for "+what, func(g supervisor.GearStatus) bool { return strings.Contains(g.Detail, what) })
	}
	waitsFor("posted")
	p.want(200, "POST /outputs/down", "socket: {network: tcp, address: "+freeAddress(t)+"}")
	p.await("/ready?gear=g", 503, "outputs.down")
	p.want(200, "DELETE /outputs/down", "")
	p.await("/ready?gear=g", 200)
	p.want(200, "POST /outputs/x", "file: {path: in.txt/impossible}")
	waitsFor("not a directory")
	p.want(200, "POST /outputs/x", "file: {path: out.txt}")
	run.wait(0)
	wantText(t, "the file", r.read("out.txt"), numbers(1, 500))
}

func TestDynamicOutputIsReplacedUnderTraffic(t *testing.T) {
	r := newRig(t)
	run, p := r.serve("input: {stdin: {}}\noutput: {dynamic: {}}")
	stdin := run.openStdin()
	run.start()
	p.await("/ping", 200)
	for round := range 20 {
		send(t, stdin, numbers(500*round+1, 500*round+500))
		if round%3 == 2 {
			p.want(200, "DELETE /outputs/x", "")
		}
		p.want(200, "POST /outputs/x", "file: {path: out.txt}")
	}
	must(t, stdin.Close())
	run.wait(0)
	wantText(t, "the file", r.read("out.txt"), numbers(1, 10_000))
}

func TestDynamicServers(t *testing.T) {
	r, own := newRig(t), freeAddress(t)
	_, p := r.serveDynamic("gears:\n" + bentoGear("g", `input: {dynamic: {}}, output: {dynamic: {outputs: {reply: {sync_response: {}}}}},
    pipeline: {processors: [{mapping: 'root = this.number() * 2'}]}`))
	for range 2 { // The second takes over the paths and the address of the first.
		p.want(200, "POST /inputs/shared", "http_server: {path: /double}")
		p.want(200, "POST /inputs/own", "http_server: {address: "+own+"}")
	}
	p.want(400, "POST /inputs/other", "http_server: {path: /double}")
	for range 2 {
		for _, url := range []string{p.address + "/double", p.address + "/gears/g/double", own + "/post"} {
			wantReply(t, "http://"+url, "21", 200, "42")
			wantReply(t, "http://"+url, card+"x", 500, "")
		}
		probe{t, own}.want(404, "GET /inputs", "", "Gearbox-Admitted: 1")
		r.kill("g")
		r.awaitReady("g")
	}
	p.want(200, "DELETE /inputs/shared", "")
	p.want(404, "POST /double", "1")

	p.want(200, "POST /outputs/pull", "http_server: {path: /pull, timeout: 1h}")
	p.want(200, "POST /inputs/x", "generate: {count: 1, mapping: 'root = 4'}")
	wantText(t, "what was pulled", p.want(200, "GET /pull", ""), "8")
}

func TestDynamicBesideStdinAndPorts(t *testing.T) {
	r := newRig(t)
	run, p := r.serve(wired(bentoGear("in", `input: {generate: {count: 1, mapping: 'root = "port"'}}`)+
		bentoGear("g", "input: {broker: {inputs: [{flux_in_g: {}}, {dynamic: {inputs: {keys: {stdin: {}}}}}]}}, output: {stdout: {}}"), "in.out > g.in"))
	run.feed("typed\n").start().awaitStdout("typed")
	run.awaitStdout("port")
	p.await("/ping", 200)
	p.want(409, "DELETE /inputs/keys", "")
	p.say("posted")
	wantText(t, "stdout", sorted(run.signal(os.Interrupt).wait(0).stdout.String()), "port\nposted\ntyped\n")
}

func TestDynamicScenariosThatAreRefused(t *testing.T) {
	r := newRig(t)
	for gear, reason := range map[string]string{
		bentoGear("g", "output: {dynamic: {}}", "supervise: {replicas: 2}"):             "replicas",
		bentoGear("g", "input: {broker: {inputs: [{dynamic: {}}, {dynamic: {}}]}}"):     "a prefix of its own",
		bentoGear("g", "output: {dynamic: {outputs: {a: {dynamic: {prefix: /in}}}}}"):   "inside another",
		bentoGear("g", "input: {read_until: {idle_timeout: 1s, input: {dynamic: {}}}}"): "put it in a broker",
	} {
		r.scenario("gears:\n" + gear).run(1).wantStderr(reason)
	}
}
