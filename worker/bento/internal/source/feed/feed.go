// Package feed is the way by which one leaf of a gear's input hands its messages to the supervisor.
package feed

import (
	"context"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A Feed addresses, counts and emits one leaf's items.
type Feed struct {
	Session *session.Session
	// Route is the one for the items' notes.
	Route string
	// Port is proto.PortSelf, unless there is nothing to come back for.
	Port  string
	Bound session.Bound
	// Counted is told of each emit: how many items it had, and how many of them went straight to Port.
	Counted func(received, sentDirect int)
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
	err := f.Session.EmitWithin(ctx, f.Bound, items, keep, done)
	if err != nil || len(items) == 0 {
		return err
	}
	if sent+failed > 0 { // The others are counted when they are delivered.
		f.Session.Count(sent+failed, 0)
	}
	f.Counted(len(items), sent)
	return nil
}

// Keep has the supervisor keep a change, after all that has been emitted so far.
// It returns once that will get there even if this process is killed.
func Keep(s *session.Session, change map[string][]byte) {
	_ = s.Emit(context.Background(), nil, change, nil) // With no items it does not wait.
	s.Flush()
}

// Join makes items one batch, and returns them.
func Join(items []proto.Item) []proto.Item {
	for i := range items {
		items[i].Joins = i > 0
	}
	return items
}
