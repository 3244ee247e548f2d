package run

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

const (
	// finishDelay is the longest that a result waits for the rest of its task.
	finishDelay = 2 * time.Millisecond
	// aheadBytes bounds the results that a goroutine makes ahead of its turn.
	aheadBytes = 1 << 20
	// spareGoroutines keep the cores busy while others have done their tasks, and wait for their turns.
	spareGoroutines = 2
)

// A task is some work for one goroutine. Its parts are numbered from 0.
type task interface {
	// open returns how many parts there are.
	open(w *workspace) int
	// begin does what may be done for a part at any time. end does the rest, once all parts before it have had theirs.
	begin(w *workspace, index int)
	end(w *workspace, index int)
	// finish hands on some parts' results, in a turn of the loop.
	finish(w *workspace, from, to int)
}

// A workspace is the memory of one goroutine that does tasks.
type workspace struct {
	slots []slot
	// bodies and outputs are behind the shortcut's results, and weight is the size of all that are not finished.
	bodies, scratch []byte
	outputs         []proto.Output
	weight          int
	recentMeta      view.RecentMeta
	// spares are for documents that become outputs at once. lending points to them while a pass may be such a one.
	spares  fastjson.Spares
	lending *fastjson.Spares
}

func (w *workspace) reset() {
	clear(w.outputs)
	w.recentMeta = view.RecentMeta{} // Its texts may be parts of large frames.
	w.bodies, w.outputs, w.weight = w.bodies[:0], w.outputs[:0], 0
	if cap(w.bodies)+cap(w.scratch) > 4<<20 {
		w.bodies, w.scratch = nil, nil // One huge message must not pin its size for ever.
	}
}

// A pool runs tasks side by side, and finishes them in order.
type pool struct {
	env   *Env
	tasks *loop.Queue[queued]
	// running has room for as many parts as may be in the processors at once. It is nil where the goroutines bound that.
	running chan struct{}

	mu                sync.Mutex
	goroutines, limit int
	open              int
	// lastOver is closed when the last task so far is over. It is nil if that ran on its caller's goroutine.
	lastOver chan struct{}
	// movedAt is when the oldest open task began or last finished a part, in Unix nanoseconds, or 0 if none is open.
	movedAt atomic.Int64
}

type queued struct {
	task
	turn, over chan struct{}
}

// newPool takes the number of parts that may be in impure processors at once.
func (e *Env) newPool(threads int) *pool {
	p := &pool{env: e, tasks: loop.NewQueue[queued](), limit: runtime.GOMAXPROCS(0) + spareGoroutines}
	if threads > 1 {
		// The slack lets quick parts go on behind a slow one.
		p.limit, p.running = 2*threads, make(chan struct{}, threads)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pools = append(e.pools, p)
	return p
}

func (p *pool) submit(t task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tasks.Push(p.enqueue(t))
	if p.goroutines < min(p.open, p.limit) {
		p.goroutines++
		go p.work()
	}
}

func (p *pool) enqueue(t task) queued {
	q := queued{task: t, turn: p.lastOver, over: make(chan struct{})}
	if p.open == 0 {
		q.turn = nil
		p.movedAt.Store(time.Now().UnixNano())
	}
	p.open++
	p.lastOver = q.over
	return q
}

// runHere is submit for a small task, which saves the hand-over to another goroutine if the pool is idle.
func (p *pool) runHere(t task, w *workspace) {
	p.mu.Lock()
	if p.open > 0 {
		p.mu.Unlock()
		p.submit(t)
		return
	}
	q := p.enqueue(t)
	p.mu.Unlock()
	p.run(q, w)
}

func (p *pool) work() {
	var w workspace
	for next := make([]queued, 1); ; clear(next) {
		if next = p.tasks.Take(next[:0], 1); len(next) == 0 {
			return
		}
		p.run(next[0], &w)
	}
}

func (q queued) hasTurn() bool {
	select {
	case <-q.turn:
		return true
	default:
		return q.turn == nil
	}
}

func (p *pool) run(q queued, w *workspace) {
	count, begun := q.open(w), 0
	if p.running != nil {
		p.running <- struct{}{}
		for ; begun < count; begun++ {
			q.begin(w, begun)
			q.end(w, begun)
		}
		<-p.running
	}
	for ; begun < count && w.weight < aheadBytes && !q.hasTurn(); begun++ {
		q.begin(w, begun)
	}
	if q.turn != nil {
		<-q.turn
	}
	since := time.Now()
	for from, i := 0, 0; i < count; i++ {
		if i >= begun {
			q.begin(w, i)
		}
		q.end(w, i)
		if i+1 < count && (w.weight < 2*proto.BatchBytes || i+1 < begun) && time.Since(since) < finishDelay {
			continue
		}
		p.env.Loop.Do(func() { q.finish(w, from, i+1) })
		if i+1 >= begun {
			w.reset()
		}
		from, since = i+1, time.Now()
		p.movedAt.Store(since.UnixNano())
		p.env.processed.Add(1)
	}
	clear(w.slots)
	p.mu.Lock()
	defer p.mu.Unlock()
	close(q.over)
	p.open--
	if p.open == 0 {
		p.movedAt.Store(0)
	}
}
