package flow

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/proto"
)

// retry holds a gear's new deliveries back while refused ones are tried again. It never holds back credit.
type retry struct {
	// open counts the deliveries that have been refused, and have neither passed nor been given up.
	open   int
	rounds int
	// due is the end of the present wait, or zero.
	due time.Time
	// at is the step that refused last.
	at string
	// endless is set if that was for an outage, which is waited out.
	endless bool
}

func (r *retry) end() {
	r.open--
	if r.open == 0 {
		r.rounds = 0
	}
}

// isRetried reports whether a failure is of a sort that the gear retries.
func (g *Gear) isRetried(failure *proto.Failure, r *Receipt) bool {
	return failure.Retry || (g.onError(r) == Retry && !r.BlankLine && !g.IsWired(proto.PortError))
}

// shouldRetry reports whether a delivery that has just failed gets another try.
func (g *Gear) shouldRetry(d *delivery, failure *proto.Failure, now time.Time) bool {
	if !g.isRetried(failure, d.Receipt) {
		return false
	}
	if failure.Untried {
		d.troubled()
		return true
	}
	g.retry.at = string(failure.At)
	g.health.refusal = Refusal{Time: now, At: string(failure.At), Reason: string(failure.Reason)}
	history := d.troubled()
	if history.refusedAt.IsZero() {
		history.refusedAt = now
		g.retry.open++
	}
	g.retry.endless = failure.Outage && g.policy.Outwaits
	if g.retry.endless {
		history.refusedAt = now
	}
	return now.Sub(history.refusedAt) < g.policy.RetryFor
}

// retryLater holds the gear's traffic for a while, and then delivers refused again.
func (g *Gear) retryLater(refused []*delivery, now time.Time) {
	first := slices.IndexFunc(refused, func(d *delivery) bool { return !d.history.refusedAt.IsZero() })
	var giveUp time.Time
	if first >= 0 {
		giveUp = refused[first].history.refusedAt.Add(g.policy.RetryFor)
	}
	g.backlog.requeue(refused)
	if first < 0 || now.Before(g.retry.due) {
		return
	}
	g.retry.rounds++
	delay := min(pace.Backoff(g.retry.rounds), giveUp.Sub(now))
	g.retry.due = now.Add(delay)
	g.reporter.Retrying(g.retry.at, delay, g.retry.endless)
}

func (g *Gear) tickRetry(now time.Time) {
	if !g.retry.due.IsZero() && !now.Before(g.retry.due) {
		g.retry.due = time.Time{}
		g.wake()
	}
}
