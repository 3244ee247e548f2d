package run

import (
	"context"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// A call is a batch whose caller waits for a response. The supervisor could replay it only to nobody, so it
// is processed where it was read, and the supervisor gets what came of it.
type call struct {
	*Entry
	route     string
	originals service.MessageBatch
	jobs      []job.Job
	endSpans  []func(*proto.Failure)
	ack       func(error)
	// weight is its share of servedBytes.
	weight int64
}

// servedBytes bounds the calls in hand, each of which counts callOverhead besides its bodies.
// Otherwise callers who have given up and come again would pile up behind a slow step.
const servedBytes, callOverhead = 32 << 20, 16 << 10

// Serve takes such a batch, and calls ack once all that came of it is settled.
func (n *Entry) Serve(route string, batch service.MessageBatch, ack func(error)) {
	c := &call{Entry: n, route: route, originals: batch, jobs: make([]job.Job, len(batch)), ack: ack}
	messages, size, now := make(service.MessageBatch, len(batch)), 0, time.Now()
	for i, msg := range batch {
		input := &proto.Item{Port: proto.PortSelf, Message: proto.Message{ID: proto.NewUUID(now)}}
		input.Body, _ = msg.AsBytes()
		if traceID, ok := msg.MetaGet(proto.MetaTraceID); ok {
			input.Meta = map[string]string{proto.MetaTraceID: traceID}
		}
		if n.env.Tracer != nil {
			c.endSpans = append(c.endSpans, n.env.Tracer.Begin(msg, &input.Message))
		}
		view.Stamp(msg, &input.Message)
		c.jobs[i].Served, c.jobs[i].Refusable = true, true
		messages[i], size = n.start(&c.jobs[i], input, msg.Copy()), size+len(input.Body)
	}
	n.answers.serving.Add(1)
	c.weight = int64(min(size+callOverhead, servedBytes))
	_ = n.callRoom.Acquire(context.Background(), c.weight) // Only its context can make it fail.
	r := n.ownRoute(route)
	task := served{passes{env: n.env, all: []*pass{newPass(r.Chain, messages, c.conclude)}}}
	if size >= parallelBytes || !r.pure {
		n.pool.submit(task)
		return
	}
	w, _ := n.serving.Get().(*workspace)
	if w == nil {
		w = new(workspace)
	}
	n.pool.runHere(task, w)
	n.serving.Put(w)
}

// served is a task that no turn has counted as under way.
type served struct{ passes }

func (t served) finish(w *workspace, from, to int) {
	t.env.Loop.UnderWay(to - from)
	t.passes.finish(w, from, to)
}

func (c *call) conclude(refusals []error) {
	var items, failed []proto.Item
	for i := range c.jobs {
		j := &c.jobs[i]
		// The caller will send a failed message again, so nothing of it goes ahead.
		answer := j.Answer(refusalAt(refusals, i), false)
		if err := proto.CheckOutputs(&j.Input.Message, answer.Outputs, c.answers.session.Config.MaxMessage); err != nil {
			answer = proto.Answer{Failure: &proto.Failure{Reason: proto.Text(err.Error()), At: "the message limit"}}
		}
		lineage := proto.NewLineage(j.Input.Message, c.env.Rules.Gear, len(answer.Outputs))
		for k := range answer.Outputs {
			items = append(items, proto.Item{Port: answer.Outputs[k].Port, Message: lineage.Message(k, &answer.Outputs[k])})
		}
		if answer.Failure != nil {
			item := note.Item(c.originals[i], c.route)
			item.ID, item.Meta = j.Input.ID, view.MetaOf(c.originals[i], &j.Input.Message)
			item.Port, item.Failure = proto.PortError, answer.Failure
			failed = append(failed, item)
		}
		if c.endSpans != nil {
			c.endSpans[i](answer.Failure)
		}
	}
	end := func(refusal error) {
		// A caller must never take a failed message for a success, wherever it was put.
		if failed != nil {
			refusal = sink.ErrRefused
		}
		c.env.Memos.endCall(c.jobs, refusal, func(refusal error) {
			c.callRoom.Release(c.weight)
			c.answers.serving.Add(-1)
			c.ack(refusal)
		})
	}
	if items = append(items, failed...); items == nil {
		end(nil)
		return
	}
	c.emitter.Emit(items, end)
}

// HandOver returns the entrance of a memory buffer. A caller's messages go to the supervisor there, and come back by route.
func HandOver(emitter *sink.Emitter, route string, next sink.Sink) sink.Sink {
	return sink.Func(func(batch service.MessageBatch, done sink.Done) {
		if j := job.Of(batch[0]); j == nil || !j.Served {
			next.Write(batch, done)
			return
		}
		var items []proto.Item
		for _, msg := range batch {
			if j := job.Of(msg); j == nil || !j.Failed() {
				items = append(items, note.Item(msg, route))
				items[len(items)-1].Joins = len(items) > 1
			}
		}
		if items == nil {
			done(nil)
			return
		}
		emitter.Emit(items, func(refusal error) { done(sink.All(len(batch), refusal)) })
	})
}
