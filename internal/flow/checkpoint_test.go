package flow_test

import (
	"testing"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

func oneToSelf() []proto.Item {
	return []proto.Item{{Port: proto.PortSelf, Message: proto.Message{Body: []byte("a")}}}
}

func TestAnEmptyValueRemovesItsKey(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{Source: true})
	equal(t, "error", w.Emit(&proto.Emit{Keep: map[string][]byte{"a": {1}, "b": {2}}}, r.now), nil)
	equal(t, "error", w.Emit(&proto.Emit{Items: oneToSelf(), Keep: map[string][]byte{"a": {}}}, r.now), nil)
	equal(t, "keys for the next worker", len(r.gear.Kept()), 1)
	equal(t, "keys for the next run, before the settle", len(r.gear.Checkpoint().Kept), 2)
	r.deliver(w)
	r.answer(w, 0, proto.Answer{})
	equal(t, "keys for the next run", len(r.gear.Checkpoint().Kept), 1)
}

func TestABufferDoesNotAcknowledgeAnEmitWithACursor(t *testing.T) {
	for _, keep := range []map[string][]byte{nil, {"place": {1}}} {
		r := newRig(t, flow.Policy{BufferBytes: 1 << 20})
		w := r.serve(proto.Ready{Source: true})
		equal(t, "error", w.Emit(&proto.Emit{Items: oneToSelf(), Keep: keep}, r.now), nil)
		acknowledged := false
		for frames := w.NextFrames(nil, r.now); len(frames) > 0; frames = w.NextFrames(nil, r.now) {
			for _, frame := range frames {
				settle, isSettle := frame.(*proto.Settle)
				acknowledged = acknowledged || (isSettle && len(settle.Done) > 0)
			}
		}
		equal(t, "acknowledged on entry", acknowledged, keep == nil)
	}
}
