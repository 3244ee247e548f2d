package stock

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

// MostInFlight is the most batches that an input can have unacknowledged.
const MostInFlight = 4096

// turnHeader numbers an input's requests from 1, since they overtake each other.
const turnHeader = "Gearbox-Turn"

// gapPatience is how long the batches behind a missing one wait. One that was never sent comes again with a new number.
const gapPatience = 10 * time.Second

// Input is an input. The engine posts each batch to us, and the reply is its acknowledgement.
type Input struct {
	*stream
	arrivals chan arrival
	early    map[int]arrival
	next     int

	end, stop func()
	ended     context.Context
}

type arrival struct {
	turn    int
	batch   []Message
	verdict chan error
}

// NewInput starts an input, which reads up to inFlight batches ahead of their acknowledgements.
func (e *Engine) NewInput(part rewrite.Part, inFlight int) (*Input, error) {
	url, err := e.inlet()
	if err != nil {
		return nil, err
	}
	in := &Input{stream: e.newStream(part, inputPath), arrivals: make(chan arrival), early: map[int]arrival{}, next: 1}
	in.ended, in.end = context.WithCancel(context.Background())
	in.stop = sync.OnceFunc(func() {
		in.stream.Stop()
		in.end()
		e.inputs.Delete(in.id)
	})
	e.inputs.Store(in.id, in)
	users := object{
		part.Node.Content[0].Value: part.Node.Content[1],
		"processors":               []any{mapping(pack), archive, mapping(`meta = {"turn": counter()}`)},
	}
	return in, in.create(object{
		"input": users,
		"output": object{"http_client": object{
			"url": url + in.id, "verb": http.MethodPost, "timeout": forever, "retries": 0, "max_in_flight": inFlight,
			"headers": object{"Authorization": e.password, turnHeader: "${! @turn }"},
			"tls":     object{"enabled": true, "root_cas": string(e.certificate)},
		}},
	})
}

// Read returns the next batch and what acknowledges it, or io.EOF. One goroutine calls it.
func (in *Input) Read(ctx context.Context) (batch []Message, ack func(error), err error) {
	// Nothing tells of an input's end, so a silent one is asked about, ever more seldom.
	silence := 10 * time.Millisecond
	for {
		first, ok := in.early[in.next]
		if ok {
			delete(in.early, in.next)
			in.next++
			return first.batch, first.ack, nil
		}
		if len(in.early) > 0 {
			silence = gapPatience
		}
		select {
		case a := <-in.arrivals:
			if a.turn < in.next {
				return a.batch, a.ack, nil
			}
			in.early[a.turn] = a
		case <-time.After(silence):
			if silence = min(3*silence, time.Second); len(in.early) > 0 {
				in.next = slices.Min(slices.Collect(maps.Keys(in.early)))
			} else if in.hasEnded() {
				in.end()
			}
		case <-in.ended.Done():
			return nil, nil, io.EOF
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// hasEnded reports whether the input has run out. The stream of an engine that is shutting down is not listed at all.
func (in *Input) hasEnded() bool {
	_, reply := in.engine.call(http.MethodGet, "/streams", nil)
	var streams map[string]struct{ Active bool }
	err := json.Unmarshal(reply, &streams)
	status, listed := streams[in.id]
	return err == nil && listed && !status.Active
}

func (a arrival) ack(nack error) { a.verdict <- nack }

// Stop has the input read no more, and returns once what it has read is acknowledged.
func (in *Input) Stop() { in.stop() }

// Close refuses what has not been acknowledged, and stops the input.
func (in *Input) Close() {
	in.end()
	in.stop()
}

func (e *Engine) listen() (url string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{
		Handler: http.HandlerFunc(e.receive), TLSConfig: &tls.Config{Certificates: []tls.Certificate{e.identity}},
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: MostInFlight}, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { e.abandon(server.ServeTLS(listener, "", "")) }()
	return "https://" + listener.Addr().String() + "/", nil
}

func (e *Engine) receive(w http.ResponseWriter, request *http.Request) {
	found, known := e.inputs.Load(strings.TrimPrefix(request.URL.Path, "/"))
	if subtle.ConstantTimeCompare([]byte(request.Header.Get("Authorization")), []byte(e.password)) == 0 || !known {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	in, a := found.(*Input), arrival{verdict: make(chan error, 1)}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		e.abandon(err)
	}
	a.turn, _ = strconv.Atoi(request.Header.Get(turnHeader))
	if a.batch, err = parseBatch(body); err != nil {
		e.abandon(err)
	}
	select {
	case in.arrivals <- a:
	case <-in.ended.Done():
	}
	if !in.accepts(a) {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func (in *Input) accepts(a arrival) bool {
	select {
	case nack := <-a.verdict:
		return nack == nil
	case <-in.ended.Done():
		// The last acknowledgement and the end may come together.
		return len(a.verdict) > 0 && <-a.verdict == nil
	}
}
