package flow

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// Policy is how a gear treats its messages.
type Policy struct {
	// OnError may be empty, for the default.
	OnError OnError
	// PassTo is the port of OnError Pass.
	PassTo string
	// KeepOrder makes outputs leave in the order of their inputs.
	KeepOrder bool
	// RepeatsSource starts a source again when it has ended.
	RepeatsSource bool
	// Resumes is set if a later run goes on from the gear's checkpoint.
	Resumes            bool
	Replicas, Attempts int
	Timeout, RetryFor  time.Duration
	// Outwaits keeps an outage from using up RetryFor.
	Outwaits bool
	// BufferBytes, if set, is how much its queue takes of messages whose sources it acknowledges at once.
	BufferBytes int
	// NoReplyAt, if set, is the step at which a failure is of KindNoReply.
	NoReplyAt string
	// Vet, if set, may fail an answer that the gear took for good.
	Vet func(outputs []proto.Output) *Failure
}

// Counts are a gear's totals.
type Counts struct {
	// In counts each message once, however often it was replayed.
	In, Out, Failed, DeadLetters uint64
}

// A Reporter is told of the decisions that a user would want in a log.
type Reporter interface {
	Disposed(fate Fate, failure *Failure, id proto.UUID)
	// Retrying is told whether that will go on for as long as it takes.
	Retrying(at string, delay time.Duration, endless bool)
}

// A Watcher sees every message of a gear. Where it returns one, that goes on in its place.
type Watcher interface {
	// Begun and Ended frame a delivery, with all of its replays. failure is empty if it went through.
	Begun(seq uint64, port string, m proto.Message) proto.Message
	Ended(seq uint64, failure Kind)
	Emitted(m proto.Message, failure Kind) proto.Message
	Routed(port string, m proto.Message)
}

// A Gear is the queue, the deliveries and the routes of one gear.
type Gear struct {
	net      *Net
	name     string
	policy   Policy
	reporter Reporter
	watcher  Watcher
	// Its wake is called whenever one of its workers may have frames due, may be read again, or is wanted.
	feeder

	queue   Queue
	sidings []*Queue
	ports   []outputPort
	workers []*Worker

	backlog backlog
	retry   retry
	emitted emitted
	letters lettersOut
	health  health
	counts  Counts
	memos   memos

	// sourceOpen is set until the gear is known to have nothing more to emit of its own accord.
	sourceOpen bool
	// owesSettles is set while a worker is wanted in the place of one that died before it had heard its last settles.
	owesSettles bool
	// stopped: by command, for now. leaving: a reload has removed it.
	stopped, leaving bool
	// gone, once set, is the failure of all that reaches it.
	gone *Failure
	// unworkable: it is gone through no fault of its messages.
	unworkable bool
	heldBack   string
}

// AddGear returns a new gear with no routes and no workers.
func (n *Net) AddGear(name string, policy Policy, reporter Reporter, wake func()) *Gear {
	g := &Gear{net: n, name: name, policy: policy, reporter: reporter, feeder: feeder{wake: wake}, sourceOpen: true}
	g.queue = Queue{name: "gear " + name, gear: g, wake: wake, capacity: leastCapacity, buffer: buffer{net: n, limit: policy.BufferBytes}}
	g.owner = g
	n.gears, n.rejects = append(n.gears, g), n.rejects || policy.OnError == Reject
	return g
}

// Remove takes away a gear that has finished, or never began.
func (g *Gear) Remove() {
	g.Disconnect()
	g.leaving, g.finished = true, true
	g.net.gears = slices.DeleteFunc(g.net.gears, func(other *Gear) bool { return other == g })
	g.net.Rewired()
	g.net.config.Wake()
}

// Name returns the gear's name.
func (g *Gear) Name() string { return g.name }

// Watch sets the gear's watcher, which may be nil.
func (g *Gear) Watch(watcher Watcher) { g.watcher = watcher }

// Reconfigure is for when all of the gear's workers have been replaced. The new ones may be sources.
func (g *Gear) Reconfigure(policy Policy) {
	g.policy, g.sourceOpen, g.queue.buffer.limit = policy, true, policy.BufferBytes
	g.net.rejects = g.net.rejects || policy.OnError == Reject
	g.queue.wakeFeeders()
	g.Forgive()
}

// Forgive ends a retry's wait, and forgets the failures that make the gear unhealthy.
func (g *Gear) Forgive() {
	g.retry.due, g.retry.rounds = time.Time{}, 0
	g.health.failedInARow, g.health.convictedInARow, g.health.doubted = 0, 0, 0
	g.review()
}

// SetStopped says whether the gear is without workers by command. A start ends a retry's wait.
func (g *Gear) SetStopped(stopped bool) {
	g.stopped = stopped
	if !stopped {
		g.retry.due = time.Time{}
	}
	g.queue.wakeFeeders()
	g.review()
}

// Stopped returns what SetStopped was last given.
func (g *Gear) Stopped() bool { return g.stopped }

// Leave drains this gear alone. It keeps its routes, to empty itself by.
func (g *Gear) Leave() {
	g.leaving, g.stopped = true, false
	g.beginDrain()
}

// Leaving reports whether Leave or Remove has been called.
func (g *Gear) Leaving() bool { return g.leaving }

// Draining reports whether the gear's sources are to stop for good.
func (g *Gear) Draining() bool { return g.net.draining || g.leaving }

func (g *Gear) beginDrain() {
	g.queue.wakeFeeders() // Whoever waits for room there may have to give up.
	g.review()
}

// GiveUp ends the gear for good. Once its workers have left, all that it has or gets fails for reason.
func (g *Gear) GiveUp(reason string) {
	g.gone, g.sourceOpen = &Failure{Gear: g.name, Kind: KindGearGone, Reason: reason}, false
	g.review()
}

// CannotWork is GiveUp for a gear whose messages are sound. Whatever its policy, a message is left
// with its source if that can send it again, in this run or the next, and otherwise dead-lettered.
func (g *Gear) CannotWork(reason string) {
	g.unworkable = true
	g.GiveUp(reason)
}

// Gone reports whether GiveUp has been called.
func (g *Gear) Gone() bool { return g.gone != nil }

// turnAway fails all that waits for a gear that is gone, so that a drain can end.
func (g *Gear) turnAway() {
	if g.gone == nil || len(g.workers) > 0 {
		return
	}
	for _, d := range g.backlog.takeAllReplays() {
		g.convict(d, g.gone)
		g.releaseAnswered()
	}
	g.queue.resize(mostCapacity) // It is emptied only once in each tick.
	for g.queue.Len() > 0 && !g.Overflows() {
		p := g.queue.take()
		g.fail(&p, g.gone, nil)
		g.net.release(p.Receipt)
	}
	g.queue.wakeFeeders()
	g.review()
}

// CloseSource keeps a gear that has had no worker from reading its own input.
func (g *Gear) CloseSource() {
	g.sourceOpen = false
	g.review()
}

// SourceOpen reports whether a new worker is to read the gear's own input, if it has one.
func (g *Gear) SourceOpen() bool { return g.sourceOpen }

// Exhausted reports whether the gear has no work and can expect none.
func (g *Gear) Exhausted() bool {
	return !g.sourceOpen && !g.owesSettles && g.backlog.open == 0 && g.queue.exhausted() && !g.awaitsMemos()
}

// InputExhausted reports whether its queue is empty for good.
func (g *Gear) InputExhausted() bool { return g.queue.exhausted() }

// NeedsWorkers reports whether an empty replica should start one.
func (g *Gear) NeedsWorkers() bool { return !g.stopped && g.gone == nil && !g.Exhausted() }

// Finished reports whether it is exhausted and has no workers, so that nothing more will come from it.
func (g *Gear) Finished() bool { return g.finished }

// Waiting counts the messages that wait for a worker.
func (g *Gear) Waiting() int { return g.queue.Len() + len(g.backlog.replay) }

// Counts returns the gear's totals.
func (g *Gear) Counts() Counts { return g.counts }

// DealtWith counts the messages that it has taken in and is done with.
func (g *Gear) DealtWith() uint64 { return g.counts.In - uint64(g.backlog.open) }

// review acts on a change that may have given the gear work, or ended it.
func (g *Gear) review() {
	g.wake()
	if g.sourceOpen && g.Draining() && len(g.workers) == 0 {
		g.sourceOpen = false // There is no point in starting a source only to stop it.
	}
	g.net.offerFlushes()
	finished := len(g.workers) == 0 && g.Exhausted()
	if finished == g.finished {
		return
	}
	g.finished = finished
	for to := range g.routes {
		if to.queue.gear != nil {
			to.queue.gear.review()
		}
	}
	g.net.config.Wake()
}

// windows is how many messages the gear's workers may hold together.
func (g *Gear) windows() (total int) {
	for _, w := range g.workers {
		total += w.held.window.Size()
	}
	return total
}

// fitQueue keeps the queue in step with the gear's speed, so that a slow gear has little to drain.
func (g *Gear) fitQueue() { g.queue.resize(2 * g.windows()) }
