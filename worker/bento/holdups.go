package bento

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/holdup"
)

// holdups tells a holdup.Watch what the worker and the engine do, and the supervisor what that makes of it.
type holdups struct {
	gear *gear
	holdup.Watch
	// deliveries counts the pipeline's that are unanswered, and emitting the writes to ports that wait for the supervisor.
	deliveries, emitting atomic.Int64
}

func newHoldups(g *gear) *holdups {
	h := &holdups{gear: g}
	h.Output.Buffered, h.Output.TakesTurns = g.plan.Buffer == "memory", g.plan.OutputsTakeTurns()
	h.Output.Count = func(messages int) { g.session.Count(0, messages) }
	for _, limit := range g.plan.RateLimits() {
		// An engine binary's counters do not say whose they are, so there all limits are one.
		if len(h.Limits) == 0 || !g.plan.Delegates {
			h.Limits = append(h.Limits, new(holdup.Limit))
		}
		l := h.Limits[len(h.Limits)-1]
		l.Labels, l.Interval = append(l.Labels, limit.Label), max(l.Interval, limit.Interval)
		l.OfInputs, l.OfWork = l.OfInputs || limit.OfInputs, l.OfWork || limit.OfWork
	}
	return h
}

// offer notes that messages have passed the guard of the leaf output at path.
func (h *holdups) offer(path string, messages int, counted bool) {
	if plan := h.gear.plan; plan.DirectPort == "" && plan.CountsWrites(path) {
		h.Output.Offer(messages, counted && plan.IsOwnOutput(path))
	}
}

// listener returns what is to be called when the given counter of the engine's rises, or nil.
func (h *holdups) listener(counter string, at config.Place) func(by int64) {
	if counter == "output_sent" {
		leaf := config.UserPath(at.Path) // As the log has it.
		if isOutput(leaf) {
			return func(by int64) { h.Output.Written(leaf, int(by), time.Now()) }
		}
	}
	for _, limit := range h.Limits {
		switch {
		case at.Label != "" && !slices.Contains(limit.Labels, at.Label):
		case counter == "rate_limit_triggered":
			return func(int64) { limit.Denied(time.Now()) }
		// An engine binary's counters come late, and in no order.
		case counter == "rate_limit_checked" && h.gear.bridge == nil:
			return func(int64) { limit.Asked() }
		}
	}
	return nil
}

func isOutput(path string) bool {
	return strings.HasPrefix(path, "output") && !strings.Contains(path, "processors")
}

// start reports for the rest of the worker's life, unless it has nothing that it could wait for.
func (h *holdups) start() {
	g := h.gear
	h.Timeout = time.Duration(g.session.Config.TimeoutMS) * time.Millisecond
	if g.plan.DirectPort != "" && len(h.Limits) == 0 {
		return
	}
	go func() {
		for range time.Tick(h.Period()) {
			alive, hung := h.Look(time.Now(), h.facts())
			if hung {
				g.session.Post(&proto.Fault{Text: "the gear hung while it emptied its buffer; what was left in the buffer is lost"})
				return
			}
			if alive != nil {
				g.session.Post(alive)
			}
		}
	}()
}

func (h *holdups) facts() holdup.Facts {
	g := h.gear
	facts := holdup.Facts{
		Hold: g.plan.Hold, Arrivals: g.pipeline.moves.Load(), Member: g.dynamics.waitingOn(), Connected: h.connected,
		Delivered: g.inline != nil || h.deliveries.Load() > 0, Emitting: h.emitting.Load() > 0,
		Flushing: g.plan.Buffer != "" && g.session.Working.Err() != nil,
	}
	for _, set := range g.dynamics.sets {
		for _, m := range set.all() {
			if m.output != nil {
				facts.Hold = max(facts.Hold, g.plan.Hold+m.plan.Hold)
			}
		}
	}
	return facts
}

func (h *holdups) connected() bool {
	g := h.gear
	if g.plan.DirectFile != "" {
		return true
	}
	if g.bridge != nil {
		g.bridge.askConnections() // An engine binary that hangs stops the alive frames here.
	}
	return g.routes.outputConnected() && g.bridge.unconnected("output") == nil
}
