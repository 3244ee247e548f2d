package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// responder answers a POST of {"n": N} with twice N, and fails on anything else.
func responder(name, fields string, keys ...string) string {
	return bentoGear(name, `input: {http_server: {`+fields+`}}, pipeline: {processors: [{mapping: 'root.twice = this.n.number() * 2'}]}, `+
		`output: {sync_response: {}}`, keys...)
}

func post(t *testing.T, url, body string) (code int, reply string) {
	t.Helper()
	client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Post(url, "application/json", strings.NewReader(body))
	must(t, err)
	defer response.Body.Close()
	return response.StatusCode, readAll(t, response.Body)
}

func wantReply(t *testing.T, url, body string, wantCode int, want string) {
	t.Helper()
	if code, reply := post(t, url, body); code != wantCode || reply != want {
		t.Errorf("POST %s gave %d %q, want %d %q", url, code, reply, wantCode, want)
	}
}

func TestResponder(t *testing.T) {
	for _, name := range []string{"own address", "supervisor's address"} {
		t.Run(name, func(t *testing.T) {
			r, address := newRig(t), freeAddress(t)
			fields, flags := "path: /double", []string{"--http", address}
			if name == "own address" {
				fields, flags = fields+", address: "+address, nil
			}
			run := r.scenario("gears:\n"+responder("api", fields), flags...).start()
			url := "http://" + address + "/double"
			r.awaitReady("api")
			wantReply(t, url, `{"n":21}`, http.StatusOK, `{"twice":42}`)

			code, reply := post(t, url, `{"n":"x`+card+`"}`)
			if code != http.StatusInternalServerError || strings.Contains(reply, "twice") {
				t.Errorf("a failed message gave %d %q, want 500 and no payload", code, reply)
			}
			// The caller was told, so nothing is stored.
			wantLetters(t, r.letters(), "")

			r.kill("api")
			r.awaitReady("api")
			wantReply(t, url, `{"n":1}`, http.StatusOK, `{"twice":2}`)
			run.signal(os.Interrupt).wait(0)
			wantNoCard(t, map[string]string{"the reply": reply, "the log": run.stderr.String()})
		})
	}
}

func TestGearsShareTheSupervisorsAddress(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	echo := bentoGear("echo", `input: {http_server: {path: /shared}}, output: {sync_response: {}}`)
	who := bentoGear("who", `input: {http_server: {path: "/who/{name}"}}, output: {sync_response: {}},
    pipeline: {processors: [{mapping: 'root = [@name, @q, @http_server_remote_ip].join(" ")'}]}`)
	r.scenario("gears:\n"+responder("api", "path: /shared")+echo+who, "--http", address).start()
	r.awaitReady("api")

	base := "http://" + address
	wantReply(t, base+"/ping", "", http.StatusOK, "pong")
	wantReply(t, base+"/gears/api/shared", `{"n":2}`, http.StatusOK, `{"twice":4}`)
	wantReply(t, base+"/gears/echo/shared", `{"n":2}`, http.StatusOK, `{"n":2}`)
	wantReply(t, base+"/who/me?q=1", "x", http.StatusOK, "me 1 127.0.0.1")
	wantReply(t, base+"/gears/who/who/me?q=1", "x", http.StatusOK, "me 1 127.0.0.1")
	if code, _ := post(t, base+"/shared", `{"n":2}`); code != http.StatusNotFound {
		t.Errorf("a path of two gears gave %d, want 404", code)
	}

	// The socket outlives the worker, so a request during a restart waits.
	r.kill("api")
	wantReply(t, base+"/gears/api/shared", `{"n":3}`, http.StatusOK, `{"twice":6}`)
}

func TestHTTPSourceIsAnsweredAfterItsSink(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	r.scenario(wired(bentoGear("api", "input: {http_server: {address: "+address+"}}")+fileSink("sink"), "api.out > sink.in")).start()
	r.awaitReady("api")
	for n := 1; n <= 20; n++ {
		wantReply(t, "http://"+address+"/post", strconv.Itoa(n), http.StatusOK, "")
		wantText(t, "the sink's file", r.read("sink.txt"), numbers(1, n))
	}
}

func TestGearThatNeedsTheSupervisorsAddressIsRefusedWithoutOne(t *testing.T) {
	newRig(t).scenario("gears:\n"+responder("api", "")).run(1).wantStderr(`"api"`, "--http")
}

func TestTakenAddressIsAnError(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = taken.Close() })
	address := taken.Addr().String()
	t.Run("supervisor's", func(t *testing.T) {
		newRig(t).scenario(threeGears, "--http", address).run(1).wantStderr(address, "hint: ")
	})
	t.Run("gear's", func(t *testing.T) {
		newRig(t).scenario("gears:\n"+responder("api", "address: "+address)).run(1).wantStderr(address, "api")
	})
}

// caller is a scenario that sends each line of stdin to url, 64 at a time, and prints the replies.
func caller(url, timeout string, others ...string) string {
	call := bentoGear("call", fmt.Sprintf(`pipeline: {threads: 64, processors: [{http: {url: %q, verb: POST, timeout: %s, retries: 0}}]}`, url, timeout))
	return wired(stdinSource+call+stdoutSink+strings.Join(others, ""), "source.out > call.in", "call.out > print.in")
}

// barrier is a server that echoes numbers, but only once 64 calls are open together.
// Each takes 50 ms more, and the earlier ones longer still.
func barrier(t *testing.T) *httptest.Server {
	var arrived atomic.Int64
	together := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if arrived.Add(1) == 64 {
			close(together)
		}
		select {
		case <-together:
		case <-t.Context().Done():
		}
		n, _ := strconv.Atoi(string(body))
		time.Sleep(50*time.Millisecond + time.Duration(63-n%64)*time.Millisecond)
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server
}

func TestThreadsOverlapCallsAndKeepTheirOrder(t *testing.T) {
	r := newRig(t)
	r.scenario(caller(barrier(t).URL, "1h")).feed(numbers(0, 639)).run(0).wantStdout(numbers(0, 639))
}

func TestGearCallsAnotherGear(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	// The responder calls the barrier in its turn, so the calls must overlap in both gears.
	api := bentoGear("api", `input: {http_server: {address: `+address+`, timeout: 1h}}, output: {sync_response: {}},
    pipeline: {threads: 64, processors: [{http: {url: "`+barrier(t).URL+`", verb: POST, timeout: 1h}}, {mapping: 'root = this + 1'}]}`)
	run := r.scenario(caller("http://"+address+"/post", patience.String(), api))
	stdin := run.openStdin()
	run.start()
	r.awaitReady("api")
	send(t, stdin, numbers(0, 639))
	run.awaitStdout("\n640\n")
	run.signal(os.Interrupt).wait(0).wantStdout(numbers(1, 640))
	wantLetters(t, r.letters(), "")
}

func TestCallPastItsDeadlineFails(t *testing.T) {
	r, address := newRig(t), freeAddress(t)
	api := bentoGear("api", `input: {http_server: {address: `+address+`, timeout: 1h}}, output: {sync_response: {}},
    pipeline: {processors: [{sleep: {duration: 1h}}]}`)
	run := r.scenario(caller("http://"+address+"/post", "100ms", api))
	stdin := run.openStdin()
	run.start()
	r.awaitReady("api")
	send(t, stdin, "late\n")
	eventually(t, "the dead letter", func() bool { return len(r.letters()) > 0 })
	letters := r.letters()
	wantLetters(t, letters, "call", "late")
	wantContains(t, "the reason", letters[0].Reason, "Timeout")
	run.wantStdout("")
}
