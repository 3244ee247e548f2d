package source

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

var (
	// ErrRefused is all that an input learns of why: the real reason may quote a payload.
	ErrRefused = errors.New("the message failed")
	errStopped = errors.New("the input was stopped")
)

// An EngineLeaf is one of the engine's inputs, with whatever is inside it.
type EngineLeaf struct {
	env     Env
	path    string
	input   *service.OwnedInput
	feed    *feed.Feed
	encoder note.Encoder
	// acksOnSettle is unset for an input that cannot redeliver, which is acknowledged as soon as it has handed over.
	acksOnSettle bool

	// reading ends when it is to read without regard to the gear's queue, so as to be done soon.
	// patience ends when what it has not handed over is refused.
	reading, patience       context.Context
	endReading, endPatience context.CancelFunc

	unsettled sync.WaitGroup
	refused   atomic.Bool
}

// NewEngineLeaf builds node at path, with the processors that it has. The input begins to read at once, so
// the leaf must be Run or discarded. Its messages take route, and keepKey names it among the kept values.
func NewEngineLeaf(env Env, path, route, keepKey string, node *yaml.Node) (*EngineLeaf, error) {
	at := tree.At(node, path)
	return newEngineLeaf(env, at, keepKey, env.newFeed(at, route, env.portOf(route)), resources{})
}

func newEngineLeaf(env Env, at tree.Component, _ string, to *feed.Feed, known resources) (*EngineLeaf, error) {
	input, err := env.Builder.Input(at.Path, at.Node)
	if err != nil {
		return nil, err
	}
	l := &EngineLeaf{env: env, path: at.Path, input: input, feed: to, encoder: note.Encoder{Route: to.Route}, acksOnSettle: known.acksOnSettle(at)}
	if l.acksOnSettle {
		to.Bound = session.Ample
	}
	counted := to.Counted
	to.Counted = func(_, sentDirect int) {
		if sentDirect > 0 {
			counted(0, sentDirect) // The engine counts what it receives.
		}
	}
	l.reading, l.endReading = context.WithCancel(env.Session.Reading)
	l.patience, l.endPatience = context.WithCancel(context.Background())
	return l, nil
}

// Run implements Leaf. An input that is acknowledged on a settle ends only after the last.
func (l *EngineLeaf) Run() (finished bool) {
	for {
		batch, ack, err := l.input.ReadBatch(l.patience)
		if err != nil {
			break
		}
		l.take(batch, func(nack error) { _ = ack(context.Background(), nack) })
	}
	finished = l.reading.Err() == nil
	l.Discard()
	if l.env.Ended != nil {
		l.env.Ended(l.path)
	}
	return finished
}

func (l *EngineLeaf) take(batch service.MessageBatch, ack func(error)) {
	if len(batch) == 0 {
		ack(nil)
		return
	}
	for i, msg := range batch {
		batch[i] = withTrace(msg, l.env.Session.Config.Traced)
	}
	if l.env.Awaited != nil && l.env.Awaited(batch[0]) {
		l.serve(batch, ack)
		return
	}
	items := make([]proto.Item, len(batch))
	for i, msg := range batch {
		items[i] = l.encoder.Item(msg)
	}
	l.emit(feed.Join(items), nil, ack)
}

func (l *EngineLeaf) serve(batch service.MessageBatch, ack func(error)) {
	for _, msg := range batch {
		// A caller chooses metadata, and must not be able to pose as a gear.
		for _, key := range []string{proto.MetaError, proto.MetaID, proto.MetaPort} {
			msg.MetaDelete(key)
		}
	}
	l.env.Session.Count(len(batch), 0)
	l.unsettled.Add(1)
	l.env.Serve(l.feed.Route, batch, func(nack error) {
		defer l.unsettled.Done()
		ack(nack)
	})
}

func (l *EngineLeaf) emit(items []proto.Item, keep map[string][]byte, ack func(error)) {
	_, _ = l.feed.Credit(l.reading) // What has been read is handed over in any case.
	l.unsettled.Add(1)
	err := l.feed.Emit(l.patience, items, keep, func(refused bool) {
		l.refused.CompareAndSwap(false, refused)
		if !l.acksOnSettle {
			l.unsettled.Done()
			return
		}
		go func() {
			defer l.unsettled.Done()
			if refused {
				ack(ErrRefused)
			} else {
				ack(nil)
			}
		}()
	})
	switch {
	case err != nil:
		l.unsettled.Done()
		ack(errStopped)
	case !l.acksOnSettle:
		ack(nil)
	}
}

// Stop implements Leaf. It returns once the input has closed or ctx ends. What was handed over is acknowledged either way.
func (l *EngineLeaf) Stop(ctx context.Context) {
	l.endReading()
	err := l.input.Close(ctx)
	if err != nil {
		l.endPatience()
	}
}

// Wait implements Leaf.
func (l *EngineLeaf) Wait() { l.unsettled.Wait() }

// Discard closes an input that is not being read, and refuses what it has read. It does not wait.
func (l *EngineLeaf) Discard() {
	l.endReading()
	l.endPatience()
	go func() { _ = l.input.Close(context.Background()) }()
	go func() {
		for {
			_, ack, err := l.input.ReadBatch(context.Background())
			if err != nil {
				return
			}
			_ = ack(context.Background(), errStopped)
		}
	}()
}

// withTrace returns a copy of msg that has the trace of its W3C headers, if it came with any.
func withTrace(msg *service.Message, traced bool) *service.Message {
	parent, ok := header(msg, "Traceparent", proto.MetaTraceParent)
	if !ok {
		return msg
	}
	msg = msg.Copy() // The input may send it again.
	if fields := strings.Split(parent, "-"); len(fields) >= 4 && len(fields[1]) == 32 && strings.Trim(fields[1], "0123456789abcdef") == "" {
		msg.MetaSetMut(proto.MetaTraceID, fields[1])
	}
	if !traced {
		return msg
	}
	msg.MetaSetMut(proto.MetaTraceParent, parent)
	if state, ok := header(msg, "Tracestate", "tracestate"); ok {
		msg.MetaSetMut("tracestate", state)
	}
	return msg
}

func header(msg *service.Message, canonical, lower string) (value string, ok bool) {
	if value, ok := msg.MetaGet(canonical); ok {
		return value, true
	}
	return msg.MetaGet(lower)
}
