// Package httpoutput hands each batch of messages to one of the HTTP callers that wait for one.
// A batch counts as written only once it has gone to a caller who had not left.
package httpoutput

import (
	"context"
	"errors"
	"sync"
	"time"
)

// stallPatience is how long a caller that does not read may keep a batch from the other callers.
const stallPatience = 2 * time.Second

var errClosed = errors.New("the output is closed")

// Output is the meeting place of a writer and the callers of Get, Stream and WebSocket.
type Output struct {
	verbs   []string
	timeout time.Duration

	offers chan *offer
	closed chan struct{}
	close  func()
	// sockets counts the websockets, which no http.Server waits for. mu keeps one from opening as the output closes.
	sockets sync.WaitGroup
	mu      sync.Mutex
}

// offer is a batch that a caller has taken, and must answer.
type offer struct {
	bodies [][]byte
	// answer takes whether it was written.
	answer func(written bool)
}

// New returns an output whose Get and Stream allow verbs, and whose Get waits for timeout.
func New(verbs []string, timeout time.Duration) *Output {
	o := &Output{verbs: verbs, timeout: timeout, offers: make(chan *offer), closed: make(chan struct{})}
	o.close = sync.OnceFunc(func() { close(o.closed) })
	return o
}

// Write returns once a caller has been sent bodies.
func (o *Output) Write(ctx context.Context, bodies [][]byte) error {
	answers, over := make(chan bool), make(chan struct{})
	defer close(over)
	batch := &offer{bodies: bodies, answer: func(written bool) {
		select {
		case answers <- written:
		case <-over:
		}
	}}
	var stalled <-chan time.Time
	for offers := o.offers; ; {
		select {
		case offers <- batch:
			offers, stalled = nil, time.After(stallPatience)
		case <-stalled:
			offers = o.offers
		case written := <-answers:
			if written {
				return nil
			}
			offers = o.offers
		case <-o.closed:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// serve has send write batches to one caller, until it fails, the caller leaves or the output closes.
func (o *Output) serve(caller context.Context, send func(bodies [][]byte) error) {
	for err := error(nil); err == nil; {
		err = o.serveOne(caller, nil, send)
	}
}

var errTimeout = errors.New("no message came in time")

func (o *Output) serveOne(caller context.Context, timeout <-chan time.Time, send func(bodies [][]byte) error) error {
	select {
	case batch := <-o.offers:
		err := caller.Err()
		if err == nil {
			err = send(batch.bodies)
		}
		batch.answer(err == nil)
		return err
	case <-caller.Done():
		return caller.Err()
	case <-timeout:
		return errTimeout
	case <-o.closed:
		return errClosed
	}
}

// Close ends every request, and waits for the websockets to close until ctx is done.
func (o *Output) Close(ctx context.Context) {
	o.mu.Lock()
	o.close()
	o.mu.Unlock()
	waiting, done := context.WithCancel(ctx)
	go func() {
		o.sockets.Wait()
		done()
	}()
	<-waiting.Done()
}

// openSocket counts a websocket, unless the output is closed.
func (o *Output) openSocket() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case <-o.closed:
		return false
	default:
		o.sockets.Add(1)
		return true
	}
}
