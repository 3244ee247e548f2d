package sink

import (
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// A latch keeps the writes that were already on their way from overtaking one that was refused. They are
// turned back too, until one of the inputs comes again. The first may have become a dead letter by then.
type latch struct{ turnedBack map[proto.UUID]bool }

func (l *latch) isClosed() bool { return l.turnedBack != nil }

func (l *latch) close(inputs []proto.UUID) {
	if l.turnedBack == nil {
		l.turnedBack = map[proto.UUID]bool{}
	}
	for _, id := range inputs {
		l.turnedBack[id] = true
	}
}

// holdsBack reports whether a write of these inputs is to be turned back.
func (l *latch) holdsBack(inputs []proto.UUID) bool {
	if !l.isClosed() || slices.ContainsFunc(inputs, func(id proto.UUID) bool { return l.turnedBack[id] || id.IsZero() }) {
		l.turnedBack = nil
		return false
	}
	l.close(inputs)
	return true
}

// inputOf returns the ID of msg's input, or zero if that will not come again.
func inputOf(msg *service.Message) proto.UUID {
	if j := job.Of(msg); j != nil && !j.Served {
		return j.Input.ID
	}
	return proto.UUID{}
}

func inputsOf(batch service.MessageBatch) []proto.UUID {
	inputs := make([]proto.UUID, len(batch))
	for i, msg := range batch {
		inputs[i] = inputOf(msg)
	}
	return inputs
}

func (l *leaf) giveUpOrder() { l.keepsOrder = false }
func (f *File) giveUpOrder() { f.keepsOrder = false }
