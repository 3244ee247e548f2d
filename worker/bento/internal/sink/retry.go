package sink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// backOff is how a retrier waits. Without a limit, it tries for ever.
type backOff struct {
	first, longest, limit time.Duration
	retries               int
}

var endlessBackOff = backOff{first: 500 * time.Millisecond, longest: 3 * time.Second}

// retrier writes again what its output refuses, unless no retry would help. Meanwhile new writes wait, and all keep their order.
type retrier struct {
	tree *Tree
	to   Sink
	backOff
	// fills is set where a batch policy lies beneath. What is retried may be too little for a batch, so new writes go along with it.
	fills bool

	count uint64
	// waiting holds the writes for the next round, and troubled counts those that have been refused and are not over.
	waiting  []*attempt
	troubled int
	delay    time.Duration
	timer    *loop.Timer
}

type attempt struct {
	number uint64
	share
	write     *Gather
	troubled  bool
	refusals  int
	refusedAt time.Time
}

// retrying builds an output behind a retrier.
func (t *Tree) retrying(c tree.Component, at Place, how backOff) (Sink, error) {
	before := t.policyUses
	to, err := t.Output(c, at)
	r := &retrier{tree: t, to: to, backOff: how, fills: t.policyUses > before}
	t.retriers = append(t.retriers, r)
	return r, err
}

func (r *retrier) takesNew() bool { return r.troubled == 0 || (r.fills && r.timer == nil) }

func (r *retrier) Write(batch service.MessageBatch, done Done) {
	r.count++
	a := &attempt{number: r.count, share: whole(batch), write: NewGather(len(batch), done)}
	if !r.takesNew() {
		r.waiting = append(r.waiting, a)
		return
	}
	r.send(a)
}

func (r *retrier) send(a *attempt) {
	r.to.Write(a.batch.Copy(), func(refusals []error) { r.ended(a, refusals) })
}

func (r *retrier) ended(a *attempt, refusals []error) {
	exhausted := r.tree.closed || (r.retries > 0 && a.refusals >= r.retries) ||
		(r.limit > 0 && a.refusals > 0 && time.Since(a.refusedAt) >= r.limit)
	untried := refusals != nil && errors.Is(worstOf(refusals), job.ErrUntried)
	var again share
	for i, refusal := range refusals {
		switch {
		case refusal == nil:
		case job.IsFinal(refusal):
			a.write.Refuse(a.indexes[i], refusal)
		case exhausted && (!untried || r.tree.closed):
			a.write.Refuse(a.indexes[i], fmt.Errorf("message failed to reach a target destination: %w", refusal))
		default:
			again.add(a.indexes[i], a.batch[i])
		}
	}
	if again.batch == nil {
		r.finish(a)
		return
	}
	if !a.troubled {
		a.troubled = true
		r.troubled++
	}
	a.share = again
	if !untried {
		a.refusals++
		a.refusedAt = cmp.Or(a.refusedAt, time.Now())
		r.tree.env.Watch.Retrying(r, worstOf(refusals))
	}
	job.TryAgain(a.batch)
	r.waiting = append(r.waiting, a)
	if r.timer == nil {
		r.delay = min(max(r.first, r.delay*3/2), cmp.Or(r.longest, r.first))
		r.tree.env.Loop.UnderWay(1)
		r.timer = r.tree.env.Loop.After(r.delay, r.tryRefused)
	}
}

func (r *retrier) finish(a *attempt) {
	a.write.End()
	if !a.troubled {
		return
	}
	r.troubled--
	if r.troubled == 0 {
		r.delay = 0
		r.tree.env.Watch.Retrying(r, nil)
		r.sendNew()
	}
}

func (r *retrier) tryRefused() {
	r.timer.Stop()
	r.timer = nil
	r.tree.env.Loop.UnderWay(-1)
	r.sendWaiting(func(a *attempt) bool { return a.troubled })
	r.sendNew()
}

func (r *retrier) sendNew() {
	if r.takesNew() {
		r.sendWaiting(func(*attempt) bool { return r.takesNew() })
	}
}

func (r *retrier) sendWaiting(isDue func(*attempt) bool) {
	waiting := r.waiting
	r.waiting = nil
	slices.SortFunc(waiting, func(a, b *attempt) int { return cmp.Compare(a.number, b.number) })
	for _, a := range waiting {
		if isDue(a) {
			r.send(a)
		} else {
			r.waiting = append(r.waiting, a)
		}
	}
}
