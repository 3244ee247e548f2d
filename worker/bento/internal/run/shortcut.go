package run

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// shortcut takes one delivery through a chain of pure mappings, without the engine's processor machinery, and
// builds only the fields that they name. It declines whatever is out of the ordinary, failures included, so
// that only the engine ever decides those. If a mapping deletes the message, left counts that one and those after it.
func (c *Chain) shortcut(v *view.View, item *proto.Item, port string, w *workspace) (out proto.Output, left int, ok bool) {
	if _, failed := item.Meta[proto.MetaError]; failed {
		return out, 0, false
	}
	if len(c.Steps) == 0 {
		return proto.Output{Port: port, Unchanged: true}, 0, true
	}
	defer w.spares.Reclaim()
	msg := v.Message(item)
	for i := range c.Steps {
		step := &c.Steps[i]
		parsed := step.ReadsDocument && view.ParseOnly(msg, c.facts.SeesField, &w.spares)
		if step.ReadsBytes {
			view.Encode(msg, &w.scratch)
		}
		var err error
		if step.Mutates {
			msg, err = msg.BloblangMutate(step.Executor)
		} else {
			msg, err = msg.BloblangQuery(step.Executor)
		}
		if err != nil || msg == nil {
			return out, len(c.Steps) - i, err == nil
		}
		if c.alters && parsed {
			view.Forget(msg) // As in executeStep.
		}
	}
	return w.output(v, msg, port, item), 0, true
}

// output returns msg as an output of item, with its body in the workspace if it has yet to be encoded.
func (w *workspace) output(v *view.View, msg *service.Message, port string, item *proto.Item) proto.Output {
	if result, structured := benthos.OnlyStructured(msg); structured {
		if bodies, ok := fastjson.Append(w.bodies, result); ok {
			body := bodies[len(w.bodies):]
			w.bodies, w.weight = bodies, w.weight+len(body)
			return v.OutputWith(body, msg, port, item, &w.recentMeta)
		}
	}
	body, _ := msg.AsBytes() // It has no errors.
	out := v.OutputWith(body, msg, port, item, &w.recentMeta)
	w.weight += len(out.Body)
	return out
}

// tally counts the messages that have taken a chain's shortcut, by how many steps they had left when they ended.
type tally []int64

func (t tally) report(c *Chain) {
	var flowing int64
	for _, ended := range t {
		flowing += ended
	}
	for i := 0; i < len(c.Steps) && flowing > 0; i++ {
		received := flowing
		flowing -= t[len(c.Steps)-i]
		for j := range c.Steps[i].Sent {
			c.Steps[i].Received[j].Incr(received)
			c.Steps[i].Sent[j].Incr(flowing)
		}
	}
	clear(t)
}
