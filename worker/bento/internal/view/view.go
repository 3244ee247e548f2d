// Package view makes the engine's message of a delivery, and an output of the engine's message.
// It does not prepare what the gear cannot see.
package view

import (
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/bytefields"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

// View is one gear's. Any goroutine may use it.
type View struct {
	// Sight is that of all of the gear's Bloblang. Something else may read any metadata, or any field of a document.
	Sight                      blobl.Facts
	SeesAllMeta, SeesAllFields bool
	// KnowsBytes: a document may hold bytes. KeepsDocuments: only Bloblang can change the type of a value in one.
	KnowsBytes, KeepsDocuments bool

	lastNote atomic.Pointer[parsedNote]
}

// Message returns a delivery as the gear's processors are to see it.
func (v *View) Message(item *proto.Item) *service.Message {
	msg := service.NewMessage(item.Body)
	v.ShowMeta(msg, item)
	// A fluxrig message's data may have bytes, which its body has as base64.
	if fields := byteFieldsOf(&item.Message); v.KnowsBytes && fields.Any() {
		// The document is nobody else's yet. AsStructuredMut would discard the body, which a processor may read or pass on.
		document, _ := msg.AsStructured()
		fields.Decode(document)
	}
	if item.Note != "" && v.KnowsBytes && v.Note(item).HasTypes() {
		if document, err := msg.AsStructured(); err == nil {
			_, value := benthos.Forms(msg)
			*value = v.Note(item).Retype(document)
		}
	}
	return msg
}

// Output returns msg as an output of a delivery.
func (v *View) Output(msg *service.Message, port string, item *proto.Item) proto.Output {
	body, _ := msg.AsBytes() // It has no errors.
	return v.OutputWith(body, msg, port, item, nil)
}

// OutputWith is Output for a caller that has encoded msg itself. With recent, outputs may share their metadata.
func (v *View) OutputWith(body []byte, msg *service.Message, port string, item *proto.Item, recent *RecentMeta) proto.Output {
	out := proto.Output{Port: port, Meta: v.metaAfter(msg, item, recent)}
	if len(body) > 0 && len(body) == len(item.Body) && &body[0] == &item.Body[0] {
		out.Unchanged = true
		return out
	}
	out.Body = body
	if document, ok := benthos.Structured(msg); ok && item.CameAsData() && v.KnowsBytes {
		out.ByteFields = string(v.byteFieldsAfter(&item.Message, document, body))
	}
	return out
}

func byteFieldsOf(m *proto.Message) bytefields.Fields { return bytefields.Fields(m.ByteFields()) }

func (v *View) byteFieldsAfter(input *proto.Message, document any, body []byte) bytefields.Fields {
	fields, before := bytefields.Of(document), byteFieldsOf(input)
	switch {
	case !fields.Any() && !before.Any():
		return "" // No bytes before and none now goes without saying.
	case v.KeepsDocuments:
		return fields
	}
	return fields.With(before.After(input.Body, body), body) // Bytes that have become text may just have been through JSON.
}
