package bento

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// A dedupe processor takes the second try of a message for a duplicate of the
// first. This file keeps that from losing the message.

// retryPatience is far longer than any wait between two tries.
const retryPatience = time.Minute

// retryMemory holds the processed form of messages whose write was refused, so
// that their retry goes straight to the output.
type retryMemory struct {
	jobs sync.Map // proto.UUID → *job
	// anyFailed is set once this worker has failed a message, which may then come again.
	anyFailed atomic.Bool
}

func (m *retryMemory) remember(j *job) {
	id := j.item.ID
	m.jobs.Store(id, j)
	time.AfterFunc(retryPatience, func() { m.jobs.CompareAndDelete(id, j) })
}

func (m *retryMemory) recall(item *proto.Item) *job {
	if !item.Again {
		return nil
	}
	if found, ok := m.jobs.LoadAndDelete(item.ID); ok && bytes.Equal(found.(*job).item.Body, item.Body) {
		return found.(*job)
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
	if !item.Again || !g.plan.Dedupes || !(g.plan.DedupesAcrossRestarts || g.retries.anyFailed.Load()) {
		return nil
	}
	return &proto.Failure{At: "dedupe",
		Reason: "filtered on a second try, so dedupe may have taken it for a duplicate of its first, which may never have been sent"}
}
