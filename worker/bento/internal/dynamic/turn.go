package dynamic

import (
	"context"
	"sync"
)

// A turn is a dynamic input as the gear's sources see it: a leaf that never ends by itself. Its members read while it runs.
type turn struct {
	begun, over context.Context
	begin, end  context.CancelFunc

	mu sync.Mutex
	// reading counts the members that may yet emit, and acking those that have acknowledgements to give.
	reading, acking sync.WaitGroup
}

func newTurn() *turn {
	t := new(turn)
	t.begun, t.begin = context.WithCancel(context.Background())
	t.over, t.end = context.WithCancel(context.Background())
	return t
}

// join waits for the turn, and counts a member in. It reports false if that is too late, or ctx has ended.
func (t *turn) join(ctx context.Context) bool {
	select {
	case <-t.begun.Done():
	case <-ctx.Done():
		if t.begun.Err() == nil {
			return false
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over.Err() != nil {
		return false
	}
	t.reading.Add(1)
	t.acking.Add(1)
	return true
}

// Run implements source.Leaf.
func (t *turn) Run() (finished bool) {
	t.begin()
	<-t.over.Done()
	t.reading.Wait()
	return false
}

// Stop implements source.Leaf.
func (t *turn) Stop(context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end()
}

// Wait implements source.Leaf.
func (t *turn) Wait() { t.acking.Wait() }
