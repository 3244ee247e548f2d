package letters

import (
	"bytes"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/proto"
)

// FromMessage returns a letter that has all of m, and nothing else yet.
func FromMessage(m *proto.Message) deadletter.Letter {
	letter := deadletter.Letter{FluxID: m.ID, Meta: m.Meta, Payload: m.Body}
	// The payload and metadata are whole without an envelope; it only restores the body's CBOR form.
	if origin := m.Origin(); origin != nil {
		letter.Envelope, _ = origin.Marshal()
	} else if m.CameAsData() {
		letter.Envelope, _ = m.Envelope(false).Marshal()
	}
	return letter
}

// ToMessage is the reverse of FromMessage.
func ToMessage(letter *deadletter.Letter) proto.Message {
	var m proto.Message
	if envelope, err := proto.ParseEnvelope(letter.Envelope); err == nil {
		m, _ = envelope.Message() // It was a message before, and the letter has all that matters anyway.
	}
	m.ID, m.Meta = letter.FluxID, letter.Meta
	if !bytes.Equal(m.Body, letter.Payload) {
		m.Body = letter.Payload
	}
	return m
}
