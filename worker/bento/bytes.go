package bento

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/bytefields"
	"github.com/gearbox-project/gearbox/proto"
)

// This file lets Bloblang work on the bytes in a fluxrig message's data, which its body has as base64.

func byteFieldsOf(m *proto.Message) bytefields.Fields { return bytefields.Fields(m.ByteFields()) }

// message returns a delivery as the gear's processors are to see it.
func (g *gear) message(item *proto.Item, who identity) *service.Message {
	msg := messageOf(item, who)
	if item.CameAsData() && g.plan.KnowsBytes() {
		showBytes(msg, &item.Message)
	}
	return msg
}

// showBytes gives a new message the document of its body, with input's bytes as bytes. It reports whether there are any.
func showBytes(msg *service.Message, input *proto.Message) bool {
	fields := byteFieldsOf(input)
	if !fields.Any() {
		return false
	}
	// The document is nobody else's yet. AsStructuredMut would discard the body, which a processor may read or pass on.
	document, _ := msg.AsStructured()
	fields.Decode(document)
	return true
}

// byteFieldsAfter returns the ByteFields of an output that has the given document.
func byteFieldsAfter(input *proto.Message, document any) bytefields.Fields {
	if !input.CameAsData() {
		return ""
	}
	if fields := bytefields.Of(document); fields.Any() || byteFieldsOf(input).Any() {
		return fields
	}
	return "" // No bytes before and none now goes without saying.
}

// output returns msg as an output of input, and says where it has bytes if that is known.
func (g *gear) output(msg *service.Message, port string, input *proto.Message, who identity) proto.Output {
	out := outputOf(msg, port, input, who)
	if out.Unchanged || !input.CameAsData() || !g.plan.KnowsBytes() {
		return out
	}
	if document, ok := structured(msg); ok {
		fields := byteFieldsAfter(input, document)
		if fields != "" && !g.plan.KeepsDocuments() {
			// Bytes that have become text may just have been through JSON.
			fields = fields.With(byteFieldsOf(input).After(input.Body, out.Body), out.Body)
		}
		out.ByteFields = string(fields)
	}
	return out
}
