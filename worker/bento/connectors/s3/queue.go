package s3

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A queue is full at either of these.
const queuedRecords, queuedBytes = 512, 1 << 20

// The waits between two tries during an outage.
const firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second

// longestPatience is what answerTime grows to for a request that fails again and again. Listing a large bucket can be slow.
const longestPatience = time.Minute

type record struct {
	batch service.MessageBatch
	size  int
	claim *claim
}

// A queue holds the records that have been scanned and not yet read, and says why there are no more.
type queue struct {
	mu      sync.Mutex
	changed *sync.Cond
	records []record
	size    int
	// outage is what the scan waits for. answered is set once the server has, and ended after the last record.
	outage          error
	answered, ended bool
}

func newQueue() *queue {
	q := new(queue)
	q.changed = sync.NewCond(&q.mu)
	return q
}

// await is called with the lock, and returns with it.
func (q *queue) await(ctx context.Context, holds func() bool) error {
	if holds() {
		return nil
	}
	defer context.AfterFunc(ctx, func() { q.change(func() {}) })()
	for !holds() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		q.changed.Wait()
	}
	return nil
}

func (q *queue) change(do func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	do()
	q.changed.Broadcast()
}

// push waits for room. It drops the record if ctx ends first.
func (q *queue) push(ctx context.Context, r record) {
	q.change(func() {
		err := q.await(ctx, func() bool { return len(q.records) < queuedRecords && q.size < queuedBytes })
		if err == nil {
			q.records, q.size = append(q.records, r), q.size+r.size
		}
	})
}

func (q *queue) end() { q.change(func() { q.ended = true }) }

// take returns up to most records of one message each, or a single one of several.
func (q *queue) take(ctx context.Context, most int) ([]record, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	err := q.await(ctx, func() bool { return len(q.records) > 0 || q.outage != nil || q.ended })
	switch {
	case err != nil:
		return nil, err
	case len(q.records) == 0 && q.ended:
		return nil, service.ErrEndOfInput
	case len(q.records) == 0:
		return nil, q.outage
	}
	count := min(most, len(q.records))
	if joined := slices.IndexFunc(q.records[:count], func(r record) bool { return len(r.batch) > 1 }); joined >= 0 {
		count = max(1, joined)
	}
	taken := slices.Clone(q.records[:count])
	for _, r := range taken {
		q.size -= r.size
	}
	q.records = slices.Delete(q.records, 0, count)
	q.changed.Broadcast()
	return taken, nil
}

// reached waits for the outcome of the first request, and returns the outage if that is all there is to take.
func (q *queue) reached(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	err := q.await(ctx, func() bool { return q.answered || q.outage != nil })
	if err != nil || len(q.records) > 0 {
		return err
	}
	return q.outage
}

// An outwait calls try until its error is no outage, or ctx ends. It says how long the server has to answer.
type outwait func(ctx context.Context, try func(patience time.Duration) error) error

// outwait shows the outage to the queue's reader meanwhile.
func (q *queue) outwait(ctx context.Context, try func(patience time.Duration) error) error {
	for period, patience := firstPause, answerTime; ; period = min(2*period, longestPause) {
		began := time.Now()
		err := try(patience)
		if !connector.IsOutage(err) {
			q.change(func() { q.outage, q.answered = nil, true })
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		q.change(func() { q.outage = err })
		if time.Since(began) >= patience {
			patience = min(2*patience, longestPatience)
		}
		select {
		case <-time.After(period):
		case <-ctx.Done():
		}
	}
}
