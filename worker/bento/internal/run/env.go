package run

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
)

// Env is what a gear's chains share.
type Env struct {
	Loop  *loop.Loop
	Rules *job.Rules
	Memos *Memos
	// Tracer is nil unless spans are sent.
	Tracer Tracer

	processed atomic.Uint64
	mu        sync.Mutex
	pools     []*pool
}

// Tracer puts messages in the gear's spans.
type Tracer interface {
	// Sampled reports whether the engine's spans are wanted for a message with this metadata.
	Sampled(meta map[string]string) bool
	// Within returns msg inside the span that meta names.
	Within(msg *service.Message, meta map[string]string) *service.Message
	// Begin starts the span of a message that the supervisor has not seen, and names it in the metadata of both.
	Begin(msg *service.Message, input *proto.Message) (end func(*proto.Failure))
}

// Processed rises whenever a batch has come through a chain. Any goroutine may call it.
func (e *Env) Processed() uint64 { return e.processed.Load() }

// Stuck returns the longest that a chain has had work and finished none of it. Any goroutine may call it.
func (e *Env) Stuck(now time.Time) (longest time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.pools {
		if at := p.movedAt.Load(); at != 0 {
			longest = max(longest, now.Sub(time.Unix(0, at)))
		}
	}
	return longest
}

func (e *Env) removePool(p *pool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pools = slices.DeleteFunc(e.pools, func(other *pool) bool { return other == p })
	p.tasks.Close()
}
