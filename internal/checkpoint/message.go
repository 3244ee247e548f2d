package checkpoint

import (
	"bytes"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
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
}

func messageOf(l *flow.Leftover) message {
	m := &l.Message
	stored := message{Queue: l.Queue, Gear: l.Gear, Port: l.Port, BlankLine: l.BlankLine, Seen: l.Seen, ID: m.ID, Meta: m.Meta, Body: m.Body}
	if origin := m.Origin(); origin != nil {
		stored.Envelope, _ = origin.Marshal()
	} else if m.CameAsData() {
		stored.Envelope, _ = m.Envelope(false).Marshal()
	}
	return stored
}

func (m *message) leftover() flow.Leftover {
	l := flow.Leftover{Queue: m.Queue, Gear: m.Gear, Port: m.Port, BlankLine: m.BlankLine, Seen: m.Seen}
	if envelope, err := proto.ParseEnvelope(m.Envelope); err == nil {
		l.Message, _ = envelope.Message()
	}
	l.Message.ID, l.Message.Meta = m.ID, m.Meta
	if !bytes.Equal(l.Message.Body, m.Body) {
		l.Message.Body = m.Body
	}
	return l
}
