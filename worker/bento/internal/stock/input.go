package stock

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

// A request costs as much as many messages, so the engine gathers an input's batches into groups. It has no way to send just
// what is waiting. Its period runs from the group before, so with a shorter one a busy machine makes groups of next to nothing.
const (
	groupBytes  = 1 << 20
	groupPeriod = "10ms"
)

// How many groups an input can have unacknowledged. Each costs the engine a goroutine from the start, so only a gear that holds many messages gets the most.
const (
	usualOpenGroups = 1024
	mostOpenGroups  = 4096
)

// The paths beneath an input's ID.
const (
	handOverPath = "hand_over"
	verdictPath  = "verdict"
)

// Input is an input. The engine hands its groups over one at a time, so they keep their order, and it reads no
// faster than the gear does. For each it gets a ticket, with which it asks for the verdict in a request that waits.
type Input struct {
	*stream
	arrivals chan *group
	// tickets maps a ticket to its *group, until the engine asks.
	tickets    sync.Map
	lastTicket atomic.Int64
	// current has had its messages before next read.
	current *group
	next    int

	end, stop func()
	ended     context.Context
}

// A group is some batches. Where those may have several messages, each begins with one at index 0.
type group struct {
	messages []Message
	// decided is closed once no message is open.
	decided chan struct{}

	mu    sync.Mutex
	open  int
	taken []bool
}

// NewInput starts an input. held is how many messages its gear may hold back, or 0 for any number.
func (e *Engine) NewInput(part rewrite.Part, held int) (*Input, error) {
	url, err := e.inlet()
	if err != nil {
		return nil, err
	}
	in := &Input{stream: e.newStream(part, inputPath), arrivals: make(chan *group)}
	in.ended, in.end = context.WithCancel(context.Background())
	in.stop = sync.OnceFunc(func() {
		in.stream.Stop()
		in.end()
		e.inputs.Delete(in.id)
	})
	e.inputs.Store(in.id, in)
	request := func(path string) object {
		return object{
			"url": url + in.id + "/" + path, "verb": http.MethodPost, "timeout": forever, "retries": 0,
			"headers": object{"Authorization": e.password}, "tls": object{"enabled": true, "root_cas": string(e.certificate)},
		}
	}
	askVerdict := request(verdictPath)
	askVerdict["max_in_flight"] = usualOpenGroups
	if held == 0 || held > usualOpenGroups/2 {
		askVerdict["max_in_flight"] = mostOpenGroups
	}
	send := object{"processors": []any{digest(true, true), archive, object{"http": request(handOverPath)}}, "http_client": askVerdict}
	// A verdict that refuses some of a group names the others, which must not be sent again.
	sortOut := object{"switch": object{"cases": []any{
		object{"check": fmt.Sprintf(`@%s.contains(%q.format(batch_index()))`, benthos.FallbackErrorKey, takenMark), "output": object{"drop": object{}}},
		object{"output": object{"reject": "the gear has not taken it"}},
	}}}
	users := object{part.Node.Content[0].Value: part.Node.Content[1]}
	if !part.ReadsSingly {
		users["processors"] = []any{mapping(number)}
	}
	return in, in.create(object{
		"input": users,
		"output": object{"broker": object{
			"pattern": "fan_out_fail_fast", "outputs": []any{object{"fallback": []any{send, sortOut}}},
			"batching": object{"count": part.Group, "byte_size": groupBytes, "period": groupPeriod},
		}},
	})
}

// takenMark is the format in which a verdict names a message by its place in the group.
const takenMark = "<%v>"

// Read returns the next batch and what acknowledges it, or io.EOF. One goroutine calls it.
func (in *Input) Read(ctx context.Context) (batch []Message, ack func(error), err error) {
	for in.current == nil || in.next == len(in.current.messages) {
		in.next = 0
		if in.current, err = in.await(ctx); err != nil {
			return nil, nil, err
		}
	}
	g, from, to := in.current, in.next, in.next+1
	for !in.part.ReadsSingly && to < len(g.messages) && g.messages[to].Index > 0 {
		to++
	}
	in.next = to
	return g.messages[from:to], func(nack error) { g.decide(from, to, nack == nil) }, nil
}

func (in *Input) await(ctx context.Context) (*group, error) {
	// Nothing tells of an input's end, so a silent one is asked about, ever more seldom.
	for silence := 10 * time.Millisecond; ; silence = min(3*silence, time.Second) {
		select {
		case g := <-in.arrivals:
			return g, nil
		case <-time.After(silence):
			if _, list := in.engine.call(http.MethodGet, "/streams", nil); benthos.HasStreamEnded(list, in.id) {
				in.end()
			}
		case <-in.ended.Done():
			return nil, io.EOF
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (g *group) decide(from, to int, taken bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := from; i < to; i++ {
		g.taken[i] = taken
	}
	g.open -= to - from
	if g.open == 0 {
		close(g.decided)
	}
}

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
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: mostOpenGroups}, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { e.abandon(server.ServeTLS(listener, "", "")) }()
	return "https://" + listener.Addr().String() + "/", nil
}

func (e *Engine) receive(w http.ResponseWriter, request *http.Request) {
	id, path, _ := strings.Cut(strings.TrimPrefix(request.URL.Path, "/"), "/")
	in, known := e.inputs.Load(id)
	if subtle.ConstantTimeCompare([]byte(request.Header.Get("Authorization")), []byte(e.password)) == 0 || !known {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	body, err := readAll(request.Body, request.ContentLength)
	if err != nil {
		e.abandon(err)
	}
	if path == handOverPath {
		in.(*Input).takeOver(w, body)
	} else {
		in.(*Input).giveVerdict(w, string(body))
	}
}

// takeOver replies with a ticket once the group is being read, or never will be.
func (in *Input) takeOver(w http.ResponseWriter, archive []byte) {
	messages, err := parseDigested(archive)
	if err != nil || len(messages) == 0 {
		in.engine.abandon(errGarbled)
	}
	g := &group{messages: messages, decided: make(chan struct{}), open: len(messages), taken: make([]bool, len(messages))}
	select {
	case in.arrivals <- g:
	case <-in.ended.Done():
	}
	ticket := strconv.FormatInt(in.lastTicket.Add(1), 10)
	in.tickets.Store(ticket, g)
	_, _ = io.WriteString(w, ticket)
}

func (in *Input) giveVerdict(w http.ResponseWriter, ticket string) {
	found, known := in.tickets.LoadAndDelete(ticket)
	if !known {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	g := found.(*group)
	select {
	case <-g.decided:
	case <-in.ended.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Contains(g.taken, false) {
		return
	}
	w.WriteHeader(http.StatusInternalServerError)
	for i, taken := range g.taken {
		if taken {
			fmt.Fprintf(w, takenMark, i)
		}
	}
}
