package supervisor

import (
	"cmp"
	"slices"
	"time"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// windowBytes bounds what one worker holds; one message always fits.
	windowBytes = 4 << 20
	// creditBytes is about how much a source may emit on one grant of credit.
	creditBytes = inboxBytes / 2
	// A gear that batches or windows answers late by design, so time cannot size its window.
	holdingWindow = 128 << 10
	holdingBytes  = proto.EmitBytes
	maxFrameCount = 2048
)

// A task is a parcel that a gear has begun on and not yet released.
type task struct {
	parcel
	seq      uint64
	answer   proto.Answer
	answered bool
	// ordered is set if it stands in the backlog's inOrder.
	ordered bool
	trouble *trouble
}

// trouble is the history of a task that did not go through at once.
type trouble struct {
	// suspect: it is delivered alone, to learn whether it was the cause.
	suspect bool
	// diedAlone: a worker has died that was given it as a suspect.
	diedAlone bool
	attempts  int
	// refusedAt is when a worker first asked for it to be retried.
	refusedAt time.Time
	// verdict replaces the answer's failure where the supervisor itself gave up.
	verdict *Failure
}

func (t *task) troubled() *trouble {
	if t.trouble == nil {
		t.trouble = new(trouble)
	}
	return t.trouble
}

func (t *task) isSuspect() bool { return t.trouble != nil && t.trouble.suspect }

// backlog is a gear's tasks.
type backlog struct {
	nextSeq uint64
	// held counts all tasks, wherever they are.
	held int
	// replay is the tasks that need a worker again, oldest first.
	replay []*task
	// inOrder is all tasks, oldest first, where outputs must keep their order.
	inOrder deque.Deque[*task]
	// parkedBytes is the size of the answers in inOrder that wait for an earlier one.
	parkedBytes int
	// retrying counts the tasks that have been refused and not yet passed or given up.
	retrying    int
	retryRounds int
	retryAt     time.Time
}

// nextDelivery takes from the backlog and the inbox what w should get now.
func (g *gear) nextDelivery(w *worker, now time.Time) *proto.Deliver {
	if g.blockedOn() != "" || now.Before(g.retryAt) || w.probe != nil {
		return nil
	}
	window := w.window.Size()
	frame := min(max(1, window/w.plan.FramesPerWindow), maxFrameCount)
	room := min(window-w.count, frame)
	if room < min(frame, len(g.replay)+g.inbox.parcels.Len()) && room < frame/2 {
		return nil // An answer is on its way, and will make room for a frame worth sending.
	}
	var tasks []*task
	if len(g.replay) > 0 {
		tasks = g.takeReplays(w, room)
	} else if g.retrying == 0 {
		tasks = g.takeFresh(w, room)
	}
	if len(tasks) == 0 {
		return nil
	}
	return w.hand(tasks, now)
}

func (g *gear) takeReplays(w *worker, room int) []*task {
	n := 0
	if g.replay[0].isSuspect() {
		if w.count > 0 || (g.replay[0].trouble.diedAlone && !w.isFresh() && g.expectsFreshWorker()) {
			return nil
		}
		n, w.probe = 1, g.replay[0]
	} else {
		for bytes := 0; n < min(room, len(g.replay)) && !g.replay[n].isSuspect() && w.fits(bytes); n++ {
			bytes += g.replay[n].size
		}
	}
	tasks := slices.Clone(g.replay[:n])
	clear(g.replay[:n])
	g.replay = g.replay[n:]
	return tasks
}

// expectsFreshWorker reports whether a replica has, or is about to have, a worker that has been given
// nothing. A likely culprit waits for that one: it could kill the others by turns, and never be charged.
func (g *gear) expectsFreshWorker() bool {
	now := time.Now()
	return slices.ContainsFunc(g.slots, func(s *slot) bool {
		used := func(w *worker) bool { return w.slot == s && !w.isFresh() }
		return !s.standby && !s.removed && !now.Before(s.startAt) && !slices.ContainsFunc(g.workers, used)
	})
}

func (g *gear) takeFresh(w *worker, room int) []*task {
	keepOrder := g.plan.Supervise.Order == scenario.OrderKeep
	if keepOrder && (g.parkedBytes > windowBytes || g.inOrder.Len() > 2*g.windows()+pace.MaxWindow) {
		return nil // One slow message must not let its followers' answers pile up.
	}
	n := 0
	for bytes := 0; n < min(room, g.inbox.parcels.Len()) && w.fits(bytes); n++ {
		bytes += g.inbox.parcels.At(n).size
	}
	if n == 0 {
		return nil
	}
	slab, tasks := make([]task, n), make([]*task, n)
	for i := range slab {
		t := &slab[i]
		t.parcel, t.seq, t.ordered = g.inbox.take(), g.nextSeq, keepOrder
		g.nextSeq++
		if tasks[i] = t; keepOrder {
			g.inOrder.PushBack(t)
		}
	}
	for _, tap := range g.taps {
		for _, t := range tasks {
			tap.offer(t.port, &t.parcel)
		}
	}
	if g.sup.tracer != nil {
		g.beginSpans(tasks)
	}
	g.held += n
	g.counts.In += uint64(n)
	g.inbox.shrunk()
	return tasks
}

// requeue puts tasks back for the next worker that can take them.
func (g *gear) requeue(tasks []*task) {
	g.replay = append(g.replay, tasks...)
	slices.SortFunc(g.replay, func(a, b *task) int { return cmp.Compare(a.seq, b.seq) })
	g.wake.Broadcast()
}

// isRetried reports whether a failure is of a kind that the gear retries.
func (g *gear) isRetried(failure *proto.Failure, r *receipt) bool {
	return failure.Retry || (g.policy(r) == scenario.Retry && !r.blankLine && g.routesOf(proto.PortError) == nil)
}

// shouldRetry reports whether a task that has just failed gets another try.
func (g *gear) shouldRetry(t *task, failure *proto.Failure, now time.Time) bool {
	if !g.isRetried(failure, t.receipt) {
		return false
	}
	history := t.troubled()
	if history.refusedAt.IsZero() {
		history.refusedAt = now
		g.retrying++
	}
	return now.Sub(history.refusedAt) < g.plan.Supervise.RetryFor
}

// retry holds the gear's traffic for a while, and then delivers tasks again.
func (g *gear) retry(tasks []*task, at proto.Text, now time.Time) {
	g.requeue(tasks)
	if now.Before(g.retryAt) {
		return
	}
	g.retryRounds++
	giveUp := tasks[0].trouble.refusedAt.Add(g.plan.Supervise.RetryFor)
	delay := min(pace.Delay(g.retryRounds), giveUp.Sub(now))
	g.retryAt, g.refusedBy = now.Add(delay), string(at)
	g.wakeAfter(delay)
	g.noisyLog.Warn().Str("at", string(at)).Stringer("retry_in", delay.Round(time.Millisecond)).
		Msgf("a message was refused; traffic waits while it is retried, for up to retry_for (%s)", g.plan.Supervise.RetryFor)
}

// complete records a task's final answer. Call releaseAnswered after a run of these.
func (g *gear) complete(t *task, answer proto.Answer) {
	if history := t.trouble; history != nil && !history.refusedAt.IsZero() {
		if g.retrying--; g.retrying == 0 {
			g.retryRounds = 0
		}
	}
	t.answer, t.answered = answer, true
	switch {
	case !t.ordered:
		g.release(t)
	case g.inOrder.Front() == t:
		g.release(g.inOrder.PopFront())
	default:
		g.parkedBytes += t.answerSize()
	}
}

func (g *gear) releaseAnswered() {
	for g.inOrder.Len() > 0 && g.inOrder.Front().answered {
		t := g.inOrder.PopFront()
		g.parkedBytes -= t.answerSize()
		g.release(t)
	}
	g.review()
}

func (t *task) answerSize() int {
	size := t.size
	for i := range t.answer.Outputs {
		size += len(t.answer.Outputs[i].Body)
	}
	return size
}

// release sends a task's outputs on their way, all in one step, and lets go of it.
func (g *gear) release(t *task) {
	failure := g.judge(t)
	if g.sup.tracer != nil {
		g.endSpan(t, failure)
	}
	if failure == nil || (failure.Kind == KindFailed && g.policy(t.receipt) != scenario.Reject) {
		g.forward(t)
	}
	if failure != nil {
		g.fail(t.parcel, failure)
	} else {
		g.failedInARow = 0
	}
	g.held--
	g.sup.release(t.receipt)
	*t = task{} // Its slab may live on, and must not keep the bodies alive.
}

// judge returns why a task's answer is a failure, if it is one.
func (g *gear) judge(t *task) *Failure {
	if t.trouble != nil && t.trouble.verdict != nil {
		return t.trouble.verdict
	}
	if err := proto.CheckOutputs(&t.Message, t.answer.Outputs, g.sup.options.MaxMessage); err != nil {
		return g.tooLarge(err)
	}
	if failure := t.answer.Failure; failure != nil {
		return g.failureFrom(failure)
	}
	if g.vet != nil {
		return g.vet(t)
	}
	return nil
}

// forward routes a task's outputs.
func (g *gear) forward(t *task) {
	outputs := t.answer.Outputs
	lineage := proto.NewLineage(t.Message, g.name, len(outputs))
	for i := range outputs {
		p := parcel{Message: lineage.Message(i, &outputs[i]), receipt: t.receipt, trail: t.trail + 1 + uint64(i)}
		if p.size = t.size - len(t.Body) + len(p.Body); outputs[i].Meta != nil {
			if p.size = p.Size(); p.Meta[proto.MetaError] != "" && t.Meta[proto.MetaError] == "" {
				g.counts.Failed++ // The gear itself has passed a failed message on.
			}
		}
		g.route(outputs[i].Port, p)
	}
}
