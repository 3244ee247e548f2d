package lane

import (
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/pace"
)

// A handover changes who reads a subject at one exact message. All wires from a port share its subject,
// so a wire that has left would otherwise go on getting messages, and a new one would get old ones.
// It goes through the storer's outlet like a parcel, behind all that the old wiring has put there.
type handover struct {
	leaving, joining []*fetcher
}

// Settled implements flow.Source.
func (*handover) Settled(*flow.Receipt) {}

// planHandover queues a handover if the readers of the storer's subject have changed.
func (st *storer) planHandover() {
	change := &handover{}
	for _, f := range st.lane.fetchers {
		switch {
		case f.Subject != st.subject || !f.Local || f.leaving == f.excluded:
			continue
		case f.leaving:
			change.leaving = append(change.leaving, f)
		default:
			change.joining = append(change.joining, f)
		}
		f.excluded = f.leaving
		f.handovers++
	}
	if change.leaving != nil || change.joining != nil {
		st.outlet.Mark(change)
	}
}

// write stores parcels, and carries out the handovers among them.
func (st *storer) write(parcels []flow.Parcel) (written int) {
	for i := range parcels {
		change, isHandover := parcels[i].Receipt.Source.(*handover)
		if !isHandover {
			continue
		}
		written += st.store(parcels[written:i])
		if written < i || !st.handOver(change) {
			return written
		}
		written++
	}
	return written + st.store(parcels[written:])
}

// handOver reports false if the run halts first.
func (st *storer) handOver(change *handover) bool {
	h := st.lane.host
	h.Lock()
	defer h.Unlock()
	for failures := 1; !h.Halted(); failures++ {
		var last uint64
		var err error
		h.Unlocked(func() { last, err = st.lane.bus.LastSequence(h.Life(), st.subject) })
		if err != nil {
			st.trouble = "cannot reach " + st.subject + ": " + hint.OneLine(err)
			h.Pause(min(pace.Delay(failures), refreshPeriod))
			continue
		}
		if h.Halted() {
			break
		}
		for _, f := range change.leaving {
			f.reader.LeaveAfter(last)
			f.handovers--
		}
		for _, f := range change.joining {
			f.reader.JoinAfter(last)
			f.handovers--
		}
		st.trouble = ""
		st.lane.startFetchers()
		h.Changed.Wake()
		return true
	}
	return false
}
