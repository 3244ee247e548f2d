package bento

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
)

// A job gathers all that comes of one delivery, or of one batch from the gear's
// own input, so that it reaches the supervisor in one piece or not at all.
type job struct {
	gear    *gear
	tickets []*ticket
	// id and item are set for a delivery.
	id   uint64
	item *proto.Item

	mu      sync.Mutex
	outputs []jobOutput
	// reached is set once anything gets as far as an output.
	reached bool
	// rejected is set once anything reaches a reject output.
	rejected bool
	// processed is what the processors made of a delivery, kept for a retry.
	processed []service.MessageBatch
}

type jobOutput struct {
	from *ticket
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
	// emitted counts its outputs that stood alone.
	emitted atomic.Int64
}

type ticketKey struct{}

func (t *ticket) attach(msg *service.Message) *service.Message {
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

func (t *ticket) fail(failure *proto.Failure) {
	j := t.job
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.gear.plan.Merges {
		j.failAll(failure) // The failed message may hold any of them.
	} else if t.failure == nil {
		t.failure = failure
	}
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
	out := outputOf(msg, port, &t.input, t.who)
	t.job.mu.Lock()
	defer t.job.mu.Unlock()
	t.job.outputs, t.job.reached = append(t.job.outputs, jobOutput{from: t, Output: out}), true
}

func (j *job) note(reached, rejected bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.reached, j.rejected = j.reached || reached, j.rejected || rejected
}

// finalRefusals are the engine's words for a refusal that no retry would change.
var finalRefusals = []string{"rejecting due to failed processing", "no switch output conditions", "interpolation error"}

// conclude takes the engine's acknowledgement. The caller holds j.mu.
func (j *job) conclude(nack error) {
	if nack == nil {
		return
	}
	final := j.rejected || errors.Is(nack, errRefused) || errors.As(nack, new(processingError))
	for _, words := range finalRefusals {
		final = final || strings.Contains(nack.Error(), words)
	}
	j.failAll(&proto.Failure{Reason: proto.Text(nack.Error()), At: proto.Text("output" + safeCause(nack.Error())), Retry: !final})
}

func (g *gear) deliveredJob(id uint64, item *proto.Item) *job {
	if j := g.retries.recall(item); j != nil {
		j.id, j.item, j.outputs, j.tickets[0].failure = id, item, nil, nil
		return j
	}
	j := &job{gear: g, id: id, item: item}
	j.tickets = []*ticket{{job: j, input: item.Message, who: identityOf(&item.Message)}}
	return j
}

// batch returns a delivery as the engine's message.
func (j *job) batch() service.MessageBatch {
	msg := service.NewMessage(j.item.Body)
	setMeta(msg, j.item, j.tickets[0].who)
	return service.MessageBatch{j.tickets[0].attach(msg)}
}

// pass returns a delivery's way through the pipeline.
func (j *job) pass() *pass {
	p := &pass{chain: j.gear.chainFor(j.item.Port), done: j.answer}
	switch {
	case j.processed != nil:
		p.results = j.processed
	case !j.gear.omits(j.item):
		p.batch = j.batch()
	}
	if j.gear.plan.Dedupes {
		p.keep = &j.processed
	}
	return p
}

// answer ends a delivery's job.
func (j *job) answer(nack error) {
	g := j.gear
	j.mu.Lock()
	j.conclude(nack)
	answer := proto.Answer{Failure: j.tickets[0].failure}
	if answer.Failure == nil && !j.reached && g.plan.Buffer == "" {
		answer.Failure = g.filteredInError(j.item)
	}
	for _, out := range j.outputs {
		answer.Outputs = append(answer.Outputs, out.Output)
	}
	id, input := j.id, &j.item.Message
	j.mu.Unlock()
	if answer.Failure != nil && answer.Failure.Retry && j.processed != nil {
		g.retries.remember(j)
	}
	g.session.Answer(id, input, g.noted(answer))
}

// omits reports whether a delivery is a blank line that the stdin input is set to leave out.
func (g *gear) omits(item *proto.Item) bool {
	return g.plan.OmitBlankStdin && item.Port == proto.PortStdin && len(item.Body) == 0
}
