package flow

import (
	"crypto/sha256"

	"github.com/gearbox-project/gearbox/proto"
)

// A sender whose message is refused sends it again as a new one. A gear that has stored the first, as dedupe
// does, would filter the second. So it leaves a memo with the receipt, and gets that back on a refusal.

// recentRefusals is more memos than can be refused while a delivery that follows one of them is with a worker.
const recentRefusals = 1 << 15

type memoID [16]byte

func idOf(data []byte) memoID {
	sum := sha256.Sum256(data)
	return memoID(sum[:])
}

// memos are one gear's.
type memos struct {
	// open has the receipt of each whose message is unsettled.
	open map[memoID]*Receipt
	// refused and refusedBefore have the last that were refused.
	refused, refusedBefore map[memoID]bool
	// toForget holds those that came back while the gear had no worker.
	toForget [][]byte
}

// remembered is a receipt's part in this.
type remembered struct {
	// order rises from one receipt to the next.
	order     uint64
	memos     []memo
	followers []*Receipt
}

type memo struct {
	gear *Gear
	data []byte
}

// isRefusable reports whether a refusal may make the message come again under another ID.
func (n *Net) isRefusable(r *Receipt) bool {
	return r.Stored == nil && (r.awaited || r.wantsAck || r.Returnable || (n.rejects && !r.isBuffered()))
}

func (n *Net) rememberedOf(r *Receipt) *remembered {
	if r.remembered == nil {
		n.remembering++
		r.remembered = &remembered{order: n.remembering}
	}
	return r.remembered
}

// Remember takes a remember frame. An error means that the worker broke the protocol.
func (w *Worker) Remember(frame *proto.Remember) error {
	err := w.eachRefusable(frame.Memos, w.gear.remember)
	if err != nil {
		return err
	}
	return w.eachRefusable(frame.Follow, w.gear.follow)
}

func (w *Worker) eachRefusable(all []proto.Memo, take func(*Receipt, []byte)) error {
	for _, m := range all {
		d, err := w.held.find(m.ID)
		if err != nil {
			return err
		}
		if w.gear.net.isRefusable(d.Receipt) {
			take(d.Receipt, m.Data)
		}
	}
	return nil
}

func (g *Gear) remember(r *Receipt, data []byte) {
	if g.memos.open == nil {
		g.memos.open = map[memoID]*Receipt{}
	}
	if id := idOf(data); g.memos.open[id] == nil { // A retry says the same again.
		g.memos.open[id] = r
		of := g.net.rememberedOf(r)
		of.memos = append(of.memos, memo{gear: g, data: data})
	}
}

// follow gives r the fate of the message that left a memo.
func (g *Gear) follow(r *Receipt, data []byte) {
	id := idOf(data)
	// Only an earlier one is waited for, or two could wait for each other.
	if first := g.memos.open[id]; first != nil && first.remembered.order < g.net.rememberedOf(r).order {
		r.claims++
		first.remembered.followers = append(first.remembered.followers, r)
	}
	if g.memos.refused[id] || g.memos.refusedBefore[id] {
		r.Refuse(&Failure{Gear: g.name, Kind: KindRefused, Reason: "it is a duplicate of a message that has been refused"})
	}
}

// settleMemos comes before r's source is told, so each worker has them ahead of what that sends next.
func (n *Net) settleMemos(r *Receipt) {
	of := r.remembered
	r.remembered = nil
	for _, m := range of.memos {
		g, id := m.gear, idOf(m.data)
		delete(g.memos.open, id)
		if r.refusal != nil {
			g.memos.noteRefusal(id)
			g.forget(m.data)
		}
		if len(g.memos.open) == 0 {
			g.review()
		}
	}
	for _, follower := range of.followers {
		follower.Refuse(r.refusal)
		n.release(follower)
	}
}

func (m *memos) noteRefusal(id memoID) {
	if m.refused == nil || len(m.refused) == recentRefusals {
		m.refused, m.refusedBefore = map[memoID]bool{}, m.refused
	}
	m.refused[id] = true
}

// awaitsMemos reports whether the gear needs a worker for memos that may yet come back, or have.
func (g *Gear) awaitsMemos() bool {
	return len(g.memos.open)+len(g.memos.toForget) > 0 && g.gone == nil && !g.stopped
}

// forget tells every worker, since they may share a store and any may get the message next.
func (g *Gear) forget(data ...[]byte) {
	for _, w := range g.workers {
		w.toForget = append(w.toForget, data...)
	}
	if len(g.workers) == 0 {
		g.memos.toForget = append(g.memos.toForget, data...)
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
	frame := &proto.Forget{Memos: w.toForget[:count]}
	w.toForget = w.toForget[count:]
	return frame
}
