package bento

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.opentelemetry.io/otel/trace"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
)

// A job gathers all that comes of one delivery, or of one batch from the gear's
// own input, so that it reaches the supervisor in one piece or not at all.
type job struct {
	gear    *gear
	tickets []*ticket
	// id and item are set for a delivery.
	id   uint64
	item *proto.Item
	// recalled is set for a retry that goes past the processors.
	recalled bool
	answered atomic.Bool

	mu      sync.Mutex
	outputs []jobOutput
	// reached is set once anything gets as far as an output.
	reached bool
	// rejected is set once anything reaches a reject output.
	rejected bool
	// unwritable holds tests of whether a refusal was the fault of the message itself.
	unwritable []func() bool
}

type jobOutput struct {
	from *ticket
	// merged is set where it may hold something of other messages.
	merged *sources
	proto.Output
}

// A ticket stands for one input. It rides in the context of every message that
// the engine makes of that input, where Bloblang cannot see or change it.
type ticket struct {
	job   *job
	input proto.Message
	who   identity
	// original is the message as the gear's own input gave it.
	original *service.Message
	failure  *proto.Failure
	// processed, if not nil, is what the processors made of the input, kept for a retry.
	processed []service.MessageBatch
	// account is set once the input has been split.
	account atomic.Pointer[parts.Account]
	// emitted counts its outputs that stood alone.
	emitted atomic.Int64
	// span is set for a traced message of the gear's own input.
	span trace.Span
}

type ticketKey struct{}

func (t *ticket) attach(msg *service.Message) *service.Message {
	msg = t.job.gear.inSpan(msg, t.input.Meta)
	return msg.WithContext(context.WithValue(msg.Context(), ticketKey{}, t))
}

func ticketOf(msg *service.Message) *ticket {
	t, _ := msg.Context().Value(ticketKey{}).(*ticket)
	return t
}

// asReceived returns the input whole, for a dead letter.
func (t *ticket) asReceived() proto.Message {
	m := t.input
	if t.original != nil {
		m.Body, _ = t.original.AsBytes()
		m.Meta = metaOf(t.original, t.who, nil)
	}
	return m
}

// fail reports whether this is the input's first failure, which is the one that stands.
func (t *ticket) fail(failure *proto.Failure) (first bool) {
	t.job.mu.Lock()
	defer t.job.mu.Unlock()
	if first = t.failure == nil; first {
		t.failure = failure
	}
	return first
}

func (j *job) failAll(failure *proto.Failure) {
	for _, t := range j.tickets {
		// A refused write comes first: the retry will find any other failure again.
		if t.failure == nil || failure.Retry {
			t.failure = failure
		}
	}
}

func (t *ticket) collect(msg *service.Message, port string) {
	out := t.job.gear.output(msg, port, &t.input, t.who)
	from := mergedFrom(msg)
	if from != nil && from.held.CompareAndSwap(false, true) {
		from.note(parts.Held)
	}
	partOf(msg).Note(parts.Held)
	t.job.mu.Lock()
	defer t.job.mu.Unlock()
	t.job.gear.renameReplayed(&out, &t.input, t.account.Load(), len(t.job.outputs))
	t.job.outputs, t.job.reached = append(t.job.outputs, jobOutput{from: t, merged: from, Output: out}), true
}

func (j *job) note(reached, rejected bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.reached, j.rejected = j.reached || reached, j.rejected || rejected
}

// conclude takes the engine's acknowledgement. The caller holds j.mu.
func (j *job) conclude(nack error) {
	if nack != nil {
		j.failAll(&proto.Failure{Reason: proto.Text(nack.Error()), At: proto.Text("output" + safeCause(nack.Error())), Retry: !j.isFinal(nack)})
	}
	if len(j.tickets) > 1 {
		j.failMergedWithUnsent()
	}
	for _, t := range j.tickets {
		t.failure = t.withProgress(t.failure, j.item != nil || !j.gear.failedInputComesAgain())
	}
}

// failMergedWithUnsent fails the inputs that were merged into an output which
// will not be sent, since the one input that holds it has failed. The caller holds j.mu.
func (j *job) failMergedWithUnsent() {
	if !slices.ContainsFunc(j.outputs, func(out jobOutput) bool { return out.merged != nil }) {
		return
	}
	unsent := map[*ticket]*proto.Failure{}
	for t, outputs := range j.outputsByInput() {
		if err := proto.CheckOutputs(&t.input, outputs, j.gear.maxMessage()); err != nil {
			unsent[t] = overLimit(err)
		}
	}
	seen := map[*sources]bool{}
	for more := true; more; {
		more = false
		for _, out := range j.outputs {
			failure := unsent[out.from]
			if failure == nil && j.gear.failedInputComesAgain() {
				failure = out.from.failure
			}
			if failure == nil || out.merged == nil || seen[out.merged] {
				continue
			}
			seen[out.merged], more = true, true
			out.merged.note(parts.Failed)
			for _, t := range out.merged.tickets {
				if t.job == j {
					t.failure = cmp.Or(t.failure, failure)
				}
			}
		}
	}
}

func (j *job) outputsByInput() map[*ticket][]proto.Output {
	outputs := make(map[*ticket][]proto.Output, len(j.tickets))
	for _, out := range j.outputs {
		outputs[out.from] = append(outputs[out.from], out.Output)
	}
	return outputs
}

func overLimit(err error) *proto.Failure {
	return &proto.Failure{Reason: proto.Text(err.Error()), At: "the message limit"}
}

// failedInputComesAgain reports whether an input of the gear's own that fails will be retried, or sent again by its source.
func (g *gear) failedInputComesAgain() bool {
	return g.plan.Awaited || g.onError == scenario.Retry || g.onError == scenario.Reject
}

func (g *gear) deliveredJob(id uint64, item *proto.Item) *job {
	j := &job{gear: g, id: id, item: item}
	j.tickets = []*ticket{{job: j, input: item.Message, who: identityOf(&item.Message), processed: g.retries.recall(item)}}
	j.recalled = j.tickets[0].processed != nil
	return j
}

// batch returns a delivery as the engine's message.
func (j *job) batch() service.MessageBatch {
	msg := j.gear.message(j.item, j.tickets[0].who)
	return service.MessageBatch{j.tickets[0].attach(msg)}
}

// pass returns a delivery's way through the pipeline.
func (j *job) pass() *pass {
	p := &pass{chain: j.gear.chainFor(j.item.Port), done: j.answer}
	t := j.tickets[0]
	for _, kept := range t.processed {
		batch := kept.Copy()
		for i, msg := range batch {
			batch[i] = t.attach(msg.WithContext(context.Background()))
		}
		p.results = append(p.results, batch)
	}
	if !j.recalled && !j.gear.omits(j.item) {
		p.batch, p.keep = j.batch(), j.gear.toKeep(j.tickets)
	}
	return p
}

// answer ends a delivery's job. Only the first call counts.
func (j *job) answer(nack error) {
	if j.answered.Swap(true) {
		return
	}
	g := j.gear
	g.holdups.deliveries.Add(-1)
	j.mu.Lock()
	j.conclude(nack)
	t := j.tickets[0]
	knownDuplicate := j.recalled && len(t.processed) == 0
	if t.failure == nil && !j.reached && !knownDuplicate && g.plan.Buffer != "memory" {
		t.failure = g.filteredInError(j.item)
	}
	g.retries.note(t)
	answer := proto.Answer{Failure: t.failure}
	for _, out := range j.outputs {
		answer.Outputs = append(answer.Outputs, out.Output)
	}
	j.mu.Unlock()
	g.session.Answer(j.id, &j.item.Message, answer)
}

// omits reports whether a delivery is a blank line that the stdin input is set to leave out.
func (g *gear) omits(item *proto.Item) bool {
	return g.plan.OmitBlankStdin && item.Port == proto.PortStdin && len(item.Body) == 0
}
