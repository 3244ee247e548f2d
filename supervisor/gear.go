package supervisor

import (
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/replica"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// gear joins what decides about one gear's messages and processes to the goroutines that act on it.
// It is guarded by the host's lock.
type gear struct {
	sup      *Supervisor
	plan     *plan.Gear
	flow     *flow.Gear
	replicas *replica.Set
	// wake is woken whenever one of the gear's goroutines may have something to do.
	wake *host.Signal
	// workers are those that have a process, oldest first.
	workers []*worker
	// onTrial is set while a reload that has added the gear may yet be rolled back.
	onTrial bool

	gearLog
	watcher watcher
	meters  meters
}

func (s *Supervisor) newGear(p *plan.Gear) *gear {
	g := &gear{sup: s, plan: p, wake: s.host.NewSignal(), gearLog: newGearLog(s.options.Log, p), meters: newMeters(p.Name)}
	g.flow = s.host.Net.AddGear(p.Name, policyOf(p), g, g.wake.Wake)
	g.replicas = replica.NewSet(g.flow, replica.Config{
		Log: g.log, NoisyLog: g.noisyLog, DrainTimeout: s.options.DrainTimeout, Piped: s.mode == ofPipe,
		Wake: func() {
			g.wake.Wake()
			s.host.Changed.Wake()
		},
	})
	g.watch()
	return g
}

func policyOf(p *plan.Gear) flow.Policy {
	limits := &p.Supervise
	policy := flow.Policy{
		OnError: flow.OnError(limits.OnError), PassTo: p.Traits.PassTo, Resumes: p.Traits.Resumes, BufferBytes: p.Traits.BufferBytes,
		KeepOrder: limits.Order == scenario.OrderKeep, RepeatsSource: limits.Restart == scenario.RestartAlways,
		Replicas: limits.Replicas, Attempts: limits.Attempts, Timeout: limits.Timeout, RetryFor: limits.RetryFor, Outwaits: limits.Outwaits,
	}
	if p.Kind.IsCommand {
		policy.NoReplyAt = command.NoReply
	}
	return policy
}

// portNames returns the ports that the gear has declared or wired.
func (g *gear) portNames() []string {
	names := slices.Concat(g.plan.Inputs, g.plan.Outputs)
	if g.flow.IsWired(proto.PortError) && !slices.Contains(names, proto.PortError) {
		names = append(names, proto.PortError)
	}
	return names
}

// neverWorks reports whether the gear is between workers that have all died before doing anything.
func (g *gear) neverWorks() bool {
	return g.replicas.NeverWorks && !g.replicas.EverWorked && !g.flow.HasWorkers()
}

var fates = map[flow.Fate]string{flow.Dropped: "dropped a failed message", flow.Rejected: "refused a failed message at its source"}

// Disposed implements flow.Reporter.
func (g *gear) Disposed(fate flow.Fate, failure *Failure, id proto.UUID) {
	if fate == flow.DroppedBlank {
		g.noisyLog.Info().Msg("dropped a blank line, on which the worker had died")
	} else {
		g.logFailure(failure, id).Msg(fates[fate])
	}
}

// Retrying implements flow.Reporter.
func (g *gear) Retrying(at string, delay time.Duration, endless bool) {
	limit := fmt.Sprintf("for up to retry_for (%s)", g.plan.Supervise.RetryFor)
	if endless {
		limit = "until its server takes it"
	}
	g.noisyLog.Warn().Str("at", at).Stringer("retry_in", delay.Round(time.Millisecond)).
		Str(hint.Field, "gearbox status "+g.plan.Name+" shows the refusal in full").
		Msg("a message was refused; traffic waits while it is retried, " + limit)
}

func (g *gear) logFailure(failure *Failure, id proto.UUID) *zerolog.Event {
	event := g.noisyLog.Warn().Str("kind", string(failure.Kind)).Stringer(proto.MetaID, id)
	if failure.At != "" {
		event = event.Str("at", failure.At)
	}
	return event
}
