package bento

import (
	"context"
	"sync"

	"github.com/gammazero/deque"
	"github.com/redpanda-data/benthos/v4/public/service"
)

// queue is a channel whose sender never waits. The goroutine that reads frames
// must not, and the supervisor's credits already bound what can pile up.
type queue[T any] struct {
	mu      sync.Mutex
	entries deque.Deque[T]
	closed  bool
	nudge   chan struct{}
}

func newQueue[T any]() *queue[T] { return &queue[T]{nudge: make(chan struct{}, 1)} }

func (q *queue[T]) push(entry T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entries.PushBack(entry)
	q.signal()
}

func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.signal()
}

func (q *queue[T]) signal() {
	select {
	case q.nudge <- struct{}{}:
	default:
	}
}

// take returns up to n of the oldest entries, without waiting.
func (q *queue[T]) take(n int) (entries []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for range min(n, q.entries.Len()) {
		entries = append(entries, q.entries.PopFront())
	}
	return entries
}

// pop returns the oldest entry, or service.ErrEndOfInput once the queue is closed and empty.
func (q *queue[T]) pop(ctx context.Context) (entry T, err error) {
	for {
		q.mu.Lock()
		n, closed := q.entries.Len(), q.closed
		if n > 0 {
			entry = q.entries.PopFront()
		}
		if n > 1 || closed {
			q.signal() // Another reader may be waiting.
		}
		q.mu.Unlock()
		if n > 0 {
			return entry, nil
		} else if closed {
			return entry, service.ErrEndOfInput
		}
		select {
		case <-q.nudge:
		case <-ctx.Done():
			return entry, ctx.Err()
		}
	}
}
