package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// restorer is the source of the stored input that a run takes over. A message stays on disk until it is settled.
type restorer struct {
	inputs []input
	// waiting is what has been read, and not yet put back.
	waiting []*restored
	// strays counts the messages that had no queue to go back to.
	strays int
}

// restored is one message of stored input.
type restored struct {
	// message is nil once it is back in its queue.
	message *message
	receipt flow.Receipt
	stored  flow.Stored
	input   input
	index   int
}

// A Stray is an unsettled message that is to become a dead letter of its Gear.
type Stray struct {
	flow.Leftover
	// Output is set if it had left that gear by its Port.
	Output bool
}

// DeadLetterFunc returns once strays are on disk as dead letters.
type DeadLetterFunc func(strays []Stray, reason string) error

func (r *restorer) read(from *store, inputs []input) error {
	r.inputs = stillNeeded(inputs)
	for i, in := range r.inputs {
		r.inputs[i].Begun = true
		err := from.readInput(&in, func(index int, m *message) {
			m.Seen = m.Seen || in.Begun
			r.waiting = append(r.waiting, &restored{message: m, input: in, index: index})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) restore(net *flow.Net, deadLetter DeadLetterFunc) error {
	var strays []Stray
	var homeless []*restored
	for _, m := range r.waiting {
		leftover, sender := m.message.leftover(), m.message.Sender
		// The message has no source that a refusal could leave it with, so it counts as stored for too long to be refused.
		m.stored = flow.Stored{Place: m, ID: leftover.Message.ID, Age: math.MaxInt64}
		m.message, m.receipt = nil, flow.Receipt{Source: m, Stored: &m.stored}
		if !net.Restore(&leftover, &m.receipt) {
			stray := Stray{Leftover: leftover, Output: leftover.Gear == ""}
			stray.Gear = cmp.Or(stray.Gear, sender)
			strays, homeless = append(strays, stray), append(homeless, m)
		}
	}
	r.waiting = nil
	if len(strays) == 0 {
		return nil
	}
	if err := deadLetter(strays, "the last run stored it for a gear or a guaranteed wire that the scenario no longer has"); err != nil {
		return err
	}
	for _, m := range homeless {
		m.settle()
	}
	r.strays = len(strays)
	return nil
}

// Key names the message in the same way in every run, so that one which fails again after a kill is one dead letter.
// Two branches of one message share its ID, and the numbers of inputs are used again, so it takes both.
func (m *restored) Key() string {
	return fmt.Sprintf("stored.%s.%d.%d", m.stored.ID, m.input.Number, m.index)
}

// Settled implements flow.Source.
func (m *restored) Settled(r *flow.Receipt) {
	if !errors.Is(r.Refusal(), flow.ErrStopped) {
		m.settle()
	}
}

func (m *restored) settle() { m.input.settle(m.index) }

func (r *restorer) nextNumber() int {
	number := 1
	for _, in := range r.inputs {
		number = max(number, in.Number+1)
	}
	return number
}
