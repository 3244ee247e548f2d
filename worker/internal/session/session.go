// Package session is a worker's side of the protocol: the handshake, credits,
// and the batching of frames. The Go SDK and the bento worker both stand on it.
package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
)

// Session is one worker's conversation with its supervisor.
type Session struct {
	Config *proto.Configure
	// Reading ends when the supervisor asks the source to stop.
	Reading context.Context
	// Working ends when nothing more will be delivered.
	Working context.Context
	// OnFlush, if it is set before Listen, is called in turn with the deliveries.
	OnFlush func(*proto.Flush)
	// OnForget is the same for the memos of Answers.Remember.
	OnForget func(memos [][]byte)

	conn                     *proto.Conn
	stopReading, stopWorking context.CancelFunc
	saved                    chan *proto.Saved

	mu sync.Mutex
	// changed is signalled when credit, the outbox or what is unsettled changes.
	changed *sync.Cond
	outbox
	emits
	gauges
}

// Open shakes hands with the supervisor at the other end of in and out.
func Open(in io.Reader, out io.Writer) (*Session, error) {
	s := &Session{conn: proto.NewConn(in, out, proto.MaxFrame(proto.LargestMaxMessage))}
	s.saved = make(chan *proto.Saved, 1)
	s.changed = sync.NewCond(&s.mu)
	s.queued = sync.NewCond(&s.mu)
	s.Working, s.stopWorking = context.WithCancel(context.Background())
	s.Reading, s.stopReading = context.WithCancel(s.Working)
	if err := s.conn.Send(&proto.Hello{Protocol: proto.Version, Stacks: true}); err != nil {
		return nil, err
	}
	for s.Config == nil {
		frame, err := s.conn.Recv()
		if err != nil {
			return nil, fmt.Errorf("no configure frame came: %w", err)
		}
		s.Config, _ = frame.(*proto.Configure)
	}
	go s.flushOutbox()
	return s, nil
}

// ErrOrphaned means that the supervisor has gone. There is nobody to answer.
var ErrOrphaned = errors.New("the supervisor has gone")

// Listen reads frames until the supervisor goes away, and calls deliver for
// each batch. No settle or credit arrives while deliver runs.
func (s *Session) Listen(deliver func(*proto.Deliver)) error {
	for {
		frame, err := s.conn.Recv()
		if errors.Is(err, io.EOF) {
			return ErrOrphaned
		} else if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *proto.Deliver:
			s.onDeliver(f)
			deliver(f)
		case *proto.Settle:
			s.onSettle(f)
		case *proto.Flush:
			if s.OnFlush != nil {
				s.OnFlush(f)
			}
		case *proto.Forget:
			if s.OnForget != nil {
				s.OnForget(f.Memos)
			}
		case *proto.Saved:
			s.saved <- f
		case *proto.Drain:
			s.stopReading()
		case *proto.Finish:
			s.stopWorking()
		}
	}
}

// Fail tells the supervisor why this worker cannot work.
func (s *Session) Fail(err error) {
	s.Report(err, proto.Fault{Fatal: true})
	s.Flush()
}

// Report posts a fault that says err, with its cure in a field of its own.
func (s *Session) Report(err error, fault proto.Fault) {
	text, cure := hint.Split(err)
	fault.Text, fault.Hint = proto.Text(text), proto.Text(cure)
	s.Post(&fault)
}

// await waits, with the lock held, until ready holds or ctx ends.
func (s *Session) await(ctx context.Context, ready func() bool) error {
	if ready() {
		return nil
	}
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Broadcast()
	})()
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		s.changed.Wait()
	}
	return nil
}
