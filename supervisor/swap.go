package supervisor

import (
	"context"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/replica"
)

// A swap carries out one change: it gives a gear new workers, or takes them away.
type swap struct {
	plan.Change
	gear *gear
	// reserves are its new replicas, and vacated is set once its old ones have been given up.
	reserves []*replica.Replica
	vacated  bool
}

// swaps succeed or are rolled back together. Their methods let go of the lock while they wait.
type swaps []*swap

// prepare starts the new workers, beside the old wherever that can be done, and then ends the old. The new get no traffic yet.
func (all swaps) prepare(ctx context.Context, h *host.Host) error {
	if err := all.startReserves(ctx, h, false); err != nil {
		return err
	}
	all.vacate(h, func(sw *swap) bool { return sw.InTheWay })
	if err := all.startReserves(ctx, h, true); err != nil {
		return err
	}
	all.vacate(h, func(sw *swap) bool { return sw.New != nil })
	for _, sw := range all {
		if sw.gear.flow.Stopped() {
			sw.dropReserves(h)
		}
	}
	if h.Halted() || h.Net.Draining() {
		return ErrStopped
	}
	return nil
}

// startReserves starts the workers of the early or the late swaps, and waits until those of all have come up.
func (all swaps) startReserves(ctx context.Context, h *host.Host, late bool) error {
	for _, sw := range all {
		if sw.New != nil && sw.StartsLate == late && !sw.gear.flow.Stopped() {
			sw.reserves = sw.gear.addReplicas(sw.New, replica.Reserve)
		}
	}
	for _, sw := range all {
		for _, r := range sw.reserves {
			if err := sw.awaitUp(ctx, h, r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sw *swap) awaitUp(ctx context.Context, h *host.Host, r *replica.Replica) error {
	for ; !sw.gear.flow.Stopped(); h.Pause(comeUpPeriod) {
		i := slices.IndexFunc(sw.gear.workers, func(w *worker) bool { return w.life == r.Life() })
		switch {
		case i >= 0 && sw.gear.workers[i].hasComeUp():
			return nil
		case h.Halted() || h.Net.Draining():
			return ErrStopped
		case ctx.Err() != nil:
			return ctx.Err()
		case r.Role() == replica.Removed:
			return didNotComeUp(sw.Name, r.Failure)
		}
	}
	return nil
}

// vacate ends the old workers of the chosen swaps, once they have answered what they hold.
func (all swaps) vacate(h *host.Host, chosen func(*swap) bool) {
	var old []*replica.Replica
	for _, sw := range all {
		if sw.Old != nil && !sw.vacated && chosen(sw) {
			sw.vacated = true
			old = append(old, sw.gear.replicas.Remove(replica.Active, time.Now())...)
		}
	}
	awaitEmpty(h, old)
}

func (sw *swap) dropReserves(h *host.Host) {
	awaitEmpty(h, sw.gear.replicas.Remove(replica.Reserve, time.Now()))
}

func awaitEmpty(h *host.Host, replicas []*replica.Replica) {
	_ = h.Changed.Await(context.Background(), func() bool { // A halt empties them too.
		return !slices.ContainsFunc(replicas, func(r *replica.Replica) bool { return r.Life() != nil })
	})
}

func (all swaps) rollBack(s *Supervisor) {
	for _, sw := range all {
		sw.dropReserves(s.host)
		if sw.Old == nil {
			s.dropGear(sw.gear)
		} else if sw.vacated {
			sw.gear.addReplicas(sw.Old, replica.Active)
		}
	}
}

// promote gives the gear's traffic to its new workers.
func (sw *swap) promote() {
	g := sw.gear
	if sw.New != sw.Old {
		g.plan = sw.New
		g.flow.Reconfigure(policyOf(sw.New))
	}
	missing := sw.New.Supervise.Replicas
	for _, r := range sw.reserves {
		if r.Role() == replica.Reserve { // One may have died while the old workers were finishing.
			r.Promote()
			missing--
		}
	}
	for range missing {
		g.addReplica(sw.New, replica.Active)
	}
	if g.flow.Stopped() {
		g.replicas.Retire(time.Now())
	}
}
