package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gearbox-project/gearbox/internal/engine"
)

// largestRelayed is the largest body that is read whole before it is sent on.
const largestRelayed = 32 << 10

// A relay forwards plain, small requests to one gear on their own goroutines. That takes a fraction
// of the work of a ReverseProxy, which hands each request to two other goroutines and back.
type relay struct {
	gear  string
	guard guard
	pool  pool
}

// isPlain reports whether a relay can carry r: its body is small, and it asks nothing of the connection.
func isPlain(r *http.Request) bool {
	h := r.Header
	return r.ContentLength >= 0 && r.ContentLength <= largestRelayed && r.Method != http.MethodConnect &&
		h["Upgrade"] == nil && h["Expect"] == nil && h["Te"] == nil &&
		!slices.ContainsFunc(h["Connection"], func(option string) bool {
			return !strings.EqualFold(option, "keep-alive") && !strings.EqualFold(option, "close")
		})
}

func isHopByHop(name string) bool {
	switch name {
	case "Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

// relayBuffer has room for a request with ordinary headers, and then for pieces of its response.
type relayBuffer [largestRelayed + 4<<10]byte

var relayBuffers = sync.Pool{New: func() any { return new(relayBuffer) }}

func (l *relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	buffer := relayBuffers.Get().(*relayBuffer)
	request := l.appendHead(buffer[:0], r)
	head := len(request)
	request = slices.Grow(request, int(r.ContentLength))[:head+int(r.ContentLength)]
	if _, err := io.ReadFull(r.Body, request[head:]); err != nil {
		http.Error(w, "the body is incomplete", http.StatusBadRequest)
		return
	}
	conn, unwatch, err := l.send(r.Context(), request)
	relayBuffers.Put(buffer) // The response may be long in coming.
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	reusable := false
	defer func() {
		if unwatch() && reusable {
			l.pool.put(conn)
		} else {
			conn.hangUp()
		}
	}()
	response, err := readFinal(w, r, conn) //nolint:bodyclose // Closing would read a stream to its end. The connection is closed instead.
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	if err := respond(w, response, conn); err != nil {
		panic(http.ErrAbortHandler) // The caller must not take a part for the whole.
	}
	reusable = !response.Close && conn.responses.Buffered() == 0
}

// appendHead writes all but the body of r. The server has refused any line break in what it copies.
func (l *relay) appendHead(head []byte, r *http.Request) []byte {
	add := func(texts ...string) {
		for _, text := range texts {
			head = append(head, text...)
		}
	}
	add(r.Method, " ", r.URL.RequestURI(), " HTTP/1.1\r\nHost: ", cmp.Or(r.Host, l.gear), "\r\n"+engine.CallerHeader+": ", r.RemoteAddr, "\r\n")
	for name, values := range r.Header {
		switch {
		case isHopByHop(name) || name == engine.CallerHeader || name == engine.AdmittedHeader:
		case name == "Authorization" && l.guard.bearsToken(r): // An http_server would copy it into its messages.
		case name == "Content-Length":
			add(name, ": ", strconv.FormatInt(r.ContentLength, 10), "\r\n")
		default:
			for _, value := range values {
				add(name, ": ", value, "\r\n")
			}
		}
	}
	add("\r\n")
	return head
}

// send writes a request to a connection, which is closed if ctx ends before unwatch is called.
// It tries another only if the worker had closed that one before any of the request was written.
func (l *relay) send(ctx context.Context, request []byte) (conn *gearConn, unwatch func() bool, err error) {
	for ctx.Err() == nil {
		conn, used, err := l.pool.take(ctx)
		if err != nil {
			return nil, nil, err
		}
		unwatch := context.AfterFunc(ctx, conn.hangUp)
		n, err := conn.Write(request)
		if n > 0 { // A worker may answer without reading all.
			return conn, unwatch, nil
		}
		unwatch()
		conn.hangUp()
		if !used {
			return nil, nil, err
		}
	}
	return nil, nil, ctx.Err()
}

// readFinal passes on informational responses, and returns the one that follows them.
func readFinal(w http.ResponseWriter, r *http.Request, conn *gearConn) (*http.Response, error) {
	for {
		response, err := http.ReadResponse(conn.responses, r)
		switch {
		case err != nil || response.StatusCode >= http.StatusOK:
			return response, err
		case response.StatusCode < http.StatusContinue || response.StatusCode == http.StatusSwitchingProtocols:
			return nil, errors.New("the status does not fit the request")
		}
		maps.Copy(w.Header(), response.Header)
		w.WriteHeader(response.StatusCode)
		clear(w.Header())
	}
}

func respond(w http.ResponseWriter, response *http.Response, conn *gearConn) error {
	for _, options := range response.Header["Connection"] {
		for name := range strings.SplitSeq(options, ",") {
			response.Header.Del(strings.TrimSpace(name))
		}
	}
	header := w.Header()
	for name, values := range response.Header {
		if !isHopByHop(name) {
			header[name] = values
		}
	}
	w.WriteHeader(response.StatusCode)
	if response.ContentLength < 0 { // It may be a stream, whose caller gets all that there is before we wait for more.
		conn.beforeWait = http.NewResponseController(w).Flush
		defer func() { conn.beforeWait = nil }()
	}
	buffer := relayBuffers.Get().(*relayBuffer)
	defer relayBuffers.Put(buffer)
	// The server's own ReadFrom would send the head in a packet of its own.
	if _, err := io.CopyBuffer(struct{ io.Writer }{w}, response.Body, buffer[:]); err != nil || len(response.Trailer) == 0 {
		return err
	}
	for name, values := range response.Trailer {
		header[http.TrailerPrefix+name] = values
	}
	return http.NewResponseController(w).Flush() // Only a chunked body can have trailers.
}
