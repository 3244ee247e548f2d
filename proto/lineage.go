package proto

import "maps"

// inherited is the metadata that an output keeps even if its gear replaces the rest.
var inherited = [...]string{MetaTraceID, MetaTraceParent, MetaRefID, MetaPath}

// Lineage makes messages of the outputs of one input.
type Lineage struct {
	// base is the input, with the metadata that its outputs start from.
	base    Message
	oldMeta map[string]string
	oldID   UUID
	gear    string
	several bool
}

// NewLineage prepares for count outputs that gear made of input. A lone output
// keeps its input's ID. Several get one each, and name the input in MetaRefID,
// since equal IDs would be taken for duplicates downstream.
func NewLineage(input Message, gear string, count int) Lineage {
	l := Lineage{base: input, oldMeta: input.Meta, oldID: input.ID, gear: gear, several: count > 1}
	if l.several {
		l.base = input.WithMeta(MetaRefID, input.ID.String(), MetaTraceID, input.TraceID())
	}
	return l
}

// Message returns the index-th output as a message.
func (l *Lineage) Message(index int, out *Output) Message {
	m := l.base
	if !out.Unchanged {
		m.Body = out.Body
	}
	if out.ByteFields != "" {
		m.setByteFields(out.ByteFields)
	}
	if l.several {
		m.ID = m.ID.Child(l.gear, index)
	}
	if out.Meta == nil {
		return m
	}
	m.Meta = out.Meta
	for _, key := range inherited {
		if value, ok := l.base.Meta[key]; ok && m.Meta[key] != value && (m.Meta[key] == "" || m.Meta[key] == l.oldMeta[key]) {
			m = m.WithMeta(key, value)
		}
	}
	assigned := m.ID
	m.AdoptID()
	if m.ID == l.oldID {
		m.ID = assigned // The gear only handed back the ID that it was shown.
	} else if m.ID != assigned && m.Meta[MetaTraceID] == "" {
		m = m.WithMeta(MetaTraceID, l.base.TraceID()) // A new ID must not start a new trace.
	}
	return m
}

// AdoptID moves a UUID in m's MetaID entry, if there is one, to m.ID.
func (m *Message) AdoptID() {
	if text, ok := m.Meta[MetaID]; ok {
		if id, err := ParseUUID(text); err == nil && !id.IsZero() {
			m.ID, m.Meta = id, maps.Clone(m.Meta)
			delete(m.Meta, MetaID)
		}
	}
}
