// Package proto defines what travels between a supervisor and its workers: the
// message, the frames that carry it, and the envelope that it wears on a
// fluxrig bus. frames.cddl is the language-neutral specification, and
// testdata/vectors.json holds test vectors for other implementations.
package proto

import (
	"encoding/hex"
	"maps"
	"strings"
	"unicode/utf8"
)

// Metadata keys that Gearbox gives a meaning.
const (
	// MetaID is a message's ID as a gear sees it. An output that sets it takes that ID.
	MetaID = "flux_id"
	// MetaRefID names the message that this one was split from.
	MetaRefID = "ref_flux_id"
	// MetaTraceID is the trace ID in hex. Without it, a message's own ID serves.
	MetaTraceID = "trace_id"
	// MetaTraceParent is the W3C trace context of the span that the message is in or came from.
	MetaTraceParent = "traceparent"
	// MetaPath lists, as JSON, the hops that the message has made on a bus.
	MetaPath = "flux_path"
	// MetaPort tells a pipeline which input port a message came in by.
	MetaPort = "flux_port"
	// MetaError marks a message as failed and holds the reason.
	MetaError = "gearbox_error"
)

// Message is one unit of traffic. Body and Meta may be shared between many
// messages, so replace them rather than change them.
type Message struct {
	// ID stays the same across replays, so it serves as an idempotency key.
	// A supervisor gives one to a message that has none.
	ID   UUID
	Body []byte
	Meta map[string]string

	// origin is nil unless the message came of an envelope.
	origin *origin
}

// TraceID returns the message's trace ID in hex.
func (m *Message) TraceID() string {
	if id := m.Meta[MetaTraceID]; id != "" {
		return id
	}
	return hex.EncodeToString(m.ID[:])
}

// WithMeta returns a copy of m with the given keys and values added to its metadata.
func (m Message) WithMeta(pairs ...string) Message {
	meta := make(map[string]string, len(m.Meta)+len(pairs)/2)
	maps.Copy(meta, m.Meta)
	for i := 0; i+1 < len(pairs); i += 2 {
		meta[pairs[i]] = pairs[i+1]
	}
	m.Meta = meta
	return m
}

// Size is the number of bytes, body and metadata, that count against credits.
func (m *Message) Size() int {
	size := len(m.Body)
	if len(m.Meta) > 0 { // Even an empty range costs a call, and this runs for every message.
		for key, value := range m.Meta {
			size += len(key) + len(value)
		}
	}
	return size
}

// textMeta returns meta in a form that CBOR text can hold: as in fluxrig, what
// is not UTF-8 becomes "hex:" and its lower-case hex.
func textMeta(meta map[string]string) map[string]string {
	for key, value := range meta {
		if utf8.ValidString(key) && utf8.ValidString(value) {
			continue
		}
		text := make(map[string]string, len(meta))
		for key, value := range meta {
			text[hexIfBinary(key)] = hexIfBinary(value)
		}
		return text
	}
	return meta
}

func hexIfBinary(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return "hex:" + hex.EncodeToString([]byte(s))
}

// Text is a string for people to read. Bytes in it that are not UTF-8 travel as U+FFFD.
type Text string

// MarshalCBOR implements cbor.Marshaler.
func (t Text) MarshalCBOR() ([]byte, error) {
	return appendText(nil, strings.ToValidUTF8(string(t), "\uFFFD")), nil
}
