package checkpoint

import (
	"strings"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/letters"
)

// message is a leftover as it is stored.
type message struct {
	Queue     string            `cbor:"1,keyasint"`
	Gear      string            `cbor:"2,keyasint,omitempty"`
	Port      string            `cbor:"3,keyasint,omitempty"`
	BlankLine bool              `cbor:"4,keyasint,omitempty"`
	Seen      bool              `cbor:"5,keyasint,omitempty"`
	ID        [16]byte          `cbor:"6,keyasint"`
	Meta      map[string]string `cbor:"7,keyasint,omitempty"`
	Body      []byte            `cbor:"8,keyasint"`
	Envelope  []byte            `cbor:"9,keyasint,omitempty"`
	// Sender is the gear that a message in the queue of a guaranteed wire has left.
	Sender string `cbor:"10,keyasint,omitempty"`
	Note   string `cbor:"11,keyasint,omitempty"`
}

func messageOf(l *flow.Leftover, senders map[string]string) message {
	letter := letters.FromMessage(&l.Message)
	subject := l.Queue[strings.LastIndexByte(l.Queue, ' ')+1:]
	return message{
		Queue: l.Queue, Gear: l.Gear, Port: l.Port, BlankLine: l.BlankLine, Seen: l.Seen, Sender: senders[subject],
		ID: letter.FluxID, Meta: letter.Meta, Body: letter.Payload, Envelope: letter.Envelope, Note: l.Note,
	}
}

func (m *message) leftover() flow.Leftover {
	return flow.Leftover{
		Queue: m.Queue, Gear: m.Gear, Port: m.Port, BlankLine: m.BlankLine, Seen: m.Seen, Note: m.Note,
		Message: letters.ToMessage(&deadletter.Letter{FluxID: m.ID, Meta: m.Meta, Payload: m.Body, Envelope: m.Envelope}),
	}
}
