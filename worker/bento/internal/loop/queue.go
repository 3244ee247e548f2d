package loop

import (
	"sync"

	"github.com/gammazero/deque"
)

// Queue is a channel whose sender never waits. The goroutine that reads frames
// must not, and the supervisor's windows already bound what can pile up.
type Queue[T any] struct {
	mu      sync.Mutex
	filled  sync.Cond
	entries deque.Deque[T]
	closed  bool
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] {
	q := new(Queue[T])
	q.filled.L = &q.mu
	return q
}

// Push adds an entry.
func (q *Queue[T]) Push(entry T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entries.PushBack(entry)
	q.filled.Signal()
}

// Close makes Take return, once the queue is empty.
func (q *Queue[T]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.filled.Broadcast()
}

// Take waits for an entry, and appends up to limit of the oldest. It appends none only if the queue is closed.
func (q *Queue[T]) Take(entries []T, limit int) []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.entries.Len() == 0 && !q.closed {
		q.filled.Wait()
	}
	for range min(limit, q.entries.Len()) {
		entries = append(entries, q.entries.PopFront())
	}
	return entries
}
