package sink

import (
	"bytes"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// Port is one of the gear's output ports, or stdout, which the supervisor owns.
type Port struct {
	env  *Env
	name string
	// suffix, if there is one, ends each message that lacks it.
	suffix []byte
	sent   sentCounters
}

// Name returns the port's.
func (p *Port) Name() string { return p.name }

// Plain reports whether what a lone input comes to goes in its answer, as it is.
func (p *Port) Plain() bool { return p.suffix == nil && !p.env.Holds() }

// Count notes outputs that went to the port without a Write.
func (p *Port) Count(outputs int) { p.sent.add(outputs, outputs) }

// Write adds each message to its input's answer. One that may depend on
// other inputs is emitted instead, and those wait until it is settled.
func (p *Port) Write(batch service.MessageBatch, done Done) {
	p.sent.add(len(batch), 1)
	var items []proto.Item
	for _, msg := range batch {
		if body, _ := msg.AsBytes(); !bytes.HasSuffix(body, p.suffix) {
			msg.SetBytes(append(body[:len(body):len(body)], p.suffix...))
		}
		item := proto.Item{Port: p.name}
		switch j := job.Of(msg); {
		case j == nil:
			item.Message = unattached(msg)
		case j.Alone || p.env.Holds() || job.IsOfSeveral(msg):
			item.Message = j.Standalone(msg)
		default:
			j.Collect(msg, p.name)
			continue
		}
		if err := item.CheckSize(item.Size(), p.env.MaxMessage); err != nil {
			p.env.Emitter.Divert(msg, &proto.Failure{Reason: proto.Text(err.Error()), At: "the message limit"})
			continue
		}
		items = append(items, item)
	}
	if items == nil {
		done(nil)
		return
	}
	p.env.Emitter.Emit(items, func(refusal error) { done(All(len(batch), refusal)) })
}
