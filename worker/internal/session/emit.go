package session

import (
	"context"
	"maps"
	"sort"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/proto"
)

// emitFrameBytes is where one call to Emit goes on in another frame, since a frame has a limit and a batch has none.
const emitFrameBytes = 1 << 20

type emits struct {
	nextID, credit uint64
	// toSelf counts the emits to proto.PortSelf.
	toSelf, selfCredit uint64
	// groups holds one entry for each call to Emit, oldest first, until it is settled.
	groups deque.Deque[*group]
	// Emits to the gear itself have a budget of their own: they are settled only once it has emitted the others.
	unsettledBytes, unsettledSelfBytes int
	inherited                          int
	refusedEarlier                     bool
}

type group struct {
	first, end, open uint64
	bytes            int
	// budget is the count that has its bytes.
	budget  *int
	refused bool
	done    func(refused bool)
}

func (s *Session) budgetOf(port string) *int {
	if port == proto.PortSelf {
		return &s.unsettledSelfBytes
	}
	return &s.unsettledBytes
}

func (s *Session) mayEmit(budget *int) bool {
	return s.nextID < s.credit && *budget < proto.EmitBytes && s.outboxHasRoom()
}

// Credit waits until the worker may emit to port, and returns how many messages.
func (s *Session) Credit(ctx context.Context, port string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	budget, isSelf := s.budgetOf(port), port == proto.PortSelf
	if err := s.await(ctx, func() bool { return s.mayEmit(budget) && (!isSelf || s.toSelf < s.selfCredit) }); err != nil {
		return 0, err
	}
	if isSelf {
		return int(min(s.credit-s.nextID, s.selfCredit-s.toSelf)), nil
	}
	return int(s.credit - s.nextID), nil
}

// Emit waits for credit, and then queues items and keep to be accepted in one
// step; with no keep, a large batch may take several.
// When all items are settled it calls done, if that is set; done must not block.
func (s *Session) Emit(ctx context.Context, items []proto.Item, keep map[string][]byte, done func(refused bool)) error {
	// cuts are the items that begin a new frame. With keep there are none: it must be accepted with all of them.
	var cuts []int
	size, lastCut, toSelf, budget := 0, 0, uint64(0), &s.unsettledBytes
	for i := range items {
		if items[i].Port == proto.PortSelf {
			toSelf++
		}
		if items[i].Port == proto.PortSelf || items[i].Failure != nil { // A failure may come back to be retried.
			budget = &s.unsettledSelfBytes
		}
		if keep == nil && size-lastCut >= emitFrameBytes {
			cuts, lastCut = append(cuts, i), size
		}
		size += 8 + len(items[i].Body) + clip(items[i].Failure)
		if i == 0 || !proto.SameMeta(items[i].Meta, items[i-1].Meta) {
			size += items[i].Size() - len(items[i].Body)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := uint64(len(items)); n > 0 {
		if err := s.await(ctx, func() bool { return s.mayEmit(budget) }); err != nil {
			return err
		}
		s.groups.PushBack(&group{first: s.nextID, end: s.nextID + n, open: n, bytes: size, budget: budget, done: done})
	}
	frame, ok := s.lastQueued().(*proto.Emit)
	if !ok {
		frame = &proto.Emit{ID: s.nextID}
		s.queue(frame)
	}
	from := 0
	for _, cut := range cuts {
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
	s.toSelf += toSelf
	*budget += size
	s.queuedBytes += size
	return nil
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

// RefusedEarlier reports, after AwaitSettled, whether any emit of the workers before this one was refused.
func (s *Session) RefusedEarlier() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusedEarlier
}

func (s *Session) onSettle(settle *proto.Settle) {
	s.mu.Lock()
	s.credit, s.inherited, s.refusedEarlier = max(s.credit, settle.Credit), settle.Inherited, settle.RefusedEarlier
	s.selfCredit = max(s.selfCredit, settle.SelfCredit)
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
	s.changed.Broadcast()
}

// settleSpans appends the groups that the spans complete and that have a callback.
func (s *Session) settleSpans(settled []*group, spans []proto.Span, refused bool) []*group {
	for _, span := range spans {
		first, end := span.First, span.First+span.Count
		i := sort.Search(s.groups.Len(), func(i int) bool { return s.groups.At(i).end > first })
		for ; i < s.groups.Len() && s.groups.At(i).first < end; i++ {
			g := s.groups.At(i)
			g.refused = g.refused || refused
			if g.open -= min(end, g.end) - max(first, g.first); g.open > 0 {
				continue
			}
			*g.budget -= g.bytes
			if g.done != nil {
				settled = append(settled, g)
			}
		}
	}
	return settled
}
