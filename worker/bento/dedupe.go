package bento

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
)

// A dedupe processor takes the second try of a message for a duplicate of the
// first. This file keeps that from losing the message.

// retryPatience is far longer than any wait between two tries.
const retryPatience = time.Minute

// retryMemory holds the processed form of messages whose write was refused, so
// that their retry goes straight to the output.
type retryMemory struct {
	tickets sync.Map // proto.UUID → *ticket
	// anyFailed is set once this worker has failed a message, which may then come again.
	anyFailed atomic.Bool
}

// toKeep returns tickets if their results are worth keeping. They are not where
// one result may hold several inputs, which would be retried each by itself.
func (g *gear) toKeep(tickets []*ticket) []*ticket {
	if !g.plan.Dedupes || g.plan.Buffer != "" || (g.plan.Merges && len(tickets) > 1) {
		return nil
	}
	return tickets
}

func keepResults(tickets []*ticket, results []service.MessageBatch) {
	for _, t := range tickets {
		t.processed = []service.MessageBatch{}
	}
	for _, batch := range results {
		shares := map[*ticket]service.MessageBatch{}
		for _, msg := range batch {
			shares[ticketOf(msg)] = append(shares[ticketOf(msg)], msg.Copy())
		}
		for t, share := range shares {
			if t != nil {
				t.processed = append(t.processed, share)
			}
		}
	}
}

// note takes the ticket of an input that has been dealt with.
func (m *retryMemory) note(t *ticket) {
	if t.failure == nil {
		return
	}
	m.anyFailed.Store(true)
	if id := t.input.ID; t.failure.Retry && t.processed != nil {
		m.tickets.Store(id, t)
		time.AfterFunc(retryPatience, func() { m.tickets.CompareAndDelete(id, t) })
	}
}

// recall returns what the processors made of item on its last try, or nil.
func (m *retryMemory) recall(item *proto.Item) []service.MessageBatch {
	if !item.Again && item.Port != proto.PortSelf {
		return nil
	}
	if found, ok := m.tickets.LoadAndDelete(item.ID); ok && bytes.Equal(found.(*ticket).asReceived().Body, item.Body) {
		return found.(*ticket).processed
	}
	return nil
}

func (g *gear) noted(answer proto.Answer) proto.Answer {
	if answer.Failure != nil {
		g.retries.anyFailed.Store(true)
	}
	return answer
}

// filteredInError returns a failure if a message that came to nothing may have
// been filtered as a duplicate of its own earlier try.
func (g *gear) filteredInError(item *proto.Item) *proto.Failure {
	// What the engine has read comes back as a delivery only to be tried again.
	again := item.Again || (item.Port == proto.PortSelf && !g.plan.File)
	if !again || !g.plan.Dedupes || (!g.plan.DedupesAcrossRestarts && !g.retries.anyFailed.Load()) {
		return nil
	}
	return &proto.Failure{At: "dedupe",
		Reason: "filtered on a second try, so dedupe may have taken it for a duplicate of its first, which may never have been sent"}
}
