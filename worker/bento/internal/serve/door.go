package serve

import (
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// doorQuiet is how long connections must have been idle before they are taken for unwanted.
	doorQuiet = 50 * time.Millisecond
	// doorPatience bounds the wait for a caller that takes its time.
	doorPatience = 3 * time.Second
)

// A Door lets a worker stop taking HTTP requests without turning any away. An engine that
// is closing answers 503, where a caller that is never let in waits for the next worker.
// http.Server.Shutdown would not do: it drops the requests that it has yet to read.
type Door struct {
	closing atomic.Bool

	mu        sync.Mutex
	listeners []net.Listener
	callers   map[net.Conn]http.ConnState
	busyAt    time.Time
}

// Serve starts a server that lets its callers in by this door.
func (d *Door) Serve(listener net.Listener, handler http.Handler) *http.Server {
	d.listeners = append(d.listeners, listener)
	server := &http.Server{ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d.closing.Load() {
			w.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(w, r)
	})
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.callers == nil {
			d.callers = map[net.Conn]http.ConnState{}
		}
		if d.callers[conn], d.busyAt = state, time.Now(); state == http.StateClosed || state == http.StateHijacked {
			delete(d.callers, conn)
		}
	}
	go func() { _ = server.Serve(listener) }()
	return server
}

// Close lets nobody else in, and returns when those who are inside have been served.
func (d *Door) Close() {
	d.closing.Store(true)
	for _, listener := range d.listeners {
		_ = listener.Close()
	}
	for deadline := time.Now().Add(doorPatience); d.listeners != nil && time.Now().Before(deadline); {
		time.Sleep(doorQuiet / 10) // A connection that has just been accepted is not counted yet.
		if d.dismissIdle() {
			return
		}
	}
}

// dismissIdle closes the connections that are left if all have gone quiet, and reports whether none is left.
func (d *Door) dismissIdle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for conn, state := range d.callers {
		_, isSupervisor := conn.(*net.UnixConn) // It hangs up by itself, when it is sure to have sent nothing.
		if isSupervisor || state != http.StateIdle || time.Since(d.busyAt) < doorQuiet {
			return false
		}
	}
	for conn := range d.callers {
		_ = conn.Close()
	}
	return true
}
