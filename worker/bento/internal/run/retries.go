package run

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// The worker's own dedupe knows a second try of a message. An engine binary's takes it for a duplicate
// of the first. This file keeps that from losing the message.

// retryPatience is far longer than any wait between two tries.
const retryPatience = time.Minute

// Retries holds what a chain has made of messages whose write was refused, so that their retry goes past it.
type Retries struct {
	// Lasting is set where the chain remembers what earlier workers have seen.
	Lasting bool

	kept sync.Map // try → *service.MessageBatch
	// anyFailed is set once a message has failed behind the chain, and so may come again.
	anyFailed atomic.Bool
}

// try names a message at the start of the chain.
type try struct {
	input proto.UUID
	body  string
}

func tryOf(msg *service.Message) (t try, of *job.Job) {
	body, _ := msg.AsBytes()
	if of = job.Of(msg); of != nil {
		t = try{input: of.Input.ID, body: string(body)}
	}
	return t, of
}

// watch has a pass use what an earlier try has left, and leave what a later one needs.
func (r *Retries) watch(p *pass) {
	tries, made := make([]try, len(p.batch)), map[*job.Job]service.MessageBatch{}
	var unseen, recalled service.MessageBatch
	for i, msg := range p.batch {
		var of *job.Job
		tries[i], of = tryOf(msg)
		found, ok := r.kept.LoadAndDelete(tries[i])
		if !ok || !of.Again() {
			unseen = append(unseen, msg)
			continue
		}
		for _, result := range *found.(*service.MessageBatch) {
			recalled = append(recalled, result.Copy().WithContext(of))
		}
	}
	p.results = []service.MessageBatch{unseen}
	if unseen == nil {
		p.results, p.phase = nil, processed
	}
	p.amend = func(results []service.MessageBatch) []service.MessageBatch {
		if recalled != nil {
			results = []service.MessageBatch{slices.Concat(recalled, slices.Concat(results...))}
		}
		r.note(p.batch, slices.Concat(results...), made)
		return results
	}
	done := p.done
	p.done = func(refusals []error) {
		for i, msg := range p.batch {
			of, refusal := job.Of(msg), refusalAt(refusals, i)
			if refusal != nil || (of != nil && of.Failed()) {
				r.anyFailed.Store(true)
			}
			if results := made[of]; refusal != nil && !job.IsFinal(refusal) && results != nil {
				r.kept.Store(tries[i], &results)
				time.AfterFunc(retryPatience, func() { r.kept.CompareAndDelete(tries[i], &results) })
			}
		}
		done(refusals)
	}
}

// note fills made with the results that are one message's alone, and fails each second try that has come to nothing.
func (r *Retries) note(batch, results service.MessageBatch, made map[*job.Job]service.MessageBatch) {
	given := map[*job.Job]int{}
	for _, msg := range batch {
		given[job.Of(msg)]++
	}
	for _, result := range results {
		if of := job.Of(result); of != nil && given[of] == 1 && !job.IsOfSeveral(result) {
			made[of] = append(made[of], result.Copy().WithContext(context.Background()))
		}
	}
	for _, of := range job.SourcesOf(results...).Jobs() {
		delete(given, of)
	}
	for of := range given {
		if of != nil && of.Again() && (r.Lasting || r.anyFailed.Load()) {
			of.Fail(&proto.Failure{At: "dedupe",
				Reason: "filtered on a second try, so dedupe may have taken it for a duplicate of its first, which may never have been sent"})
		}
	}
}
