package holdup

import (
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// maxRefusal keeps a reply that quotes a large payload from making large frames.
	maxRefusal = 64 << 10
	// retryPause is longer than an output that retries by itself rests between two tries, by default.
	retryPause = 5 * time.Second
)

// Refusal is what an output said of a write or a connection that failed.
type Refusal struct {
	// Summary quotes no payload. Text may.
	Summary, Text string
}

// Output follows messages through a gear's output. A write is a batch that the output as a whole has
// been given; a leaf is an output with no other inside it. Any goroutine may call its methods.
//
// The engine does not say which messages a leaf has refused, so a doubt is always settled in favour of there being no work.
type Output struct {
	// Buffered is set where writes end before their messages get to a leaf.
	Buffered bool
	// TakesTurns is set where a retry may go to another leaf than the one that refused.
	TakesTurns bool
	// Count is told of the messages that have left the scenario.
	Count func(messages int)

	mu sync.Mutex
	// writes and atLeaves count the writes that have not ended, and the messages that leaves are known to hold.
	writes, atLeaves int
	// taken rises whenever anything gets through.
	taken uint64
	// offered and written are the messages given to leaves that lead out, and written by any leaf, that Count has yet to hear of.
	offered, written int

	// refusal is the last of a write, and stands until something gets through.
	refusal   Refusal
	stands    bool
	refusedAt time.Time
	// retrying is set while the refused messages are still in the output.
	retrying bool
	// refusers are the leaves that have refused since anything got through, and repeating is set once a wrapper has begun to retry.
	refusers  []string
	repeating bool
	// unreachable is the last failure to connect.
	unreachable Refusal
}

// Begin notes a write.
func (o *Output) Begin() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writes++
}

// End notes the end of a write. Where a wrapper has put words of its own in nack, it returns what the leaf had said.
func (o *Output) End(nack error) (hidden string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writes--
	if o.Buffered {
		return ""
	}
	if nack == nil {
		o.tookSome()
		o.count()
	} else if o.retrying && !strings.Contains(nack.Error(), strings.TrimSpace(o.refusal.Text)) {
		hidden = o.refusal.Text
	}
	if o.writes == 0 {
		o.atLeaves, o.retrying, o.repeating, o.refusedAt = 0, false, false, time.Time{}
	}
	return hidden
}

// Offer notes that messages have come to a leaf, which may be one that leads out of the scenario.
func (o *Output) Offer(messages int, leadsOut bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.atLeaves += messages
	if leadsOut {
		o.offered += messages
	}
}

// Written notes that a leaf has written messages. It may count an archive as all that went into it.
func (o *Output) Written(leaf string, messages int, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.atLeaves, o.written = max(0, o.atLeaves-messages), o.written+messages
	// One leaf that takes every retry of what another refuses is no progress.
	if o.repeating && !o.TakesTurns && !slices.Contains(o.refusers, leaf) && now.Sub(o.refusedAt) < retryPause {
		return
	}
	o.tookSome()
	// Where it can, the count waits for a whole write to succeed, as the supervisor may be the one that retries.
	if o.Buffered {
		o.count()
	}
}

// Dropped notes that a wrapper has let go of messages on purpose.
func (o *Output) Dropped() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.atLeaves = 0
	o.tookSome()
}

// Refused notes a leaf's refusal of a write.
func (o *Output) Refused(leaf string, refusal Refusal, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Contains(o.refusers, leaf) {
		o.refusers = append(o.refusers, leaf)
	}
	o.refuse(refusal, now)
}

// Retrying notes a refusal that a wrapper has had. If a leaf has told of it, the leaf's words stand.
func (o *Output) Retrying(refusal Refusal, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.retrying {
		o.refuse(refusal, now)
	}
	o.repeating = true
}

func (o *Output) refuse(refusal Refusal, now time.Time) {
	o.atLeaves, o.refusal, o.refusedAt = 0, refusal.clipped(), now
	o.stands, o.retrying = true, true
}

// Unreachable notes a leaf's failure to connect.
func (o *Output) Unreachable(refusal Refusal) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unreachable = refusal.clipped()
}

func (r Refusal) clipped() Refusal {
	r.Text = r.Text[:min(len(r.Text), maxRefusal)]
	return r
}

func (o *Output) tookSome() {
	o.taken++
	o.stands, o.retrying, o.repeating, o.refusers = false, false, false, nil
}

func (o *Output) count() {
	if messages := min(o.offered, o.written); messages > 0 {
		o.offered -= messages
		o.Count(messages)
	}
	o.written = 0
}

// outputState is an Output at one moment.
type outputState struct {
	taken uint64
	// writing: it has a write. holding: a leaf has messages. retrying: messages that were refused are still in it.
	writing, holding, retrying bool
	// refusal is the last, and stands says that nothing has got through since.
	refusal, unreachable Refusal
	stands               bool
}

func (s outputState) hasWork() bool { return s.writing || s.holding || s.retrying }

func (o *Output) state(now time.Time) outputState {
	o.mu.Lock()
	defer o.mu.Unlock()
	writing := o.writes > 0 && !o.Buffered
	mayHold := writing || o.Buffered
	return outputState{
		taken: o.taken, writing: writing, holding: mayHold && o.atLeaves > 0,
		// What got through may have been another write's, or another leaf's.
		retrying: (mayHold && o.retrying) || (writing && now.Sub(o.refusedAt) < retryPause),
		refusal:  o.refusal, unreachable: o.unreachable, stands: o.stands,
	}
}
