package flow_test

import (
	"slices"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// serveAll has a worker that takes no time pass on all that the gear will take in.
func (r *rig) serveAll(w *flow.Worker) {
	for id := int(w.Load().Delivered); ; id = int(w.Load().Delivered) {
		r.put(r.in.Room())
		items := r.deliver(w)
		if len(items) == 0 {
			return
		}
		r.answer(w, id, slices.Repeat([]proto.Answer{unchanged}, len(items))...)
	}
}

func TestLittleIsReadAheadOfASlowReaderBehindABuffer(t *testing.T) {
	const buffer, perSecond = 10_000, 1000
	r := newRig(t, flow.Policy{})
	r.out.FillsBuffer()
	w := r.serve(proto.Ready{})
	for r.settled < buffer {
		r.serveAll(w)
		r.out.Wrote(len(r.out.Take()))
	}
	if ahead := r.net.Unsettled(); ahead > buffer {
		t.Errorf("%d messages are unsettled as the buffer fills", ahead)
	}
	for range 50 {
		r.serveAll(w)
		written := min(len(r.out.Take()), perSecond/5)
		r.pass(time.Second / 5)
		r.out.Wrote(written)
	}
	if ahead := r.net.Unsettled(); ahead > 2*perSecond {
		t.Errorf("%d messages are unsettled later", ahead)
	}
}

func TestAnOutletWithAHighFixedCostStillGetsLargeBatches(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w, size := r.serve(proto.Ready{}), 0
	for _, cost := range slices.Concat([]time.Duration{time.Minute}, slices.Repeat([]time.Duration{200 * time.Millisecond}, 20)) {
		r.serveAll(w)
		size = len(r.out.Take())
		r.pass(cost)
		r.out.Wrote(size)
	}
	if size < 4096 {
		t.Errorf("its batches have %d messages", size)
	}
}

func TestABatchingWorkerGetsWhatFillsItsBatches(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{HoldMS: 1000, HoldCount: 100})
	r.put(10_000)
	equal(t, "deliveries for two batches", len(r.deliver(w)), 200)
	batch := proto.Item{Port: proto.PortOut, Message: proto.Message{Body: []byte("all")}}
	equal(t, "error", w.Emit(&proto.Emit{Items: []proto.Item{batch, batch}}, r.now), nil)
	equal(t, "more, while those wait for downstream", len(r.deliver(w)), 200)
}
