package worker

import (
	"errors"
	"maps"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Message is an input, and the means to send its outputs. It is valid until its Handler returns; Body stays valid after.
type Message struct {
	// ID stays the same across replays, so it serves as an idempotency key.
	ID proto.UUID
	// Port is the input port that it came in by.
	Port string
	Body []byte

	gear  *Gear
	input *proto.Item
	// meta is nil until SetMeta changes the input's.
	meta   map[string]string
	memory session.Scratch
}

// Gear returns the gear that the message came to.
func (m *Message) Gear() *Gear { return m.gear }

// TraceID returns the ID, in hex, of the trace that the message belongs to.
func (m *Message) TraceID() string { return m.input.TraceID() }

// Meta returns the value of a metadata key, or "".
func (m *Message) Meta(key string) string { return m.currentMeta()[key] }

// AllMeta returns a copy of the metadata.
func (m *Message) AllMeta() map[string]string { return maps.Clone(m.currentMeta()) }

func (m *Message) currentMeta() map[string]string {
	if m.meta != nil {
		return m.meta
	}
	return m.input.Meta
}

// SetMeta sets a metadata key for what is sent from now on. An empty value removes the key.
func (m *Message) SetMeta(key, value string) {
	if m.meta = (proto.Message{Meta: m.currentMeta()}).WithMeta(key, value).Meta; value == "" {
		delete(m.meta, key)
	}
}

// Send adds an output on the gear's first output port. It copies body.
func (m *Message) Send(body []byte) { m.SendTo(m.gear.port, body) }

// SendTo adds an output on a port. It copies body.
func (m *Message) SendTo(port string, body []byte) {
	start := len(m.memory.Bodies)
	m.memory.Bodies = append(m.memory.Bodies, body...)
	m.memory.Outputs = append(m.memory.Outputs, proto.Output{Port: port, Body: m.memory.Bodies[start:], Meta: m.meta})
}

func (m *Message) handle(item *proto.Item, handle Handler) proto.Answer {
	m.ID, m.Port, m.Body, m.input, m.meta = item.ID, item.Port, item.Body, item, nil
	first := len(m.memory.Outputs)
	if err := handle(m); err != nil {
		return proto.Answer{Failure: &proto.Failure{Reason: proto.Text(err.Error()), Retry: errors.As(err, new(retryError))}}
	}
	return proto.Answer{Outputs: m.memory.Outputs[first:]}
}

type retryError struct{ error }

func (e retryError) Unwrap() error { return e.error }

// Retry marks a Handler's error as one that may pass, such as a server that is
// down. The message comes again, with back-off, for as long as retry_for allows.
func Retry(err error) error {
	if err == nil {
		return nil
	}
	return retryError{err}
}
