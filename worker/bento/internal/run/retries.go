package run

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// The worker's own dedupe knows a second try of a message. An engine binary's takes it for a duplicate
// of the first. This file keeps that from losing the message.

// Forgetting says for how long a chain may take a message for a duplicate of itself.
type Forgetting int

// The sorts of Forgetting.
const (
	NeverForgets Forgetting = iota
	ForgetsInOneWorker
	ForgetsAcrossWorkers
)

// retryPatience is far longer than any wait between two tries.
const retryPatience = time.Minute

// retries holds the processed form of messages whose write was refused, so that their retry goes straight to the sink.
type retries struct {
	kept sync.Map // proto.UUID → *processedForm
	// anyFailed is set once this worker has failed a message, which may then come again.
	anyFailed atomic.Bool
}

type processedForm struct {
	body    []byte
	results []service.MessageBatch
}

func copyOf(ctx context.Context, results []service.MessageBatch) (copies []service.MessageBatch) {
	for _, batch := range results {
		batch = batch.Copy()
		for i, msg := range batch {
			batch[i] = msg.WithContext(ctx)
		}
		copies = append(copies, batch)
	}
	return copies
}

// watch has a pass use what an earlier try has left, and leave what a later one needs.
func (r *retries) watch(p *pass, jobs []job.Job) {
	input, form, recalled := jobs[0].Input, new(processedForm), false
	if len(jobs) == 1 {
		p.keep = func(results []service.MessageBatch) {
			form.body, form.results = input.Body, copyOf(context.Background(), results)
		}
		if found, ok := r.kept.LoadAndDelete(input.ID); ok && input.Again && bytes.Equal(found.(*processedForm).body, input.Body) {
			p.results, p.stage, recalled = copyOf(&jobs[0], found.(*processedForm).results), processed, true
		}
	}
	done := p.done
	p.done = func(refusals []error) {
		for i := range jobs {
			j, refusal := &jobs[i], refusalAt(refusals, i)
			mayRemember := p.chain.Forgets == ForgetsAcrossWorkers || r.anyFailed.Load()
			if refusal == nil && j.Input.Again && !j.Reached() && !recalled && mayRemember {
				j.Fail(&proto.Failure{At: "dedupe",
					Reason: "filtered on a second try, so dedupe may have taken it for a duplicate of its first, which may never have been sent"})
			}
			if refusal != nil || j.Failed() {
				r.anyFailed.Store(true)
			}
			if refusal != nil && !job.IsFinal(refusal) && form.results != nil {
				r.kept.Store(input.ID, form)
				time.AfterFunc(retryPatience, func() { r.kept.CompareAndDelete(input.ID, form) })
			}
		}
		done(refusals)
	}
}
