package flow

import (
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/proto"
)

// creditBytes is about how much a worker may emit on one grant of credit.
const creditBytes = QueueBytes / 2

// emitRoom is how many more emits the worker may be granted.
//
// Credit never waits on something that needs credit. A worker that holds a delivery may have
// to emit before it can answer, and one that is leaving before it can exit. So those wait
// for downstream alone, never for their own gear's queue or retry, which wait for them.
func (w *Worker) emitRoom() int {
	g := w.gear
	if w.source == stopping {
		return pace.MaxWindow // It has stopped reading, and what it has read is safe only with us.
	}
	owesUs := w.held.count > 0 || w.stage != Serving
	room := 0
	if owesUs || (g.retry.open == 0 && !g.queue.overflows()) {
		room, _ = g.downstreamRoom()
	}
	if w.fillsBuffer() {
		return max(room, w.selfRoom()) // A buffer is there for the times when the output takes nothing.
	}
	return room
}

// selfRoom is how many more of those emits may go to the gear's own queue.
func (w *Worker) selfRoom() int {
	if w.source != reading {
		return 0
	}
	return w.gear.queue.room()
}

// grant is credit, counted in emits, that never falls.
type grant struct{ next, credit uint64 }

// topUp returns the credit that there would be with room more, and whether that is worth a frame.
func (g grant) topUp(room uint64) (credit uint64, due bool) {
	return max(g.credit, g.next+room), g.next+room > g.credit && g.credit <= g.next+room/2
}

func (w *Worker) nextSettle() *proto.Settle {
	e, all := &w.emits, &w.gear.emitted
	most := 1 + creditBytes/(1+e.meanSize) // Credit counts messages, so large ones get less of it.
	credit, creditDue := e.topUp(uint64(min(w.emitRoom(), most)))
	selfCredit, selfDue := e.self.topUp(uint64(min(w.selfRoom(), most)))
	inherited := all.open - e.open
	hasNews := e.fates.Done != nil || e.fates.Refused != nil || (inherited == 0) != (e.toldInherited == 0)
	if !creditDue && !selfDue && !hasNews {
		return nil
	}
	settle := e.fates
	settle.Credit, settle.SelfCredit = credit, selfCredit
	settle.Inherited, settle.RefusedEarlier = inherited, all.refused > e.refused
	e.fates, e.credit, e.self.credit, e.toldInherited = proto.Settle{}, credit, selfCredit, inherited
	return &settle
}
