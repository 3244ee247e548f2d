package host

import (
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// WriteFunc takes a batch out of the run, without the lock, and returns how many of its first parcels
// it has dealt with. The rest come again. It may return none only once the run has halted.
type WriteFunc func(parcels []flow.Parcel) (written int)

// An Outlet is a flow.Outlet with a goroutine that writes its batches.
type Outlet struct {
	*flow.Outlet
	host    *Host
	arrived *Signal
	write   WriteFunc
	closed  bool
}

// NewOutlet returns an outlet that nothing leads to. It writes nothing until Start.
func (h *Host) NewOutlet(name string, write WriteFunc) *Outlet {
	out := &Outlet{host: h, arrived: h.NewSignal(), write: write}
	out.Outlet = h.Net.NewOutlet(name, out.arrived.Wake)
	h.outlets[out] = struct{}{}
	return out
}

// Start begins writing. Nobody waits for its goroutine: not every write can be interrupted.
func (out *Outlet) Start() { go out.run() }

func (out *Outlet) run() {
	h := out.host
	h.Lock()
	defer h.Unlock()
	for !h.halted && !out.closed {
		if out.Len() == 0 {
			out.arrived.Wait()
			continue
		}
		batch := out.Take()
		h.Unlock()
		written := out.write(batch)
		h.Lock()
		if !out.closed {
			out.Wrote(written)
		}
	}
	h.Changed.Wake()
}

// Remove ends an idle outlet that nothing leads to.
func (out *Outlet) Remove() {
	out.closed = true
	out.arrived.Wake()
	out.Outlet.Remove()
	delete(out.host.outlets, out)
}

// CloseOutlets is for a run that has halted. It gives the writes under way a while to end, and takes back the rest.
func (h *Host) CloseOutlets(patience time.Duration) {
	late := false
	timer := time.AfterFunc(patience, func() {
		h.Locked(func() {
			late = true
			h.Changed.Wake()
		})
	})
	defer timer.Stop()
	for out := range h.outlets {
		for out.IsWriting() && !late {
			h.Changed.Wait()
		}
		out.closed = true
		out.Interrupted()
	}
}
