package session

import (
	"context"
	"maps"
	"sort"
	"sync/atomic"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/proto"
)

// A Bound says what holds emits back, besides credit. Each counts only the emits that were made within it.
type Bound int

const (
	// Modest allows proto.EmitBytes of unsettled emits, and as much again to the gear itself.
	Modest Bound = iota
	// Ample allows ampleBytes. It is for a source that waits for settles, whose messages a batch may hold.
	Ample
	// Eager allows proto.EmitBytes of emits to the gear itself that have not been delivered yet.
	// What is unsettled does not count, since a window may hold far more.
	Eager
	// CreditOnly is for what a gear's outputs emit, which deliveries are waiting for.
	CreditOnly
)

const (
	ampleBytes = 128 << 20
	// emitFrameBytes is where one call to Emit goes on in another frame, since a frame has a limit and a batch has none.
	emitFrameBytes = 1 << 20
)

type emits struct {
	nextID, credit uint64
	// toSelf counts the emits to proto.PortSelf.
	toSelf, selfCredit uint64
	// groups holds one entry for each call to Emit, oldest first, until it is settled.
	groups deque.Deque[*group]
	// returning holds the groups that have emits to proto.PortSelf, until those are delivered.
	returning deque.Deque[*group]
	// Emits to the gear itself have a budget of their own: they are settled only once it has emitted the others.
	modest, modestSelf, ample, undelivered int
	watch                                  atomic.Pointer[func(*proto.Deliver)]
	// told is set by the first settle frame.
	told           bool
	inherited      int
	refusedEarlier bool
}

type group struct {
	first, end, open uint64
	bytes            int
	// budget is the count that has its bytes, if any has.
	budget *int
	// away counts its emits to proto.PortSelf that have not been delivered.
	away    int
	refused []bool
	done    func(refused []bool)
}

func (g *group) refuse(from, to uint64) {
	if g.refused == nil {
		g.refused = make([]bool, g.end-g.first)
	}
	for id := from; id < to; id++ {
		g.refused[id-g.first] = true
	}
}

func (g *group) release() {
	if g.budget != nil {
		*g.budget -= g.bytes
	}
	g.budget = nil
}

// budgetOf returns the count that an emit goes to, which may be nil, and its limit.
func (s *Session) budgetOf(bound Bound, toSelf, hasFailure bool) (budget *int, limit int) {
	switch {
	case bound == Modest && (toSelf || hasFailure): // A failure may come back to be retried.
		return &s.modestSelf, proto.EmitBytes
	case bound == Modest:
		return &s.modest, proto.EmitBytes
	case bound == Ample:
		return &s.ample, ampleBytes
	case bound == Eager && toSelf:
		return &s.undelivered, proto.EmitBytes
	}
	return nil, 0
}

func (s *Session) mayEmit(budget *int, limit int) bool {
	return s.nextID < s.credit && (budget == nil || *budget < limit) && s.outboxHasRoom()
}

// Credit is CreditWithin the Modest bound.
func (s *Session) Credit(ctx context.Context, port string) (int, error) {
	return s.CreditWithin(ctx, Modest, port)
}

// CreditWithin waits until the worker may emit to port, and returns how many messages.
func (s *Session) CreditWithin(ctx context.Context, bound Bound, port string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isSelf := port == proto.PortSelf
	budget, limit := s.budgetOf(bound, isSelf, false)
	if err := s.await(ctx, func() bool { return s.mayEmit(budget, limit) && (!isSelf || s.toSelf < s.selfCredit) }); err != nil {
		return 0, err
	}
	if isSelf {
		return int(min(s.credit-s.nextID, s.selfCredit-s.toSelf)), nil
	}
	return int(s.credit - s.nextID), nil
}

// Emit is EmitWithin the Modest bound.
func (s *Session) Emit(ctx context.Context, items []proto.Item, keep map[string][]byte, done func(refused bool)) error {
	return s.EmitWithin(ctx, Modest, items, keep, done)
}

// EmitWithin waits for credit, and then queues items and keep to be accepted in one step. With no keep,
// many items may take several, though not those of one batch. What no frame can hold always does.
// When all items are settled it calls done, if that is set; done must not block.
func (s *Session) EmitWithin(ctx context.Context, bound Bound, items []proto.Item, keep map[string][]byte, done func(refused bool)) error {
	return s.EmitEach(ctx, bound, items, keep, Whole(done))
}

// Whole returns a callback for EmitEach that tells done only whether any item was refused. It returns nil for nil.
func Whole(done func(refused bool)) func(refused []bool) {
	if done == nil {
		return nil
	}
	return func(refused []bool) { done(refused != nil) }
}

// EmitEach is EmitWithin that says for each item whether it was refused, or with nil that none was.
func (s *Session) EmitEach(ctx context.Context, bound Bound, items []proto.Item, keep map[string][]byte, done func(refused []bool)) error {
	all := measure(items, keep != nil, s.Config.MaxMessage)
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := uint64(len(items)); n > 0 {
		budget, limit := s.budgetOf(bound, all.toSelf > 0, all.hasFailure)
		if err := s.await(ctx, func() bool { return s.mayEmit(budget, limit) }); err != nil {
			return err
		}
		g := &group{first: s.nextID, end: s.nextID + n, open: n, bytes: all.bytes, budget: budget, away: all.toSelf, done: done}
		s.groups.PushBack(g)
		if g.away > 0 {
			s.returning.PushBack(g)
		}
		if budget != nil {
			*budget += all.bytes
		}
	}
	frame, ok := s.lastQueued().(*proto.Emit)
	if !ok {
		frame = &proto.Emit{ID: s.nextID}
		s.queue(frame)
	}
	from := 0
	for _, cut := range all.cuts {
		frame.Items = append(frame.Items, items[from:cut]...)
		frame, from = &proto.Emit{ID: s.nextID + uint64(cut)}, cut
		s.queue(frame)
	}
	frame.Items = append(frame.Items, items[from:]...)
	if frame.Keep == nil && keep != nil {
		frame.Keep = map[string][]byte{}
	}
	maps.Copy(frame.Keep, keep)
	s.nextID += uint64(len(items))
	s.toSelf += uint64(all.toSelf)
	s.queuedBytes += all.bytes
	return nil
}

// measures are those of the items of one call to Emit.
type measures struct {
	bytes, toSelf int
	hasFailure    bool
	// cuts are the items that begin a new frame.
	cuts []int
}

// measure takes whole to mean that the items are to be accepted in one step.
func measure(items []proto.Item, whole bool, maxMessage int) (m measures) {
	// Half of a frame's limit leaves room for what is queued before the items, and for their encoding.
	mostBytes, mostItems := proto.MaxFrame(maxMessage)/2, proto.MaxItems/2
	firstOfFrame, bytesBefore := 0, 0
	for i := range items {
		item := &items[i]
		if item.Port == proto.PortSelf {
			m.toSelf++
		}
		m.hasFailure = m.hasFailure || item.Failure != nil
		size := 8 + len(item.Body) + clip(item.Failure)
		if i == 0 || !proto.SameMeta(item.Meta, items[i-1].Meta) {
			size += item.Message.Size() - len(item.Body) + len(item.Note)
		}
		inFrame := m.bytes - bytesBefore
		overflows := (i > 0 && inFrame+size > mostBytes) || i-firstOfFrame >= mostItems
		if overflows || (!whole && !item.Joins && inFrame >= emitFrameBytes) {
			m.cuts, firstOfFrame, bytesBefore = append(m.cuts, i), i, m.bytes
		}
		m.bytes += size
	}
	return m
}

// WatchDeliveries has watch called with each batch, before the worker gets it.
func (s *Session) WatchDeliveries(watch func(*proto.Deliver)) { s.watch.Store(&watch) }

// onDeliver takes the emits that have come back off the Eager bound. They come in the order in which they
// went. A dead letter, or an emit of an earlier worker, is taken for one of them, which only eases the bound.
func (s *Session) onDeliver(batch *proto.Deliver) {
	if watch := s.watch.Load(); watch != nil {
		(*watch)(batch)
	}
	back := 0
	for i := range batch.Items {
		if batch.Items[i].Port == proto.PortSelf && !batch.Items[i].Again {
			back++
		}
	}
	if back == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for back > 0 && s.returning.Len() > 0 {
		g := s.returning.Front()
		n := min(back, g.away)
		back, g.away = back-n, g.away-n
		s.dropReturned()
	}
	s.changed.Broadcast()
}

func (s *Session) dropReturned() {
	for s.returning.Len() > 0 && s.returning.Front().away == 0 {
		g := s.returning.PopFront()
		if g.budget == &s.undelivered {
			g.release()
		}
	}
}

// HasUndelivered reports whether an emit to proto.PortSelf is yet to come back.
func (s *Session) HasUndelivered() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.returning.Len() > 0
}

// Keep has the supervisor hold a value for the gear's next worker. When it
// returns, the value will get there even if this process is killed.
func (s *Session) Keep(key string, value []byte) {
	_ = s.Emit(context.Background(), nil, map[string][]byte{key: value}, nil)
	s.Flush()
}

// AwaitSettled waits until all that this worker and those before it have emitted is settled.
func (s *Session) AwaitSettled(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.await(ctx, func() bool { return s.credit > 0 && s.groups.Len() == 0 && s.inherited == 0 })
}

// AwaitInherited waits until all that the workers before this one have emitted is settled.
func (s *Session) AwaitInherited(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.await(ctx, func() bool { return s.told && s.inherited == 0 })
}

// RefusedEarlier reports, after either of those, whether any emit of the workers before this one was refused.
func (s *Session) RefusedEarlier() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusedEarlier
}

func (s *Session) onSettle(settle *proto.Settle) {
	s.mu.Lock()
	s.credit, s.inherited, s.refusedEarlier = max(s.credit, settle.Credit), settle.Inherited, settle.RefusedEarlier
	s.selfCredit, s.told = max(s.selfCredit, settle.SelfCredit), true
	settled := s.settleSpans(nil, settle.Refused, true)
	settled = s.settleSpans(settled, settle.Done, false)
	s.mu.Unlock()
	for _, g := range settled {
		g.done(g.refused)
	}
	// Only now may AwaitSettled return: its caller reads what the callbacks wrote.
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.groups.Len() > 0 && s.groups.Front().open == 0 {
		s.groups.PopFront()
	}
	s.dropReturned()
	s.changed.Broadcast()
}

// settleSpans appends the groups that the spans complete and that have a callback.
func (s *Session) settleSpans(settled []*group, spans []proto.Span, refused bool) []*group {
	for _, span := range spans {
		first, end := span.First, span.First+span.Count
		i := sort.Search(s.groups.Len(), func(i int) bool { return s.groups.At(i).end > first })
		for ; i < s.groups.Len() && s.groups.At(i).first < end; i++ {
			g := s.groups.At(i)
			if refused {
				g.refuse(max(first, g.first), min(end, g.end))
			}
			if g.open -= min(end, g.end) - max(first, g.first); g.open > 0 {
				continue
			}
			g.away = 0 // It may have been refused at once, or gone to another replica.
			g.release()
			if g.done != nil {
				settled = append(settled, g)
			}
		}
	}
	return settled
}
