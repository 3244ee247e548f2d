package bento

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// errRefused is all that a source learns of why: the real reason may quote a payload.
var errRefused = errors.New("the message failed")

// A reading is one batch from the gear's own input, until the supervisor has what came of it.
type reading struct {
	job  *job
	pass *pass
	// tickets are those of the job, and of any deliveries that the input batched with it.
	tickets  []*ticket
	ack      service.AckFunc
	finished chan struct{}
	items    []proto.Item
}

// readInput runs the gear's own input, and acknowledges each batch last of all.
func (g *gear) readInput() {
	s := g.session
	stop := s.Reading
	if len(g.plan.EnginePorts) > 0 {
		stop = s.Working // The same input reads the gear's ports, which stay open to the end.
		context.AfterFunc(s.Reading, func() { s.Post(&proto.End{}) })
		g.endIfAllPartsHave(0)
	}
	context.AfterFunc(stop, func() {
		if !g.plan.ServesOutput() && !g.dynamics.outputsNeedHTTP() {
			g.routes.door.close()
		}
		g.bridge.stopInputs()
		g.dynamics.stopInputs()
		_ = g.input.Close(context.Background())
	})

	// No more is read ahead than it takes to keep the gear busy, so that a drain is short.
	const holdingAhead = 128 << 10
	ahead := 2 * max(g.plan.Concurrency, 16)
	if g.plan.Hold > 0 {
		ahead = holdingAhead
	}
	room, ahead := g.dynamics.readAhead(ahead, holdingAhead)
	inOrder := make(chan *reading, ahead)
	unhung, hang := context.WithCancel(context.Background())
	defer hang()
	var unacked sync.WaitGroup
	unacked.Go(func() {
		for r := range inOrder {
			if !r.isFinished() && !g.finishesInTime(r) {
				hang()
				g.giveUp(r, inOrder)
			}
			g.emitReading(r, &unacked)
			room.leave()
		}
	})
	for g.awaitBlame(); unhung.Err() == nil; {
		room.enter(unhung)
		batch, ack, err := g.input.ReadBatch(unhung)
		if err != nil {
			if errors.Is(err, service.ErrEndOfInput) && stop.Err() == nil {
				g.deletions.inputExhausted.Store(true)
			}
			break
		}
		r := &reading{job: g.admit(batch), ack: ack, finished: make(chan struct{})}
		for _, msg := range batch {
			r.tickets = append(r.tickets, ticketsOf(msg)...)
		}
		r.pass = &pass{chain: g.ownChain, batch: batch, done: r.finish, keep: g.toKeep(r.tickets)}
		inOrder <- r
		g.pipeline.submit(r.pass)
	}
	close(inOrder)
	unacked.Wait()
	s.Post(&proto.End{})
}

// admit gives a ticket to each message of batch that is not a delivery.
func (g *gear) admit(batch service.MessageBatch) *job {
	j, now := &job{gear: g}, time.Now()
	for i, msg := range batch {
		if ticketOf(msg) != nil {
			continue
		}
		// An HTTP caller chooses metadata, and must not be able to pose as a gear.
		msg.MetaDelete(proto.MetaError)
		t := &ticket{job: j, input: proto.Message{ID: proto.NewUUID(now)}, original: msg}
		if traceID := traceOf(msg); traceID != "" {
			msg.MetaSetMut(proto.MetaTraceID, traceID)
			t.input.Meta = map[string]string{proto.MetaTraceID: traceID}
		}
		if g.tracer != nil {
			g.beginSpan(t)
		}
		t.who = identityOf(&t.input)
		t.who.stamp(msg)
		batch[i], j.tickets = t.attach(msg.Copy()), append(j.tickets, t)
	}
	g.session.Count(len(j.tickets), 0)
	return j
}

// traceOf returns the trace ID in a W3C traceparent header, if msg came with one.
func traceOf(msg *service.Message) string {
	header, ok := msg.MetaGet("Traceparent")
	if !ok {
		header, _ = msg.MetaGet("traceparent")
	}
	if fields := strings.Split(header, "-"); len(fields) >= 4 && len(fields[1]) == 32 && strings.Trim(fields[1], "0123456789abcdef") == "" {
		return fields[1]
	}
	return ""
}

func (r *reading) finish(nack error) {
	j := r.job
	for _, t := range r.tickets {
		// A delivery cannot wait for the input's acknowledgement: that waits for
		// the gear's own messages, whose retries would wait behind the delivery.
		if t.job != j && len(j.tickets) > 0 {
			t.job.answer(nack)
		}
	}
	j.mu.Lock()
	j.conclude(nack)
	if r.items = j.items(); j.gear.tracer != nil {
		j.endSpans()
	}
	j.mu.Unlock()
	if len(j.tickets) == 0 || len(r.items) == 0 {
		// Nothing goes on a wire, so there is no order to wait for.
		if len(j.tickets) > 0 {
			nack = nil
		}
		_ = r.ack(context.Background(), nack)
	}
	close(r.finished)
}

// items returns what the supervisor is to have of a job of the gear's own. The caller holds j.mu.
func (j *job) items() (items []proto.Item) {
	g := j.gear
	outputs := j.outputsByInput()
	// An input that will come again, by a retry or from its source, sends nothing ahead of it.
	comesAgain := g.failedInputComesAgain()
	for _, t := range j.tickets {
		if err := proto.CheckOutputs(&t.input, outputs[t], g.maxMessage()); err != nil {
			t.failure, outputs[t] = overLimit(err), nil
		} else if t.failure != nil && (comesAgain || t.failure.Retry) {
			outputs[t] = nil
		}
	}
	sent := make(map[*ticket]int, len(j.tickets))
	for _, out := range j.outputs {
		if t := out.from; outputs[t] != nil {
			lineage := proto.NewLineage(t.input, g.plan.Name, len(outputs[t]))
			items = append(items, proto.Item{Port: out.Port, Message: lineage.Message(sent[t], &out.Output)})
			sent[t]++
		}
	}
	for _, t := range j.tickets {
		if t.failure != nil {
			g.retries.note(t)
			items = append(items, g.failedItem(t.asReceived(), t.failure))
		}
	}
	return items
}

// failedItem hands over a failed input.
func (g *gear) failedItem(input proto.Message, failure *proto.Failure) proto.Item {
	return proto.Item{Message: g.cutToLimit(input), Port: proto.PortError, Failure: failure}
}

// cutToLimit cuts an input that not even the dead-letter store would take to just past that size, which is enough to be refused.
func (g *gear) cutToLimit(input proto.Message) proto.Message {
	input.Body = input.Body[:min(len(input.Body), proto.LargestMaxMessage+1)]
	return input
}

func (g *gear) emitReading(r *reading, unacked *sync.WaitGroup) {
	if len(r.items) == 0 {
		return
	}
	// A caller must never take a failed message for a success, wherever it was put.
	failed := (g.plan.Awaited || g.dynamics.awaited(r)) && r.items[len(r.items)-1].Failure != nil
	// A message that is retried holds the traffic behind it, which must neither overtake it nor pile up.
	last, settled := r.items[len(r.items)-1].Failure, make(chan struct{})
	if last != nil && !g.plan.Awaited && (last.Retry || g.onError == scenario.Retry) {
		defer func() { <-settled }()
	}
	unacked.Add(1)
	_ = g.session.Emit(context.Background(), r.items, nil, func(refused bool) {
		close(settled)
		go func() {
			defer unacked.Done()
			if refused || failed {
				_ = r.ack(context.Background(), errRefused)
			} else {
				_ = r.ack(context.Background(), nil)
			}
		}()
	})
}
