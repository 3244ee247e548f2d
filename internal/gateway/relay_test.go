package gateway

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gearbox-project/gearbox/internal/engine"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a relay before a worker on a Unix socket.
type rig struct {
	front, worker *httptest.Server
	dials         atomic.Int32
	hungUp        chan struct{}
}

func newRig(t *testing.T, worker http.HandlerFunc) *rig {
	r := &rig{hungUp: make(chan struct{}, 100)}
	socket := filepath.Join(t.TempDir(), "s")
	r.worker = &httptest.Server{Listener: must(net.Listen("unix", socket)), Config: &http.Server{Handler: worker}} //nolint:gosec // Its only caller is ours.
	r.worker.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			r.hungUp <- struct{}{}
		}
	}
	r.worker.Start()
	r.front = httptest.NewServer(&relay{gear: "g", guard: guard{token: "secret"}, pool: pool{dial: func(context.Context) (net.Conn, error) {
		r.dials.Add(1)
		return net.Dial("unix", socket)
	}}})
	t.Cleanup(r.worker.Close)
	t.Cleanup(r.front.Close)
	return r
}

func (r *rig) post(body string) (status int, reply string, err error) {
	response := must(r.front.Client().Post(r.front.URL, "text/plain", strings.NewReader(body))) //nolint:bodyclose // It is closed below.
	defer response.Body.Close()
	all, err := io.ReadAll(response.Body)
	return response.StatusCode, string(all), err
}

func echo(w http.ResponseWriter, r *http.Request) { must(w.Write(must(io.ReadAll(r.Body)))) }

func TestRelayPassesOnOnlyEndToEndHeaders(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		for name, value := range map[string]string{"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "1", "X-Kept": "1", "Trailer": "X-Sum"} {
			w.Header().Set(name, value)
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, r.Method, " ", r.Host, r.RequestURI, " ", r.Header, string(must(io.ReadAll(r.Body))))
		w.Header().Set("X-Sum", "7")
	})
	conn := must(net.Dial("tcp", r.front.Listener.Addr().String()))
	defer conn.Close()
	fmt.Fprintf(conn, "PUT /a%%2Fb?c=d HTTP/1.1\r\nHost: h\r\nConnection: keep-alive\r\nProxy-Authorization: p\r\nAuthorization: Bearer secret\r\n"+
		"%s: 1\r\n%s: other\r\nX-Forwarded-For: a\r\nX-Forwarded-For: b\r\nContent-Length: 2\r\n\r\nhi", engine.AdmittedHeader, engine.CallerHeader)
	responses := bufio.NewReader(conn)
	hints, response := must(http.ReadResponse(responses, nil)), must(http.ReadResponse(responses, nil)) //nolint:bodyclose // The connection is closed.
	want := fmt.Sprintf("PUT h/a%%2Fb?c=d map[Content-Length:[2] Gearbox-Caller:[%s] X-Forwarded-For:[a b]]hi", conn.LocalAddr())
	if got := string(must(io.ReadAll(response.Body))); got != want {
		t.Errorf("the worker saw %s", got)
	}
	h := response.Header
	if got := fmt.Sprint(hints.StatusCode, response.StatusCode, h["X-Hop"], h["Keep-Alive"], h["X-Kept"], response.Trailer); got != "103 201 [] [] [1] map[X-Sum:[7]]" {
		t.Errorf("the caller saw %s", got)
	}
}

func TestRelayLeavesAConnectionThatIsIdleOrDead(t *testing.T) {
	r := newRig(t, echo)
	for _, between := range []func(){func() { <-r.hungUp }, r.worker.CloseClientConnections, func() {}} {
		body := strings.Repeat("x", largestRelayed)
		if status, reply, err := r.post(body); status != http.StatusOK || reply != body || err != nil {
			t.Fatalf("got %d, %d bytes, %v", status, len(reply), err)
		}
		between()
	}
	if dials := r.dials.Load(); dials != 3 {
		t.Errorf("%d connections", dials)
	}
}

func TestRelaySendsNoRequestTwice(t *testing.T) {
	var requests atomic.Int32
	r := newRig(t, func(http.ResponseWriter, *http.Request) {
		if requests.Add(1) > 1 {
			panic(http.ErrAbortHandler)
		}
	})
	_, _, _ = r.post("")
	if status, _, _ := r.post(""); status != http.StatusBadGateway || requests.Load() != 2 {
		t.Errorf("got %d after %d requests", status, requests.Load())
	}
}

func TestRelayBreaksOffAResponseThatTheWorkerDoes(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	if _, reply, err := r.post(""); err == nil {
		t.Errorf("%q passed for a whole reply", reply)
	}
}

func TestRelayStreamsUntilItsCallerLeaves(t *testing.T) {
	next, left := make(chan string), make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		defer close(left)
		for {
			w.(http.Flusher).Flush()
			select {
			case line := <-next:
				fmt.Fprint(w, line)
			case <-r.Context().Done():
				return
			}
		}
	})
	response := must(r.front.Client().Get(r.front.URL)) //nolint:bodyclose // It is closed below.
	lines := bufio.NewReader(response.Body)
	for _, line := range []string{"a\n", "b\n"} {
		next <- line
		if got := must(lines.ReadString('\n')); got != line {
			t.Errorf("got %q", got)
		}
	}
	_ = response.Body.Close()
	<-left
}

func TestRequestsThatNeedTheFullProxy(t *testing.T) {
	for header, plain := range map[string]bool{
		"Connection: Keep-Alive": true, "Content-Length: 32768": true, "Content-Length: 32769": false, "Transfer-Encoding: chunked": false,
		"Connection: X-Hop": false, "Upgrade: websocket": false, "Expect: 100-continue": false, "TE: trailers": false,
	} {
		if isPlain(must(http.ReadRequest(bufio.NewReader(strings.NewReader("POST / HTTP/1.1\r\nHost: h\r\n"+header+"\r\n\r\n"))))) != plain {
			t.Errorf("%s: want %t", header, plain)
		}
	}
}
