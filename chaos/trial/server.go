package trial

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
)

// refusal has the words of the engine's own errors, since a peer's words must decide nothing.
const refusal = "busy: an interpolation error occurred; rejecting due to failed processing; no switch output conditions were met"

// passingRefusals is how many writes "refuse a while" refuses.
const passingRefusals = 3

// server is the outside world: a source, a sink that can refuse, and the gate.
type server struct {
	shape           shape.Shape
	http            *httptest.Server
	open            chan struct{}
	openGate        func()
	holding, outage atomic.Bool

	mu      sync.Mutex
	lines   []promise.Line
	refused int
}

func newServer(s shape.Shape) *server {
	srv := &server{shape: s, open: make(chan struct{})}
	srv.openGate = sync.OnceFunc(func() { close(srv.open) })
	srv.outage.Store(s.Fault == "outage")
	routes := http.NewServeMux()
	routes.HandleFunc("GET /source", srv.serveSource)
	routes.HandleFunc("POST /gate", srv.serveGate)
	routes.HandleFunc("POST /sink", srv.serveSink)
	srv.http = httptest.NewServer(routes)
	return srv
}

func (s *server) close() {
	s.openGate()
	s.http.CloseClientConnections()
	s.http.Close()
}

func (s *server) serveSource(w http.ResponseWriter, _ *http.Request) {
	_, _ = w.Write(bytes.Join(shape.Lines(0, s.shape.Messages), nil))
}

func (s *server) serveGate(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if id, _ := strconv.Atoi(string(body)); id >= s.shape.Gated() {
		s.holding.Store(true)
		<-s.open
	}
	_, _ = io.WriteString(w, "go on")
}

func (s *server) serveSink(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // The writer has died.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refuses(string(body)) {
		s.refused++
		http.Error(w, refusal, http.StatusServiceUnavailable)
		return
	}
	s.lines = append(s.lines, promise.Line{Text: string(body)})
}

func (s *server) refuses(body string) bool {
	switch {
	case s.shape.Fault == "outage":
		return s.outage.Load()
	case s.shape.Has(shape.RefusesAWhile):
		return len(s.lines) > 0 && s.refused < passingRefusals
	case s.shape.Has(shape.RefusesForGood):
		records, _ := promise.Records(body)
		return slices.ContainsFunc(records, func(r promise.Record) bool {
			id, _ := strconv.Atoi(r.ID)
			return shape.RefusedForGood(id)
		})
	}
	return false
}

func (s *server) isHolding() bool { return s.holding.Load() }

func (s *server) endOutage() { s.outage.Store(false) }

func (s *server) hasRefused() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused > 0
}

func (s *server) received() []promise.Line {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.lines)
}
