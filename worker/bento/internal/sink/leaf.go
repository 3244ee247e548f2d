package sink

import (
	"context"
	"errors"
	"slices"

	"github.com/gammazero/deque"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// ErrClosed is the refusal of an output that has been closed.
var ErrClosed = errors.New("the output was closed")

// engineOutput is a benthos.Output.
type engineOutput interface {
	Start(room int)
	Write(batch service.MessageBatch, done func([]error))
	Connection() (connected bool, err error)
	Wait()
	Close(ctx context.Context, abandon bool)
}

// leaf is an output that the engine runs.
type leaf struct {
	tree   *Tree
	path   string
	output engineOutput
	// fields are those that are interpolated. A message on which one fails can never be written.
	fields []*service.InterpolatedString

	// room is how many writes the engine is given at once.
	room int
	// coalesces is set where the writes that are waiting may go as one.
	coalesces bool
	// keepsOrder is set where no write may overtake one that is to be retried.
	keepsOrder bool
	latch      latch
	// behind counts the writes that were waiting when the latch closed. None of them is a retry, though it may be another part of the refused input.
	behind int

	waiting deque.Deque[write]
	sent    map[*write]bool
}

func (l *leaf) Write(batch service.MessageBatch, done Done) {
	l.tree.env.Loop.UnderWay(1)
	l.waiting.PushBack(write{batch, done})
	if !l.coalesces {
		l.feed()
	} else if l.waiting.Len() == 1 {
		l.tree.env.Loop.Defer(l.feed) // The rest of this turn's writes go with it.
	}
}

// A write that coalesces stops growing at either of these.
const coalescedCount, coalescedBytes = 1000, 1 << 20

// next takes the write that is to go now. It returns nil if that has been turned back.
func (l *leaf) next() *write {
	var taken []write
	for count, size := 0, 0; l.waiting.Len() > 0 && count < coalescedCount && size < coalescedBytes; {
		w := l.waiting.PopFront()
		if len(taken) == 0 && l.turnsBack(w.batch) { // The latch is open for any that follow one which has passed it.
			l.tree.env.Loop.UnderWay(-1)
			w.done(All(len(w.batch), job.ErrUntried))
			return nil
		}
		taken = append(taken, w)
		if !l.coalesces {
			break
		}
		for _, msg := range w.batch {
			body, _ := msg.AsBytes() // It has no errors.
			count, size = count+1, size+len(body)
		}
	}
	l.tree.env.Loop.UnderWay(1 - len(taken))
	return asOne(taken)
}

func asOne(writes []write) *write {
	if len(writes) == 1 {
		return &writes[0]
	}
	batch := make(service.MessageBatch, 0, len(writes))
	for _, w := range writes {
		batch = append(batch, w.batch...)
	}
	return &write{batch, func(refusals []error) {
		for _, w := range writes {
			var own []error
			if refusals != nil {
				own, refusals = slices.Clip(refusals[:len(w.batch)]), refusals[len(w.batch):]
			}
			if !slices.ContainsFunc(own, func(refusal error) bool { return refusal != nil }) {
				own = nil
			}
			w.done(own)
		}
	}}
}

func (l *leaf) feed() {
	for len(l.sent) < l.room && l.waiting.Len() > 0 {
		w := l.next()
		if w == nil {
			continue
		}
		if len(l.sent) == 0 {
			l.tree.env.Watch.Writing(l, true)
		}
		l.sent[w] = true
		batch := w.batch
		if l.fields != nil {
			batch = batch.Copy() // An output may change its messages.
		}
		l.output.Write(batch, func(refusals []error) { l.tree.env.Loop.Post(func() { l.ended(w, refusals) }) })
	}
}

func (l *leaf) turnsBack(batch service.MessageBatch) bool {
	wasBehind := l.behind > 0
	l.behind = max(0, l.behind-1)
	if !l.latch.isClosed() {
		return false
	}
	inputs := inputsOf(batch)
	if wasBehind && !slices.ContainsFunc(inputs, proto.UUID.IsZero) {
		l.latch.close(inputs)
		return true
	}
	return l.latch.holdsBack(inputs)
}

func (l *leaf) ended(w *write, refusals []error) {
	if !l.sent[w] {
		return
	}
	e := l.tree.env
	delete(l.sent, w)
	defer l.feed()
	e.Loop.UnderWay(-1)
	e.Watch.Writing(l, len(l.sent) > 0)
	if refusals == nil {
		e.Watch.Wrote(len(w.batch), true)
		w.done(nil)
		return
	}
	written := 0
	for _, refusal := range refusals {
		if refusal == nil {
			written++
		}
	}
	if written > 0 {
		e.Watch.Wrote(written, true)
	}
	e.Watch.Refused(worstOf(refusals))
	// Where an output sends its batch as one, a bad message spoils it for all, and only that one is past hope.
	for i, refusal := range refusals {
		if refusal != nil && l.isUnwritable(w.batch, i) {
			refusals[i] = job.Final(refusal)
		}
	}
	if l.keepsOrder && !job.IsFinal(worstOf(refusals)) {
		l.latch.close(inputsOf(w.batch))
		l.behind = l.waiting.Len()
	}
	w.done(refusals)
}

func (l *leaf) isUnwritable(batch service.MessageBatch, index int) bool {
	return slices.ContainsFunc(l.fields, func(field *service.InterpolatedString) bool {
		_, err := field.TryBytes(batch[index])
		return err != nil
	})
}

// abandon refuses all that it has in hand, and reports whether there was anything.
func (l *leaf) abandon() bool {
	writes := slices.Collect(l.waiting.Iter())
	for w := range l.sent {
		writes = append(writes, *w)
	}
	l.waiting.Clear()
	clear(l.sent)
	l.tree.env.Loop.UnderWay(-len(writes))
	l.tree.env.Watch.Writing(l, false)
	for _, w := range writes {
		w.done(All(len(w.batch), ErrClosed))
	}
	return len(writes) > 0
}

func (l *leaf) close(ctx context.Context, abandoned bool) { l.output.Close(ctx, abandoned) }

// Connection implements holdup.Leaf.
func (l *leaf) Connection() (connected bool, err error) {
	if l.tree.env.RemoteIsDown != nil && l.tree.env.RemoteIsDown(l.path) {
		return false, nil
	}
	return l.output.Connection()
}
