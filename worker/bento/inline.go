package bento

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A batch is worth handing to another thread from this many messages or bytes.
const (
	parallelCount = 8
	parallelBytes = 16 << 10
)

// inline answers deliveries without the engine's stream: no channel, no
// goroutine and no acknowledgement for each message. It serves the usual gear,
// which has no input for the engine to run and one plain place for its output.
type inline struct {
	gear *gear
	port string
	sink *fileSink
	// lanes, for a pure chain, takes batches to one goroutine for each core.
	lanes chan *proto.Deliver
	// scratch is for the goroutine that reads frames.
	scratch session.Scratch
	// bridged is set where an engine binary runs the processors.
	bridged *inlineBridge
}

func (g *gear) servesInline() bool {
	plan := g.plan
	return (plan.DirectPort != "" || plan.DirectFile != "") && !plan.EngineInput && (plan.Threads == 1 || g.ownChain.pure)
}

func newInline(g *gear) *inline {
	in := &inline{gear: g, port: g.plan.DirectPort}
	if g.plan.DirectFile != "" {
		in.sink = newFileSink(g.plan.DirectFile, g.session, g.standIns.sent)
	} else if g.ownChain.pure && len(g.ownChain.mappings) > 0 {
		in.lanes = make(chan *proto.Deliver)
		for range runtime.GOMAXPROCS(0) {
			go in.runLane()
		}
	}
	in.bridged = g.bridge.inline(in)
	return in
}

func (in *inline) runLane() {
	var memory session.Scratch
	for batch := range in.lanes {
		in.answer(batch, &memory)
	}
}

func (in *inline) deliver(batch *proto.Deliver) {
	if in.bridged != nil {
		in.bridged.deliver(batch)
	} else if in.lanes != nil && len(batch.Items) > 0 && (len(batch.Items) >= parallelCount || len(batch.Items[0].Body) >= parallelBytes) {
		in.lanes <- batch
	} else {
		in.answer(batch, &in.scratch)
	}
}

func (in *inline) answer(batch *proto.Deliver, memory *session.Scratch) {
	in.answerWith(batch, memory, func(i int, counts tally) proto.Answer { return in.process(&batch.Items[i], memory, counts) })
}

func (in *inline) answerWith(batch *proto.Deliver, memory *session.Scratch, process func(i int, counts tally) proto.Answer) {
	replies := in.gear.session.Replies(batch)
	if in.sink != nil && len(batch.Items) > 0 {
		in.sink.begin(batch.Items[0].ID)
		replies.Before = in.writeToSink
	}
	counts, sent := in.gear.standIns.newTally(), 0
	for i := range batch.Items {
		item := &batch.Items[i]
		answer := process(i, counts)
		if in.sink != nil {
			spellOut(answer.Outputs, item)
		} else {
			sent += len(answer.Outputs)
		}
		if replies.Add(&item.Message, answer) {
			memory.Reset()
		}
	}
	in.gear.standIns.addTally(counts)
	in.gear.standIns.sent.Incr(int64(sent))
	replies.Flush()
	memory.Reset()
}

// writeToSink makes a write that blocks, as to a pipe that nobody reads, a wait and not a hang. A refusal is in the answers.
func (in *inline) writeToSink(answers []proto.Answer) {
	output := &in.gear.holdups.Output
	output.Begin()
	output.Offer(len(answers), false)
	in.sink.write(answers)
	output.End(nil)
}

func spellOut(outputs []proto.Output, input *proto.Item) {
	for i := range outputs {
		if outputs[i].Unchanged {
			outputs[i].Body = input.Body
		}
	}
}

func (in *inline) process(item *proto.Item, memory *session.Scratch, counts tally) proto.Answer {
	g, first := in.gear, len(memory.Outputs)
	if g.omits(item) {
		return proto.Answer{}
	}
	chain := g.chainFor(item.Port)
	if chain.pure && !g.isSampled(item) {
		if out, left, ok := chain.shortcut(item, in.port, &memory.Bodies); ok {
			if counts.note(chain, left); left == 0 {
				memory.Outputs = append(memory.Outputs, out)
			}
			return proto.Answer{Outputs: memory.Outputs[first:]}
		}
	}

	who := identityOf(&item.Message)
	msg := g.message(item, who)
	batches, err := chain.run(service.MessageBatch{g.inSpan(msg, item.Meta)})
	return in.conclude(item, who, batches, err, memory)
}

// conclude makes an answer of what the processors made of item.
func (in *inline) conclude(item *proto.Item, who identity, batches []service.MessageBatch, err error, memory *session.Scratch) proto.Answer {
	g, first := in.gear, len(memory.Outputs)
	if err != nil {
		return g.noted(proto.Answer{Failure: &proto.Failure{Reason: proto.Text(err.Error())}})
	}
	if len(batches) == 0 {
		return g.noted(proto.Answer{Failure: g.filteredInError(item)})
	}
	anyFailed := slices.ContainsFunc(batches, func(batch service.MessageBatch) bool { return slices.ContainsFunc(batch, failedHere) })
	if anyFailed || item.Progress != nil {
		return g.noted(in.concludeInPart(item, who, slices.Concat(batches...)))
	}
	for _, batch := range batches {
		for _, msg := range batch {
			memory.Outputs = append(memory.Outputs, g.output(msg, in.port, &item.Message, who))
		}
	}
	return proto.Answer{Outputs: memory.Outputs[first:]}
}

// concludeInPart is conclude where some of the results may have failed, or have gone on before.
func (in *inline) concludeInPart(item *proto.Item, who identity, results service.MessageBatch) (answer proto.Answer) {
	g := in.gear
	g.shareFailures(results)
	bodies := make([][]byte, len(results))
	for i, msg := range results {
		bodies[i], _ = msg.AsBytes()
	}
	account := parts.Open(item.Progress, func() []byte { return item.Body })
	made := account.Split(nil, "", bodies, g.plan.KeepsPartOrder(""))
	for i, msg := range results {
		if made[i].WasSent() {
			continue
		}
		if failure := g.stops(msg); failure != nil && in.port != proto.PortError {
			answer.Failure = cmp.Or(answer.Failure, failure)
			continue
		}
		made[i].Note(parts.Arrived)
		out := g.output(msg, in.port, &item.Message, who)
		g.renameReplayed(&out, &item.Message, account, len(answer.Outputs))
		answer.Outputs = append(answer.Outputs, out)
	}
	if answer.Failure != nil {
		answer.Failure = new(*answer.Failure)
		answer.Failure.Progress = account.Progress(item.Body, true)
	}
	return answer
}
