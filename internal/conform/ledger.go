package conform

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
)

// ledger holds what has been said, and the rules that every frame must keep. It does no I/O.
type ledger struct {
	hello bool
	ready *proto.Ready

	// The ids from firstID up to nextID have been delivered, and those in open await their answers.
	firstID, nextID uint64
	open            map[uint64]bool

	emitted, settled, credit uint64
	// rationed leaves credit to the check. Otherwise there is always some.
	rationed bool
	ended    bool
}

// window is how far ahead of its emits a worker's credit is kept.
const window = 256

// deliver returns the fields of a frame that carries messages, and counts them as owed.
func (l *ledger) deliver(messages ...any) fields {
	first, fluxIDs := l.nextID, []byte{}
	for range messages {
		id := proto.NewUUID(time.Now())
		fluxIDs = append(fluxIDs, id[:]...)
		l.open[l.nextID] = true
		l.nextID++
	}
	return fields{"id": first, "flux_ids": fluxIDs, "messages": messages}
}

func (l *ledger) owed() string {
	return fmt.Sprintf("%d of %d ids are unanswered, from id %d", len(l.open), l.nextID-l.firstID, slices.Min(slices.Collect(maps.Keys(l.open))))
}

func (l *ledger) settleIsDue() bool {
	return l.ready != nil && !l.rationed && (l.credit == 0 || l.emitted > l.settled)
}

// settle returns the fields of a frame that settles all emits so far, and grants credit.
func (l *ledger) settle(credit uint64) fields {
	settle := fields{"credit": credit}
	if l.emitted > l.settled {
		settle["done"] = []proto.Span{{First: l.settled, Count: l.emitted - l.settled}}
	}
	l.settled, l.credit = l.emitted, credit
	return settle
}

func (l *ledger) judge(frame proto.Frame) error {
	switch f := frame.(type) {
	case *proto.Fault:
		if f.Fatal {
			return hint.Wrap(fmt.Errorf("it says that it cannot work: %s", f.Text), cmp.Or(string(f.Hint), "if it wants settings, give them with --settings"))
		}
	case *proto.Hello:
		return l.onHello(f)
	case *proto.Configure, *proto.Deliver, *proto.Settle, *proto.Drain, *proto.Finish:
		return hint.Wrap(fmt.Errorf("it sent a %s frame, which only a supervisor may", f.Kind()), "a plain command needs type exec, and no conform")
	}
	if !l.hello {
		return hint.Wrap(fmt.Errorf("its first frame was %q", frame.Kind()), sayHello)
	}
	switch f := frame.(type) {
	case *proto.Ready:
		if l.ready != nil {
			return hint.New("it sent ready twice", "send it once, when set-up is done")
		}
		l.ready = f
	case *proto.Result:
		return l.onResult(f)
	case *proto.Emit:
		return l.onEmit(f)
	case *proto.End:
		l.ended = true
	}
	return nil
}

var sayHello = fmt.Sprintf(`start with ["hello", {"protocol": %d}]`, proto.Version)

func (l *ledger) onHello(hello *proto.Hello) error {
	if hello.Protocol != proto.Version {
		return hint.Wrap(fmt.Errorf("it speaks protocol version %d, and this gearbox speaks %d", hello.Protocol, proto.Version), sayHello)
	}
	l.hello = true
	return nil
}

func (l *ledger) onResult(result *proto.Result) error {
	const cure = "the answers of a result are for the ids id, id+1 and so on, as are the messages of a deliver frame; ids need 64 bits"
	for i := range result.Answers {
		switch id := result.ID + uint64(i); {
		case l.open[id]:
			delete(l.open, id)
		case id >= l.firstID && id < l.nextID:
			return hint.Wrap(fmt.Errorf("it answered id %d twice", id), cure)
		default:
			return hint.Wrap(fmt.Errorf("it answered id %d, which it was never given", id), cure)
		}
	}
	return nil
}

func (l *ledger) onEmit(emit *proto.Emit) error {
	switch {
	case l.ready == nil:
		return hint.New("it emitted before ready", "send ready, then wait for a settle frame with credit")
	case emit.ID != l.emitted:
		return hint.Wrap(fmt.Errorf("it emitted id %d where %d was due", emit.ID, l.emitted), "count the messages that you emit from 0, and give each frame the id of its first")
	case len(emit.Items) > 0 && emit.ID >= l.credit:
		return hint.Wrap(fmt.Errorf("it emitted id %d with a credit of %d", emit.ID, l.credit), "credit starts at 0, and is the first id that may not be emitted; wait for a settle frame to raise it")
	}
	l.emitted += uint64(len(emit.Items))
	return nil
}
