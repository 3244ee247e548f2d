package bento_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

const joined = "{archive: {format: concatenate}}"

func TestGearBatches(t *testing.T) {
	const policy = "{count: 3, period: 300ms, processors: [" + joined + "]}"
	each(t, map[string]string{
		"at its output": "output: {broker: {batching: " + policy + ", outputs: [" + toOut + "]}}",
		"at its input":  "input: {batched: {child: {flux_in_g: {}}, policy: " + policy + "}}",
		"in a broker":   "input: {broker: {inputs: [{flux_in_g: {}}], batching: {count: 3, period: 300ms}}}\npipeline: {processors: [" + joined + "]}",
	}, func(t *testing.T, config string) {
		r := newRig(t, config).host()
		r.pass(numbered("%d", 10)...)
		// The period may cut any batch short, and must cut the last.
		got := r.bodies("out")
		if strings.Join(got, "") != "0123456789" || !slices.ContainsFunc(got, func(batch string) bool { return len(batch) == 3 }) {
			t.Errorf("the batches are %q", got)
		}
		must(t, r.gear.Drain(r.ctx))
	})
}

func TestGearSettlesABatchThatItsPolicyEmpties(t *testing.T) {
	const policy = "{count: 2, period: 20ms, processors: [{mapping: root = deleted()}]}"
	each(t, map[string]string{
		"output": "output: {broker: {batching: " + policy + ", outputs: [" + toOut + "]}}",
		"input":  "input: {batched: {child: {flux_in_g: {}}, policy: " + policy + "}}",
	}, func(t *testing.T, config string) {
		r := newRig(t, config).host()
		r.pass("a", "b", "c")
		same(t, "out", r.bodies("out"))
	})
}

func TestGearReplaysWhatABatchHeldAtAKill(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
pipeline: {processors: [{log: {message: 'holding ${! content() }'}}]}
output: {broker: {batching: {count: 3, period: 1h, processors: [`+joined+`]}, outputs: [`+toOut+`]}}`).host()
	first := r.submit("in", messagesOf("a", "b")...)
	r.untilLogged("holding b")
	r.kill()
	r.pass("c")
	must(t, errors.Join(first()...))
	same(t, "out", r.bodies("out"), "abc")
}

func TestGearEmptiesItsBufferBeforeItEnds(t *testing.T) {
	each(t, map[string]string{
		"window":         "{system_window: {size: 300ms}}",
		"memory":         "{memory: {}}",
		"memory batches": "{memory: {batch_policy: {enabled: true, count: 1000, period: 200ms}}}",
	}, func(t *testing.T, buffer string) {
		lines := numbered("%d", 250)
		r := newRig(t, "input: {stdin: {}}\noutput: {stdout: {}}\npipeline: {processors: [{archive: {format: lines}}]}\nbuffer: "+buffer)
		same(t, "stdout", r.run(strings.Join(lines, "\n")), lines...)
	})
}

// shop is an HTTP server that refuses until it is opened.
type shop struct {
	*httptest.Server
	open     atomic.Bool
	refusals atomic.Int64
	taken    sharedBuffer
}

func newShop(t *testing.T) *shop {
	s := &shop{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if body, _ := io.ReadAll(request.Body); s.open.Load() {
			fmt.Fprintf(&s.taken, "%s\n", body)
		} else {
			s.refusals.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

const dedupe = `
cache_resources: [{label: seen, memory: {}}]
pipeline: {processors: [{dedupe: {cache: seen, key: '${! content() }'}}, {mapping: root = content().uppercase()}]}
`

func TestGearRetriesARefusedWrite(t *testing.T) {
	const (
		stdin = "input: {stdin: {}}\n"
		file  = "{file: {paths: ['@DIR@/stdin']}}"
	)
	each(t, map[string]struct{ config, input string }{
		"plain":                  {stdin, "A\nB\nC"},
		"own input":              {"input: {sequence: {inputs: [" + file + "]}}\n", "A\nB\nC"},
		"dedupe":                 {stdin + dedupe, "a\nb\na\nc"},
		"dedupe, memory buffer":  {stdin + "buffer: {memory: {}}" + dedupe, "a\nb\na\nc"},
		"dedupe, file":           {"input: " + file + dedupe, "a\nb\na\nc"},
		"dedupe, own input":      {"input: {sequence: {inputs: [" + file + "]}}" + dedupe, "a\nb\na\nc"},
		"dedupe, own batches":    {"input: {batched: {child: " + file + ", policy: {count: 4, period: 50ms}}}" + dedupe, "a\nb\na\nc"},
		"dedupe, port in broker": {"input: {broker: {inputs: [{stdin: {}}]}}" + dedupe, "a\nb\na\nc"},
		"batched with a port":    {`input: {broker: {batching: {count: 3, period: 200ms}, inputs: [{stdin: {}}, {generate: {count: 1, mapping: 'root = "C"'}}]}}` + "\n", "A\nB"},
	}, func(t *testing.T, c struct{ config, input string }) {
		s := newShop(t)
		r := newRig(t, c.config+"output: {http_client: {url: '"+s.URL+"', retries: 0}}").start(c.input)
		r.until("a retry", func() bool { return s.refusals.Load() > 4 })
		s.open.Store(true)
		must(t, <-r.ended)
		same(t, "written", slices.Compact(sorted(linesOf(s.taken.String()))), "A", "B", "C")
	})
}

func TestGearRetriesARefusedFile(t *testing.T) {
	each(t, map[string]string{"plain": "", "dedupe": dedupe}, func(t *testing.T, config string) {
		r := newRig(t, config+"output: {file: {path: '@DIR@/blocked/out'}}").write("blocked", "").host()
		outcome := r.submit("in", messagesOf("A")...)
		r.untilLogged("not a directory")
		must(t, os.Remove(r.path("blocked")))
		must(t, errors.Join(outcome()...))
		same(t, "written", linesOf(r.read("blocked/out")), "A")
	})
}

func TestGearDoesNotTakeAReplayForADuplicate(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
cache_resources: [{label: seen, file: {directory: '@DIR@'}}]
pipeline:
  processors:
    - dedupe: {cache: seen, key: '${! content() }'}
    - log: {message: 'past dedupe ${! content() }'}
    - sleep: {duration: '${! if content() == "slow" && file(path: "@DIR@/hurry", no_cache: true).catch(null) == null { "1h" } else { "0s" } }'}
`).host()
	r.pass("a")
	outcome := r.submit("in", messagesOf("slow")...)
	r.untilLogged("past dedupe slow")
	must(t, syscall.Kill(r.status().PIDs[0], syscall.SIGSTOP))
	r.write("hurry", "").kill()
	want, err := []string{"a", "slow", "b"}, outcome()[0]
	if os.Getenv(secondRunEnv) == "" {
		must(t, err)
	} else if want = []string{"a", "b"}; err == nil || !strings.Contains(err.Error(), "dedupe") {
		t.Errorf("a binary's dedupe cannot know a replay, and the message ended with %v", err)
	}
	r.pass("a", "slow", "b")
	same(t, "out", r.bodies("out"), want...)
}

func TestGearOverlapsThreadsAndKeepsOrder(t *testing.T) {
	const threads = 8
	each(t, map[string]string{"port": "", "file": "output: " + toFile, "broker": "output: {broker: {outputs: [" + toFile + ", {drop: {}}]}}"}, func(t *testing.T, output string) {
		// The first call is answered only after all the other threads have made theirs.
		var others atomic.Int64
		overtaken := make(chan struct{})
		overtake := sync.OnceFunc(func() { close(overtaken) })
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			body, _ := io.ReadAll(request.Body)
			if string(body) == "0" {
				<-overtaken
			} else if others.Add(1) == threads-1 {
				defer overtake()
			}
			_, _ = w.Write(body)
		}))
		defer server.Close()
		defer overtake()
		r := newRig(t, fmt.Sprintf("pipeline: {threads: %d, processors: [{http: {url: '%s', timeout: 1m}}]}\n%s", threads, server.URL, output)).host()
		r.pass(numbered("%d", 200)...)
		same(t, "out", append(r.bodies("out"), linesOf(r.read("out"))...), numbered("%d", 200)...)
	})
}
