package flow_test

import (
	"testing"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// BenchmarkOneMessage is a message's way from an inlet through a gear to an outlet, in frames of 512.
func BenchmarkOneMessage(b *testing.B) {
	r := newRig(b, flow.Policy{KeepOrder: true})
	w := r.serve(proto.Ready{Concurrency: 1024})
	message, receipts := proto.Message{ID: proto.NewUUID(epoch), Body: make([]byte, 100)}, make([]flow.Receipt, 512)
	answers := make([]proto.Answer, len(receipts))
	for i := range answers {
		answers[i] = unchanged
	}
	b.ReportAllocs()
	b.ResetTimer()
	var frames []proto.Frame
	for r.settled < b.N {
		count := min(len(receipts), b.N-r.settled)
		for i := range count {
			receipts[i] = flow.Receipt{Source: r}
			r.in.Put(proto.PortIn, &message, &receipts[i], r.now)
		}
		frames = w.NextFrames(frames[:0], r.now)
		r.answer(w, r.settled, answers[:count]...)
		r.out.Wrote(len(r.out.Take()))
	}
}
