// Package feed is the way by which one leaf of a gear's input hands its messages to the supervisor.
package feed

import (
	"context"
	"slices"
	"sync"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A Feed addresses, counts and emits one leaf's items.
type Feed struct {
	Session *session.Session
	// Member is nil unless the leaf is part of one.
	Member *Member
	// Route is the one for the items' notes.
	Route string
	// Port is proto.PortSelf, unless there is nothing to come back for.
	Port  string
	Bound session.Bound
	// Counted is told of each emit: how many items it had, and how many of them went straight to Port.
	Counted func(received, sentDirect int)

	mu sync.Mutex
	// open counts the unsettled emits. settled, if anybody waits, is closed when there are none.
	open    int
	settled chan struct{}
	refused bool
}

// Credit waits until the leaf may emit, and returns how many messages.
func (f *Feed) Credit(ctx context.Context) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return f.Session.CreditWithin(ctx, f.Bound, f.Port)
}

// Emit takes items that are addressed to proto.PortSelf or have a Failure. The rest is as in Session.Emit.
func (f *Feed) Emit(ctx context.Context, items []proto.Item, keep map[string][]byte, done func(refused bool)) error {
	return f.EmitEach(ctx, items, keep, session.Whole(done))
}

// EmitEach is Emit with the callback of Session.EmitEach.
func (f *Feed) EmitEach(ctx context.Context, items []proto.Item, keep map[string][]byte, done func(refused []bool)) error {
	offered := len(items)
	items, keep = f.Member.take(items, keep)
	if len(items) == 0 && offered > 0 && done != nil {
		defer done(nil)
	}
	var sent, failed int
	for i := range items {
		item := &items[i]
		// Past that size not even the dead-letter store takes it, and no frame might.
		item.Body = item.Body[:min(len(item.Body), proto.LargestMaxMessage+1)]
		switch {
		case item.Failure != nil:
			failed++
		case f.Port == proto.PortSelf:
		case item.Meta[proto.MetaError] != "":
			item.Joins = false
		default:
			item.Port, item.Note, item.Joins = f.Port, "", false
			sent++
		}
	}
	if len(items) == 0 {
		return f.Session.Emit(ctx, nil, keep, nil)
	}
	f.count(1, false)
	err := f.Session.EmitEach(ctx, f.Bound, items, keep, func(refused []bool) {
		if done != nil {
			done(refused)
		}
		f.count(-1, refused != nil)
	})
	if err != nil {
		f.count(-1, true)
		return err
	}
	if sent+failed > 0 { // The others are counted when they are delivered.
		f.Session.Count(sent+failed, 0)
	}
	f.Counted(len(items), sent)
	return nil
}

func (f *Feed) count(change int, refused bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open, f.refused = f.open+change, f.refused || refused
	if f.open == 0 && f.settled != nil {
		close(f.settled)
		f.settled = nil
	}
}

// AwaitSettled waits until all that the leaf has emitted is settled, and reports whether any of it was refused.
func (f *Feed) AwaitSettled(ctx context.Context) (refused bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.open > 0 {
		if err := ctx.Err(); err != nil {
			return f.refused, err
		}
		if f.settled == nil {
			f.settled = make(chan struct{})
		}
		settled := f.settled
		f.mu.Unlock()
		select {
		case <-settled:
		case <-ctx.Done():
		}
		f.mu.Lock()
	}
	return f.refused, nil
}

// WhileSettling returns a context that ends if the worker is told to finish while its gear has yet
// to take some of its emits. Those are for its successor, which may not start before it has gone.
func WhileSettling(s *session.Session) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	context.AfterFunc(s.Working, func() {
		if s.HasUndelivered() {
			cancel()
		}
	})
	return ctx
}

// Keep has the supervisor keep a change, after all that has been emitted so far.
// It returns once that will get there even if this process is killed.
func Keep(s *session.Session, change map[string][]byte) {
	_ = s.Emit(context.Background(), nil, change, nil) // With no items it does not wait.
	s.Flush()
}

// Join makes items one batch. Those that have failed already go ahead, since they are no part of it.
func Join(items []proto.Item) {
	if len(items) < 2 {
		return
	}
	slices.SortStableFunc(items, func(a, b proto.Item) int { return rank(&a) - rank(&b) })
	for i := range items {
		items[i].Joins = i > 0 && items[i-1].Failure == nil
	}
}

func rank(item *proto.Item) int {
	if item.Failure != nil {
		return 0
	}
	return 1
}

// Fail hands an item over as one that the gear has failed on. at must quote no payload.
func Fail(item *proto.Item, reason, at string) {
	item.Port, item.Failure = proto.PortError, &proto.Failure{Reason: proto.Text(reason), At: proto.Text(at)}
}
