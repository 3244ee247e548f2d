package session_test

import (
	"slices"
	"testing"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

func itemsTo(port string, n int) []proto.Item {
	all := items(n, maxMessage)
	for i := range all {
		all[i].Port = port
	}
	return all
}

func (p *peer) mayEmit(bound session.Bound, port string) bool {
	p.Flush()
	_, err := p.CreditWithin(expired, bound, port)
	return err == nil
}

func TestEagerEmitsAreBoundedUntilTheyAreDeliveredOrSettled(t *testing.T) {
	const n = proto.EmitBytes / maxMessage
	p := connect(t)
	p.tell(&proto.Settle{Credit: 1000, SelfCredit: 1000})
	for _, release := range []proto.Frame{
		&proto.Deliver{Items: slices.Repeat([]proto.Item{{Port: proto.PortSelf}}, n)},
		&proto.Settle{Refused: []proto.Span{{First: n, Count: n}}},
	} {
		p.must(p.EmitWithin(expired, session.Eager, itemsTo(proto.PortSelf, n), nil, nil))
		if p.mayEmit(session.Eager, proto.PortSelf) || !p.HasUndelivered() {
			t.Fatal("it may emit with too much undelivered")
		}
		if !p.mayEmit(session.Eager, proto.PortOut) || !p.mayEmit(session.Ample, proto.PortSelf) || !p.mayEmit(session.CreditOnly, proto.PortOut) {
			t.Fatal("other emits are held back too")
		}
		if _, delivers := release.(*proto.Deliver); delivers {
			p.must(p.conn.Send(release))
			<-p.delivered
		} else {
			p.tell(release)
		}
		if !p.mayEmit(session.Eager, proto.PortSelf) || p.HasUndelivered() {
			t.Fatalf("it may not emit after %s", release.Kind())
		}
	}
}

func TestUnsettledBytesHoldBackAnAmpleSourceLateAndOutputsNever(t *testing.T) {
	p := connect(t)
	go func() {
		for range p.frames {
			continue
		}
	}()
	p.tell(&proto.Settle{Credit: 1000})
	p.must(p.EmitWithin(expired, session.CreditOnly, itemsTo(proto.PortOut, 20), nil, nil))
	for range 2 {
		if !p.mayEmit(session.Ample, proto.PortOut) {
			t.Fatal("it is held back early")
		}
		p.must(p.EmitWithin(expired, session.Ample, itemsTo(proto.PortOut, 64), nil, nil))
	}
	if p.mayEmit(session.Ample, proto.PortOut) || !p.mayEmit(session.CreditOnly, proto.PortOut) {
		t.Fatal("128 MiB do not hold back the source alone")
	}
}

func TestBatchIsCutOnlyWhereNoFrameCouldHoldIt(t *testing.T) {
	p := connect(t)
	p.tell(&proto.Settle{Credit: 1000})
	for n, whole := range map[int]bool{10: true, 40: false} {
		batch := itemsTo(proto.PortSelf, n)
		for i := range batch[1:] {
			batch[i+1].Joins = true
		}
		p.must(p.EmitWithin(t.Context(), session.Ample, batch, map[string][]byte{"k": {1}}, nil))
		for left := n; left > 0; {
			emit := (<-p.frames).(*proto.Emit)
			left -= len(emit.Items)
			if (len(emit.Items) == n) != whole || (len(emit.Keep) > 0) != (left == 0) {
				t.Fatalf("of %d items a frame has %d, with %d left, and keeps %v", n, len(emit.Items), left, emit.Keep)
			}
		}
	}
}
