package trial

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
)

// callers is how many requests are open at once.
const callers = 6

// feeder offers messages to an input that reads them from stdin or the network.
type feeder struct {
	ctx    context.Context
	cancel context.CancelFunc
	shape  shape.Shape
	// address is where the input listens.
	address string
	// stdin is one pipe for all runs, so that what one leaves unread goes to the next.
	stdin, toStdin *os.File
	offerRest      func()
	busy           atomic.Int32
	offering       sync.WaitGroup
	floodEnded     atomic.Bool

	mu sync.Mutex
	// taken says of each message that was offered whether it was taken.
	taken   map[int]bool
	replies []promise.Line
}

func newFeeder(ctx context.Context, s shape.Shape) (f *feeder, err error) {
	f = &feeder{shape: s, taken: map[int]bool{}}
	if f.address, err = freeAddress(); err != nil {
		return nil, err
	}
	if f.stdin, f.toStdin, err = os.Pipe(); err != nil {
		return nil, err
	}
	f.ctx, f.cancel = context.WithCancel(ctx)
	f.offerRest = sync.OnceFunc(func() { f.offer(s.Early(), s.Total()) })
	return f, nil
}

// freeAddress is on a loopback address of the trial's own where there are many, so that no other process takes the port.
func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250)))
	if err != nil {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func (f *feeder) close() {
	f.cancel()
	f.endStdin()
	f.offering.Wait()
	_ = f.stdin.Close()
}

func (f *feeder) endStdin() { _ = f.toStdin.Close() }

func (f *feeder) endFlood() { f.floodEnded.Store(true) }

func (f *feeder) idle() bool { return f.busy.Load() == 0 }

func (f *feeder) offerEarly() { f.offer(0, f.shape.Early()) }

// offer starts to offer the ids from first up to end.
func (f *feeder) offer(first, end int) {
	start := func(send func()) {
		f.busy.Add(1)
		f.offering.Go(func() {
			defer f.busy.Add(-1)
			send()
		})
	}
	switch {
	case f.shape.Has(shape.Stdin):
		start(func() { f.write(first, end) })
	case f.shape.Has(shape.Socket):
		start(func() { f.send(first, end) })
	case f.shape.Has(shape.Posted):
		for caller := range callers {
			start(func() {
				for id := first + caller; id < end; id += callers {
					f.post(id)
				}
			})
		}
	}
}

func (f *feeder) write(first, end int) {
	for id := first; id < end; id++ {
		padding := 0
		if id >= f.shape.Messages {
			if f.floodEnded.Load() {
				return
			}
			padding = shape.FloodPadding
		}
		if _, err := f.toStdin.Write(shape.Line(id, padding)); err != nil {
			return
		}
		f.note(id, true, nil)
	}
}

// dial tries until the input listens.
func (f *feeder) dial(context.Context, string, string) (net.Conn, error) {
	for ; ; time.Sleep(4 * pollInterval) {
		conn, err := new(net.Dialer).DialContext(f.ctx, "tcp", f.address)
		if err == nil || f.ctx.Err() != nil {
			return conn, err
		}
	}
}

// send counts its messages as taken once the input has closed the connection without an error.
func (f *feeder) send(first, end int) {
	conn, err := f.dial(f.ctx, "", "")
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(f.ctx, func() { _ = conn.Close() })()
	_, err = conn.Write(bytes.Join(shape.Lines(first, end), nil))
	if err == nil {
		_ = conn.(*net.TCPConn).CloseWrite() // The read below fails too.
		_, err = io.Copy(io.Discard, conn)
	}
	for id := first; id < end; id++ {
		f.note(id, err == nil, nil)
	}
}

func (f *feeder) post(id int) {
	client := http.Client{Transport: &http.Transport{DialContext: f.dial, DisableKeepAlives: true}}
	request, _ := http.NewRequestWithContext(f.ctx, http.MethodPost, "http://"+f.address+"/post", bytes.NewReader(bytes.TrimSpace(shape.Line(id, 0))))
	response, err := client.Do(request)
	if err != nil {
		f.note(id, f.ctx.Err() != nil, nil) // A caller who is still waiting when the trial ends was not turned away.
		return
	}
	defer response.Body.Close()
	bodies, err := readBodies(response)
	if err != nil || response.StatusCode != http.StatusOK {
		f.note(id, false, nil)
		return
	}
	f.note(id, true, bodies)
}

// readBodies returns each message of a response.
func readBodies(response *http.Response) (bodies []string, err error) {
	_, params, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	body, err := io.ReadAll(response.Body)
	if params["boundary"] == "" || err != nil {
		return []string{string(body)}, err
	}
	for parts := multipart.NewReader(bytes.NewReader(body), params["boundary"]); ; {
		part, err := parts.NextPart()
		if err != nil {
			return bodies, nil // A broken part is missed by the checker.
		}
		text, _ := io.ReadAll(part)
		bodies = append(bodies, string(text))
	}
}

func (f *feeder) note(id int, taken bool, replies []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taken[id] = taken
	for _, text := range replies {
		if text != "" {
			f.replies = append(f.replies, promise.Line{Text: text, Caller: strconv.Itoa(id)})
		}
	}
}

// finished counts the offers that have had their answer.
func (f *feeder) finished() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.taken)
}

func (f *feeder) responses() []promise.Line {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.replies)
}

func (f *feeder) outcome() (withheld, turnedAway map[int]bool) {
	f.mu.Lock()
	taken := maps.Clone(f.taken)
	f.mu.Unlock()
	withheld, turnedAway = map[int]bool{}, map[int]bool{}
	for id := range f.shape.Total() {
		took, offered := taken[id]
		withheld[id], turnedAway[id] = f.shape.Has(shape.Fed) && !offered, offered && !took
	}
	return withheld, turnedAway
}
