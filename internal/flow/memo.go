package flow

import (
	"github.com/gearbox-project/gearbox/proto"
)

// A sender whose message is refused sends it again as a new one. A gear that has stored the first, as dedupe
// does, would filter the second. So it leaves a memo with the receipt, and gets that back on a refusal.

type memo struct {
	gear *Gear
	note []byte
	next *memo
}

// isRefusable reports whether a refusal may make the message come again under another ID.
func (n *Net) isRefusable(r *Receipt) bool {
	return r.Stored == nil && (r.awaited || r.wantsAck || r.Returnable || n.rejects)
}

// Remember takes a remember frame. An error means that the worker broke the protocol.
func (w *Worker) Remember(frame *proto.Remember) error {
	for _, m := range frame.Memos {
		d, err := w.held.find(m.ID)
		if err != nil {
			return err
		}
		if w.gear.net.isRefusable(d.Receipt) {
			d.Receipt.memos = &memo{gear: w.gear, note: m.Note, next: d.Receipt.memos}
		}
	}
	return nil
}

// handBackMemos comes before the source is told, so each worker has them ahead of what the source sends next.
func (r *Receipt) handBackMemos() {
	for m := r.memos; m != nil && r.refusal != nil; m = m.next {
		m.gear.forget(m.note)
	}
	r.memos = nil
}

// forget tells every worker, since they may share a store and any may get the message next.
func (g *Gear) forget(notes ...[]byte) {
	for _, w := range g.workers {
		w.toForget = append(w.toForget, notes...)
	}
	if len(g.workers) == 0 {
		g.toForget = append(g.toForget, notes...)
	}
	g.wake()
}

func (w *Worker) nextForget() *proto.Forget {
	if len(w.toForget) == 0 || w.stage == Finishing {
		return nil
	}
	count := 0
	for size := 0; count < len(w.toForget) && size < proto.BatchBytes; count++ {
		size += 1 + len(w.toForget[count])
	}
	frame := &proto.Forget{Notes: w.toForget[:count]}
	w.toForget = w.toForget[count:]
	return frame
}
