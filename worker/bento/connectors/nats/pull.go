package nats

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// pullTime is how long the server keeps a request for messages.
	pullTime = 5 * time.Second
	// pullBytes bounds one, unless a single message can be larger.
	pullBytes = 4 << 20
	// A pull asks for what the gear has read in the last period or two, within these limits.
	fewestPulled, mostPulled = 8, 1024
	demandPeriod             = 100 * time.Millisecond
)

// A pull is a request for messages that the server has not yet finished with.
type pull struct {
	session *session
	reply   string
	// messages and bytes are what may still come.
	messages, bytes int
	fruitful        bool
	deadline        time.Time
}

// newPull keeps within the consumer's limits, and returns the request too.
func newPull(config jetstream.ConsumerConfig, messages, maxPayload int, now time.Time) (*pull, []byte) {
	// Beside its payload a message has two subjects.
	bytes := max(pullBytes, maxPayload+2*longestSubject)
	p := &pull{messages: min(messages, cmp.Or(config.MaxRequestBatch, messages)), bytes: min(bytes, cmp.Or(config.MaxRequestMaxBytes, bytes))}
	expires := min(pullTime, cmp.Or(config.MaxRequestExpires, pullTime))
	p.deadline = now.Add(expires + patience)
	return p, fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, p.messages, p.bytes, expires)
}

// count notes a message, and reports whether it was the last.
func (p *pull) count(msg *nats.Msg) bool {
	p.messages, p.bytes, p.fruitful = p.messages-1, p.bytes-msg.Size(), true
	return p.messages <= 0 || p.bytes <= 0
}

// endedBy returns nil if the server's status is no reason not to pull again.
func (p *pull) endedBy(msg *nats.Msg) error {
	switch status := statusOf(msg); {
	case status == statusExpired, status == statusNoMessages, status == statusConflict && p.fruitful:
		return nil
	case status == statusNoResponders:
		return nats.ErrNoResponders
	default:
		return fmt.Errorf("the server says %s %s", status, msg.Header.Get("Description"))
	}
}

// demand follows how fast a gear reads, so that a slow one does not hoard what the consumer's other readers could do.
type demand struct {
	since           time.Time
	earlier, lately int
}

func (d *demand) add(read int, now time.Time) {
	switch age := now.Sub(d.since); {
	case age >= 2*demandPeriod:
		*d = demand{since: now}
	case age >= demandPeriod:
		*d = demand{since: now, earlier: d.lately}
	}
	d.lately += read
}

func (d *demand) size(now time.Time) int {
	d.add(0, now)
	return min(max(d.earlier+d.lately, fewestPulled), mostPulled)
}
