package nats

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gammazero/deque"
	"github.com/nats-io/nats.go"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// aheadBytes bounds the bodies that are kept before the gear reads them.
	aheadBytes = 32 << 20
	// mostAhead bounds their number. Only a push consumer with a very high max_ack_pending gets there.
	mostAhead = 1 << 16
	// A message that is refused comes again after a delay that doubles each time.
	firstRefusalDelay, longestRefusalDelay = 250 * time.Millisecond, 30 * time.Second
)

// A delivery is a stream's message, from its arrival until it is answered.
type delivery struct {
	stamp
	reply string
	// msg is nil once it has been read, or if there was no room for it.
	msg *nats.Msg
	// renewed is when the server last heard of it.
	renewed time.Time
}

// An arrival is a delivery as the gear reads it. If msg is nil, that has to be fetched from the stream.
type arrival struct {
	of    *delivery
	stamp stamp
	msg   *nats.Msg
}

// An answer is owed to the server.
type answer struct{ to, text string }

// A ledger knows what a consumer has delivered, and what the server has to be told. It has no lock, clock or I/O.
type ledger struct {
	// held has all that are not settled, by sequence. ahead has those that are not yet read.
	held       map[uint64]*delivery
	ahead      deque.Deque[*delivery]
	aheadBytes int
	owed       []answer
}

func (l *ledger) receive(msg *nats.Msg, s stamp, now time.Time) {
	if known := l.held[s.sequence]; known != nil && known.storedAt == s.storedAt {
		// The server missed a renewal. The gear need not see it twice.
		known.stamp, known.reply, known.renewed = s, msg.Reply, now
		return
	}
	if l.ahead.Len() >= mostAhead {
		return // It comes again after the ack wait.
	}
	d := &delivery{stamp: s, reply: msg.Reply, renewed: now}
	if l.aheadBytes < aheadBytes {
		d.msg = msg
		l.aheadBytes += weightOf(msg)
	}
	if l.held == nil {
		l.held = map[uint64]*delivery{}
	}
	l.held[s.sequence] = d
	l.ahead.PushBack(d)
}

// take returns the next to be read. One that has to be fetched is the last, as its size is not known.
func (l *ledger) take(most int) []arrival {
	taken := make([]arrival, 0, min(most, l.ahead.Len()))
	for bytes := 0; len(taken) < cap(taken) && bytes < connector.ReadBytes; {
		d := l.ahead.PopFront()
		taken = append(taken, arrival{of: d, stamp: d.stamp, msg: d.msg})
		if d.msg == nil {
			break
		}
		bytes += d.msg.Size()
		l.aheadBytes -= weightOf(d.msg)
		d.msg = nil
	}
	return taken
}

// settle owes the server text, unless the sequence has come to mean another message, or is another consumer's.
func (l *ledger) settle(d *delivery, text string) {
	if l.held[d.sequence] == d {
		delete(l.held, d.sequence)
		l.owed = append(l.owed, answer{to: d.reply, text: text})
	}
}

func (d *delivery) refusal() string {
	tries, _ := strconv.Atoi(d.deliveries) // Then it counts as the first.
	return refusedFor(min(firstRefusalDelay<<min(max(tries-1, 0), 16), longestRefusalDelay))
}

// renewals returns word of progress for each that the server has not heard of for so long.
func (l *ledger) renewals(now time.Time, age time.Duration) (due []answer) {
	for _, d := range l.held {
		if now.Sub(d.renewed) >= age {
			d.renewed, due = now, append(due, answer{to: d.reply, text: answerInProgress})
		}
	}
	return due
}

// handBack refuses all that are held, in order, since that is how they come again.
func (l *ledger) handBack() {
	for _, d := range slices.SortedFunc(maps.Values(l.held), func(a, b *delivery) int { return cmp.Compare(a.sequence, b.sequence) }) {
		l.settle(d, answerRefused)
	}
	*l = ledger{owed: l.owed}
}
