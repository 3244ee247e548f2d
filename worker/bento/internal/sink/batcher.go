package sink

import (
	"math/rand/v2"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// held is messages of many writes that go on as one batch.
type held struct {
	batch service.MessageBatch
	// from has the write and the place in it of each message.
	from []origin
}

type origin struct {
	write *Gather
	index int
}

func (h *held) add(msg *service.Message, write *Gather, index int) {
	write.Add()
	h.batch, h.from = append(h.batch, msg), append(h.from, origin{write, index})
}

// writeTo lets the messages go, and leaves h empty.
func (h *held) writeTo(to Sink) {
	batch, from := h.batch, h.from
	*h = held{}
	to.Write(batch, func(refusals []error) {
		for i, refusal := range refusals {
			from[i].write.Refuse(from[i].index, refusal)
		}
		for _, o := range from {
			o.write.End()
		}
	})
}

// batcher is a batch policy, without its processors. It never cuts a batch that it is given.
type batcher struct {
	env             *Env
	to              Sink
	count, byteSize int
	period, jitter  time.Duration
	check           *check
	// created counts batches by what has closed them.
	created map[string]Counter

	held
	bytes int
	// refused is set from a refusal until a retry comes.
	refused bool
	due     time.Time
	timer   *loop.Timer
}

func (t *Tree) newBatcher(policy *yaml.Node, path string, to Sink) (Sink, error) {
	e := t.env
	conf, err := e.Builder.Fields(path, policy, service.NewIntField("count").Default(0), service.NewIntField("byte_size").Default(0))
	if err != nil {
		return nil, err
	}
	b := &batcher{env: e, to: to, period: tree.Duration(policy, "period"), jitter: analyse.Jitter(policy), created: map[string]Counter{}}
	b.count, _ = conf.FieldInt("count") // The check has built the same policy.
	b.byteSize, _ = conf.FieldInt("byte_size")
	if b.check, err = e.newCheck(tree.Text(policy, "check"), path); err != nil {
		return nil, err
	}
	if b.count <= 1 && b.byteSize <= 0 && b.period <= 0 && b.check == nil {
		return to, nil
	}
	for _, mechanism := range []string{"count", "size", "check", "period"} {
		b.created[mechanism] = e.Counter("batch_created", tree.Component{Path: path}, "mechanism", mechanism)
	}
	t.hold(b)
	t.policyUses++
	return t.WhileOpen(b), nil
}

func (b *batcher) Write(batch service.MessageBatch, done Done) {
	// What came after a refused batch must not get ahead of its retry by sharing a batch with it.
	if b.refused && isRetry(batch[0]) {
		b.refused = false
		if len(b.batch) > 0 && !isRetry(b.batch[0]) {
			b.Flush(false)
		}
	}
	write, closedBy := NewGather(len(batch), done), ""
	for i, msg := range batch {
		b.add(msg, write, i)
		if b.byteSize > 0 {
			body, _ := msg.AsBytes()
			b.bytes += len(body)
		}
		if closedBy == "" {
			closedBy = b.closedBy()
		}
	}
	write.End()
	switch {
	case closedBy != "":
		b.created[closedBy].Incr(1)
		b.Flush(false)
	case b.period > 0 && b.timer == nil:
		wait := b.period + rand.N(b.jitter+1)
		b.due = time.Now().Add(wait)
		b.timer = b.env.Loop.After(wait, func() {
			b.created["period"].Incr(1)
			b.Flush(false)
		})
	}
}

func (b *batcher) closedBy() (mechanism string) {
	switch {
	case b.count > 0 && len(b.batch) >= b.count:
		return "count"
	case b.byteSize > 0 && b.bytes >= b.byteSize:
		return "size"
	case b.check != nil && b.check.holds(b.batch, len(b.batch)-1):
		return "check"
	}
	return ""
}

// Due implements loop.Holder.
func (b *batcher) Due() (time.Time, bool) { return b.due, len(b.batch) > 0 }

// Flush implements loop.Holder.
func (b *batcher) Flush(bool) {
	b.timer.Stop()
	b.timer, b.due, b.bytes = nil, time.Time{}, 0
	b.writeTo(Func(func(batch service.MessageBatch, done Done) {
		b.to.Write(batch, func(refusals []error) {
			b.refused = b.refused || refusals != nil
			done(refusals)
		})
	}))
}

func isRetry(msg *service.Message) bool {
	j := job.Of(msg)
	return j != nil && j.Again()
}
