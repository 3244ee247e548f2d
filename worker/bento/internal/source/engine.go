package source

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/inside"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/repeat"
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
	// marks is nil unless the input reads the same again in each worker. poison is nil unless it may.
	marks  *repeat.Marks
	poison *repeat.Poison
	// holdsCopy, if set, goes with each emit. It keeps a memory buffer from acknowledging what the input would then delete.
	holdsCopy map[string][]byte
	ending    ending

	// reading ends when it is to read without regard to the gear's queue, so as to be done soon.
	// patience ends when what it has not handed over is refused.
	reading, patience       context.Context
	endReading, endPatience context.CancelFunc

	unacked sync.WaitGroup
}

// newEngineLeaf builds an input that begins to read at once, so the leaf must be Run or discarded.
// keepKey names it among the kept values.
func newEngineLeaf(env Env, at tree.Component, keepKey string, to *feed.Feed, known resources) (*EngineLeaf, error) {
	for _, inner := range known.within(at) {
		if label := tree.Text(inner.Node, "label"); known.byLabel[label].Node == inner.Node {
			if err := env.Builder.StartInput(label); err != nil {
				return nil, err
			}
		}
	}
	input, err := env.Builder.Input(at.Path, at.Node)
	if err != nil {
		return nil, err
	}
	l := &EngineLeaf{env: env, path: at.Path, input: input, feed: to, encoder: note.Encoder{Route: to.Route}, acksOnSettle: known.acksOnSettle(at)}
	l.ending.within(known.within(at))
	if l.acksOnSettle {
		to.Bound = session.Ample
	}
	if slices.ContainsFunc(known.within(at), deletesFiles) {
		l.holdsCopy = map[string][]byte{keepKey + " deletes": {}}
	}
	if known.rereads(at) {
		l.marks = repeat.NewMarks(keepKey, env.kept())
	}
	if known.mayRepeat(at) && to.Port == proto.PortSelf {
		l.poison = env.Poison()
	}
	counted := to.Counted
	to.Counted = func(_, sentDirect int) {
		if sentDirect > 0 {
			counted(0, sentDirect) // The engine counts what it receives.
		}
	}
	l.reading, l.endReading = context.WithCancel(env.reading())
	l.patience, l.endPatience = context.WithCancel(context.Background())
	return l, nil
}

// Run implements Leaf. An input that is acknowledged on a settle ends only after the last.
func (l *EngineLeaf) Run() (finished bool) {
	if l.marks == nil {
		l.poison.AwaitVerdicts(l.reading) // Before the first read, which starts the clock of a caller or a broker.
	}
	for {
		batch, ack, err := l.input.ReadBatch(l.patience)
		if err != nil {
			break
		}
		l.ending.taking(batch)
		l.take(batch, func(nack error) { _ = ack(context.Background(), nack) })
		l.ending.taken()
	}
	finished = l.reading.Err() == nil
	if finished && l.marks != nil { // Otherwise what is held has not been read to the end of its proof, and will be again.
		l.emitUnproved(l.marks.Rest())
		finished = l.patience.Err() == nil
	}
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
	benthos.MarkFinalAsBento(batch[0])
	isAwaited := l.env.Awaited != nil && l.env.Awaited(batch[0])
	if isAwaited && !slices.ContainsFunc(batch, inside.IsConvicted) {
		l.serve(batch, ack)
		return
	}
	items := make([]proto.Item, 0, len(batch))
	for _, msg := range batch {
		var hasFailed bool
		items, hasFailed = l.env.Inside.Failed(items, msg)
		if !hasFailed && !isAwaited {
			items = append(items, l.encoder.Item(msg))
		}
	}
	switch {
	case isAwaited: // All its callers are to send again.
		l.emit(items, nil, func(error) { ack(ErrRefused) })
	case len(items) == 0:
		ack(nil)
	case batch[0].Context().Value(linked.Apart{}) != nil:
		l.emitApart(items, ack)
	case l.marks == nil:
		l.emit(items, nil, ack)
	default:
		l.emitUnproved(l.marks.Check(items))
		ack(nil)
	}
}

func (l *EngineLeaf) emitUnproved(batches [][]proto.Item) {
	for _, items := range batches {
		if l.patience.Err() != nil {
			return
		}
		if l.marks.Differs() {
			l.poison.AwaitVerdicts(l.reading)
		}
		l.emit(items, l.marks.Add(items), func(error) {})
	}
}

func (l *EngineLeaf) serve(batch service.MessageBatch, ack func(error)) {
	for _, msg := range batch {
		// A caller chooses metadata, and must not be able to pose as a gear.
		for _, key := range []string{proto.MetaError, proto.MetaID, proto.MetaPort} {
			msg.MetaDelete(key)
		}
	}
	l.env.Session.Count(len(batch), 0)
	l.unacked.Add(1)
	l.env.Serve(l.feed.Route, batch, func(nack error) {
		defer l.unacked.Done()
		ack(nack)
	})
}

// emit hands over items as one batch.
func (l *EngineLeaf) emit(items []proto.Item, keep map[string][]byte, ack func(error)) {
	l.failPoison(items)
	feed.Join(items)
	l.send(items, keep, ack, func([]bool) error { return ErrRefused })
}

// emitApart hands over items that a connector has read together, each with a fate of its own.
func (l *EngineLeaf) emitApart(items []proto.Item, ack func(error)) {
	l.failPoison(items)
	l.send(items, nil, ack, func(refused []bool) error { return linked.Refusals(refused) })
}

func (l *EngineLeaf) failPoison(items []proto.Item) {
	for i := range items {
		isPoison := l.poison.Take(l.feed.Route, items[i].Body)
		if isPoison {
			feed.Fail(&items[i], "a message just like it has killed earlier workers, and its input has started over", l.path)
		}
	}
}

func (l *EngineLeaf) send(items []proto.Item, keep map[string][]byte, ack func(error), nackOf func(refused []bool) error) {
	if len(keep) == 0 {
		keep = l.holdsCopy
	}
	_, _ = l.feed.Credit(l.reading) // What has been read is handed over in any case.
	if !l.acksOnSettle {
		ack(stoppedIf(l.feed.Emit(l.patience, items, keep, nil)))
		return
	}
	l.unacked.Add(1)
	answer := func(nack error) {
		defer l.unacked.Done()
		ack(nack)
	}
	err := l.feed.EmitEach(l.patience, items, keep, func(refused []bool) {
		if refused != nil {
			go answer(nackOf(refused))
		} else {
			go answer(nil)
		}
	})
	if err != nil {
		answer(errStopped)
	}
}

func stoppedIf(err error) error {
	if err != nil {
		return errStopped
	}
	return nil
}

// Stop implements Leaf. It returns once the input has closed or ctx ends. What was handed over is acknowledged either way.
func (l *EngineLeaf) Stop(ctx context.Context) {
	l.endReading()
	if l.env.Session.Reading.Err() != nil {
		l.ending.await(ctx, l.patience.Done())
	}
	err := l.input.Close(ctx)
	if err != nil {
		l.endPatience()
	}
}

// Wait implements Leaf.
func (l *EngineLeaf) Wait() { l.unacked.Wait() }

// Forget drops, after Run, what the supervisor keeps for an input that no worker will read again.
func (l *EngineLeaf) Forget() {
	if l.marks != nil {
		l.env.keep(l.marks.Clear())
	}
}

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
