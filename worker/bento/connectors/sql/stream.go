package sql

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// A chunk is full at either of these.
const mostChunkRows, mostChunkBytes = 512, 256 << 10

// A stream reads a result one chunk ahead. While nobody takes that, the connection holds the server back.
type stream struct {
	// chunks is closed after the last, once err is set.
	chunks chan service.MessageBatch
	err    error

	open    context.Context
	cancel  context.CancelFunc
	encoder rowEncoder
	chunk   service.MessageBatch
	bodies  []byte
}

// startStream closes the session at the end.
func startStream(on session, query call) *stream {
	s := &stream{chunks: make(chan service.MessageBatch)}
	s.open, s.cancel = context.WithCancel(context.Background())
	query.rows = s
	go func() {
		defer close(s.chunks)
		_, s.err = on.run(s.open, []*call{&query})
		_ = on.Close() // Nothing is under way.
		s.flush()
	}()
	return s
}

func (s *stream) begin(columns []string) { s.encoder = encoderOf(columns) }

func (s *stream) add(values []any) {
	start := len(s.bodies)
	s.bodies = s.encoder.append(s.bodies, values)
	s.chunk = append(s.chunk, service.NewMessage(s.bodies[start:len(s.bodies):len(s.bodies)]))
	if len(s.chunk) >= mostChunkRows || len(s.bodies) >= mostChunkBytes {
		s.flush()
	}
}

func (s *stream) flush() {
	if len(s.chunk) == 0 {
		return
	}
	select {
	case s.chunks <- s.chunk:
	case <-s.open.Done():
	}
	s.chunk, s.bodies = make(service.MessageBatch, 0, len(s.chunk)), make([]byte, 0, min(len(s.bodies), mostChunkBytes)*9/8)
}

// stop returns once the session is closed.
func (s *stream) stop() {
	s.cancel()
	for open := true; open; {
		_, open = <-s.chunks
	}
}
