package proto

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/uuid"

	"github.com/gearbox-project/gearbox/internal/bytefields"
)

const (
	// MaxHops is the longest path that a Rack accepts.
	MaxHops = 64
	// FlagProbe marks a Rack's sync probe, which is acknowledged and discarded.
	FlagProbe = 1
)

// Envelope is fluxrig's message: what a Rack hands to its gears and puts on the bus.
type Envelope struct {
	ID    UUID              `cbor:"id"`
	RefID UUID              `cbor:"ref_id"`
	SrcID UUID              `cbor:"src_id"`
	Trace string            `cbor:"trace"`
	Meta  map[string]string `cbor:"meta"`
	Data  map[string]any    `cbor:"data"`
	Flags uint64            `cbor:"flags"`
	Raw   []byte            `cbor:"raw"`
	Path  []Hop             `cbor:"path"`
	TS    int64             `cbor:"ts"`
}

// Hop is one step of an envelope's path.
type Hop struct {
	Gear UUID  `cbor:"g"`
	Port UUID  `cbor:"p"`
	Time int64 `cbor:"t"`
}

// hopJSON is a hop as it stands in MetaPath.
type hopJSON struct {
	GearID, PortID uuid.UUID
	TSNano         int64
}

// origin remembers what a message's body cannot say of where it came from. It is shared, and never changed.
type origin struct {
	// envelope is nil for a message that came in a frame.
	envelope *Envelope
	// body is the last body of which byteFields was known. byteFields is set only if the message came as data.
	body       []byte
	byteFields bytefields.Fields
	// edited is set if those are no longer the envelope's own.
	edited bool
}

// Unlike frames, envelopes keep the difference between null and empty.
var envelopeMode = must(cbor.EncOptions{Time: cbor.TimeRFC3339Nano, TimeTag: cbor.EncTagRequired}.EncMode())

// anyKeysMode is for the rare data with maps inside it whose keys are not text.
var anyKeysMode = decModeFor[map[any]any]()

// ParseEnvelope decodes an envelope from the bus. Its Raw may share data's memory.
func ParseEnvelope(data []byte) (*Envelope, error) {
	e := parseUsualEnvelope(data)
	if e != nil {
		return e, nil
	}
	err := decMode.Unmarshal(data, &e)
	if err != nil {
		e = nil
		err = anyKeysMode.Unmarshal(data, &e)
	}
	if err != nil {
		return nil, fmt.Errorf("not a fluxrig message: %w", err)
	}
	if e == nil {
		return nil, errors.New("not a fluxrig message: it is null, not a map")
	}
	return e, nil
}

// Marshal encodes e for the bus, with all ten keys present.
func (e *Envelope) Marshal() ([]byte, error) {
	wire := *e
	wire.Trace = hexIfBinary(wire.Trace)
	if wire.Meta = textMeta(wire.Meta); wire.Meta == nil {
		wire.Meta = map[string]string{}
	}
	if len(wire.Data) == 0 {
		return wire.appendUsual(make([]byte, 0, wire.usualSize())), nil
	}
	return envelopeMode.Marshal(wire)
}

// Message unwraps e. The body is Data as JSON if that is not empty, else Raw.
func (e *Envelope) Message() (Message, error) {
	m := Message{ID: e.ID, Body: e.Raw, Meta: e.Meta}
	m.origin = &origin{envelope: e, body: e.Raw}
	if len(e.Data) > 0 {
		var err error
		if m.Body, err = jsonBody(e.Data); err != nil {
			return Message{}, err
		}
		m.origin.body, m.origin.byteFields = m.Body, bytefields.Of(e.Data)
	}

	fields := make([]string, 0, 6)
	if e.Trace != "" {
		fields = append(fields, MetaTraceID, e.Trace)
	}
	if !e.RefID.IsZero() {
		fields = append(fields, MetaRefID, e.RefID.String())
	}
	if len(e.Path) > 0 {
		fields = append(fields, MetaPath, pathJSON(e.Path))
	}
	if len(fields) > 0 {
		m = m.WithMeta(fields...)
	}
	return m, nil
}

// Origin returns the envelope that m was taken from, if m still has its body.
func (m *Message) Origin() *Envelope {
	if m.origin == nil || m.origin.edited || !bytes.Equal(m.Body, m.origin.body) {
		return nil
	}
	return m.origin.envelope
}

// CameAsData reports whether m, or the message that it was made of, came as an envelope's Data.
func (m *Message) CameAsData() bool { return m.origin != nil && m.origin.byteFields != "" }

// ByteFields says which strings in the JSON body of a message that CameAsData are bytes in
// base64, as frames.cddl describes. It is empty for any other message. Where a gear has changed
// the body and not said, they are those that still have their place and their value.
func (m *Message) ByteFields() string { return string(m.byteFields()) }

func (m *Message) byteFields() bytefields.Fields {
	if m.origin == nil {
		return ""
	}
	return m.origin.byteFields.After(m.origin.body, m.Body)
}

// setByteFields takes a gear's or a supervisor's word for the body that m has now.
func (m *Message) setByteFields(text string) {
	next := origin{body: m.Body, byteFields: bytefields.Fields(text), edited: true}
	if old := m.origin; old != nil {
		if old.byteFields == next.byteFields && (!old.byteFields.Any() || bytes.Equal(old.body, m.Body)) {
			return
		}
		next.envelope = old.envelope
	}
	m.origin = &next
}

// Envelope wraps m. What came as Data leaves as Data if it is still a JSON
// object, and with asData every JSON object does; all else leaves as Raw. Once
// the body has changed, nothing of the old one is kept: it may hold what a gear
// has just masked.
func (m *Message) Envelope(asData bool) *Envelope {
	e := &Envelope{ID: m.ID, Trace: m.TraceID(), Raw: m.Body, Meta: make(map[string]string, len(m.Meta))}
	var oldData map[string]any
	if m.origin != nil && m.origin.envelope != nil {
		old := m.origin.envelope
		e.SrcID, e.Flags, e.TS, oldData = old.SrcID, old.Flags, old.TS, old.Data
	}
	if e.TS == 0 {
		e.TS = time.Now().UnixNano()
	}
	if old := m.Origin(); old != nil && len(old.Data) > 0 {
		e.Data, e.Raw = old.Data, old.Raw
	} else if asData || m.CameAsData() {
		// An empty Data would read as no body at all, so "{}" stays in Raw.
		if e.Data = dataOf(m.Body, m.byteFields(), oldData); len(e.Data) > 0 {
			e.Raw = nil
		}
	}
	for key, value := range m.Meta {
		if !e.setField(key, value) {
			e.Meta[key] = value
		}
	}
	return e
}

// setField moves a metadata entry to the field that it stands for, if it has one.
func (e *Envelope) setField(key, value string) (moved bool) {
	switch key {
	case MetaTraceID:
		return true
	case MetaRefID:
		id, err := ParseUUID(value)
		if err == nil {
			e.RefID = id
		}
		return err == nil
	case MetaPath:
		var hops []hopJSON
		if json.Unmarshal([]byte(value), &hops) != nil {
			return false
		}
		for _, hop := range hops {
			e.Path = append(e.Path, Hop{UUID(hop.GearID), UUID(hop.PortID), hop.TSNano})
		}
		return true
	}
	return false
}
