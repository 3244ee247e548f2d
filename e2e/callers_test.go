package e2e

import (
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
)

// serveCallers runs a config in which SERVER stands for an http_server input, and returns that one's URL.
func (r *rig) serveCallers(config string) (run *process, url string) {
	address := freeAddress(r.t)
	run = r.scenario(strings.ReplaceAll(config, "SERVER", `http_server: {address: "`+address+`", timeout: 1m}`)).start()
	eventually(r.t, "the server to listen", func() bool {
		reply, err := http.Head("http://" + address + "/none")
		return err == nil && reply.Body.Close() == nil
	})
	return run, "http://" + address + "/post"
}

func TestCallersOfOneBatchGetTheirOwnResponses(t *testing.T) {
	const input = "input: {batched: {child: {SERVER}, policy: {count: 2}}}\n"
	type outcome struct {
		config string
		code   int
	}
	inRigs(t, map[string]outcome{
		"output":    {input + "output: {sync_response: {}}", 200},
		"processor": {input + "pipeline: {processors: [{sync_response: {}}]}\noutput: {drop: {}}", 200},
		"merged":    {input + "pipeline: {processors: [{archive: {format: lines}}]}\noutput: {sync_response: {}}", 500},
	}, func(r *rig, want outcome) {
		run, url := r.serveCallers(want.config)
		var callers sync.WaitGroup
		for own, other := range map[string]string{"first": "second", "second": "first"} {
			callers.Go(func() {
				code, reply := post(r.t, url, own)
				if code != want.code || strings.Contains(reply, other) || (code == 200 && reply != own) {
					r.t.Errorf("the %s caller got %d %q", own, code, reply)
				}
			})
		}
		callers.Wait()
		run.signal(os.Kill).wait(-1)
	})
}

func TestRefusedRequestIsNoDuplicateWhenItIsSentAgain(t *testing.T) {
	r := newRig(t)
	r.write("sub", "")
	run, url := r.serveCallers(`input: {SERVER}
pipeline: {processors: [{dedupe: {cache: seen, key: "${! content() }"}}, {sync_response: {}}]}
cache_resources: [{label: seen, memory: {}}]
output: {file: {path: sub/out.txt}}`)
	if code, _ := post(t, url, "order"); code != 500 {
		t.Errorf("a refused write gave %d", code)
	}
	must(t, os.Remove(r.path("sub")))
	wantReply(t, url, "order", 200, "order")
	wantText(t, "the file", r.read("sub/out.txt"), "order\n")
	run.signal(os.Kill).wait(-1)
}

func TestCallerIsNotLeftInABatchWithNoPeriod(t *testing.T) {
	r := newRig(t)
	run, url := r.serveCallers(`gears:
- name: g
  type: bento
  supervise: {timeout: 2s}
  config:
    bento:
      input: {SERVER}
      pipeline: {processors: [{sync_response: {}}]}
      output: {broker: {batching: {count: 10}, outputs: [{file: {path: out.txt}}]}}`)
	wantReply(t, url, "alone", 200, "alone")
	wantText(t, "the file", r.read("out.txt"), "alone\n")
	run.signal(os.Interrupt).wait(0)
}

func TestResponseBehindAMemoryBufferIsRefused(t *testing.T) {
	r := newRig(t)
	r.write("c.yaml", "input: {http_server: {}}\nbuffer: {memory: {}}\noutput: {sync_response: {}}")
	r.command("check", "c.yaml").run(1).wantStderr("memory buffer answers the caller", "remove the buffer")
}

func TestRequestThatAnyGearRefusesIsNoDuplicateWhenItIsSentAgain(t *testing.T) {
	const (
		dedupe = `{dedupe: {cache: seen, key: "${! content() }"}}`
		cache  = ", cache_resources: [{label: seen, memory: {}}]"
		picky  = `{mapping: 'root = if file(path: "mood", no_cache: true).string() == "no" { throw("no") }'}`
		write  = ", output: {file: {path: out.txt}}"
		batch  = ", output: {broker: {batching: {count: 9, period: 1ms}, outputs: [flux_out_once: {}]}}"
		reject = "supervise: {on_error: reject}"
	)
	three := func(rest string) string {
		return wired(bentoGear("server", "input: {SERVER}")+bentoGear("once", "pipeline: {processors: ["+dedupe+"]}"+cache+rest, reject)+
			bentoGear("picky", "pipeline: {processors: ["+picky+"]}"+write, reject), "server.out > once.in", "once.out > picky.in")
	}
	inRigs(t, map[string]string{
		"its own":      "gears:\n" + bentoGear("main", "input: {SERVER}, pipeline: {processors: ["+dedupe+", "+picky+"]}"+cache+write, reject),
		"a later":      three(""),
		"past a batch": three(batch),
	}, func(r *rig, scenario string) {
		r.write("mood", "no")
		run, url := r.serveCallers(scenario)
		for range 20 {
			if code, _ := post(r.t, url, "order"); code == 200 {
				r.t.Fatal("the request was taken for a duplicate of one that was refused")
			}
		}
		r.write("mood", "yes")
		wantReply(r.t, url, "order", 200, "")
		wantReply(r.t, url, "order", 200, "")
		wantText(r.t, "the file", r.read("out.txt"), "order\n")
		run.signal(os.Kill).wait(-1)
	})
}

func TestRequestThatKillsItsWorkerLeavesNoKeyInALastingCache(t *testing.T) {
	const config = `input: {SERVER}, cache_resources: [{label: seen, file: {directory: .}}], output: {file: {path: out.txt}}, pipeline: {processors: [` +
		`{dedupe: {cache: seen, key: "${! content() }"}}, {switch: [{check: 'file(path: "mood", no_cache: true).string() == "no"', processors: [crash: poison]}]}`
	inRigs(t, map[string]string{"delivered": config + "]}", "served": config + ", {sync_response: {}}]}"}, func(r *rig, config string) {
		r.write("mood", "no")
		run, url := r.serveCallers("gears:\n" + bentoGear("main", config, "supervise: {on_error: reject, attempts: 1}"))
		send := func() bool {
			reply, err := http.Post(url, "", strings.NewReader("order"))
			return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
		}
		if send() {
			r.t.Fatal("it went through")
		}
		r.write("mood", "yes")
		eventually(r.t, "the second try to be taken", send)
		eventually(r.t, "it to be written", func() bool { return r.read("out.txt") == "order\n" })
		run.signal(os.Kill).wait(-1)
	})
}

func TestOverlappingDuplicateIsRefusedWithTheFirstRequest(t *testing.T) {
	const first = `input: {SERVER}, cache_resources: [{label: seen, memory: {}}], pipeline: {threads: 2, processors: [{dedupe: {cache: seen, key: k}}`
	slow := bentoGear("slow", `pipeline: {processors: [{sleep: {duration: 300ms}}, {mapping: 'root = throw("no")'}]}, output: {drop: {}}`, "supervise: {on_error: reject}")
	inRigs(t, map[string]string{"delivered": first + "]}", "served": first + ", {sync_response: {}}]}"}, func(r *rig, config string) {
		run, url := r.serveCallers(wired(bentoGear("main", config)+slow, "main.out > slow.in"))
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				if code, _ := post(r.t, url, "order"); code == 200 {
					r.t.Error("a duplicate of a refused request got 200")
				}
			})
		}
		callers.Wait()
		run.signal(os.Kill).wait(-1)
	})
}
