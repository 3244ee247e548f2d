package note

import (
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
)

// Item returns an engine's message as an emit to proto.PortSelf. It leaves out the metadata that only
// Gearbox may set, since an HTTP caller chooses keys too. A message's error goes in proto.MetaError.
func Item(msg *service.Message, route string) proto.Item {
	return (&Encoder{Route: route}).Item(msg)
}

// An Encoder is Item for one message after another. Items whose metadata is the same share it.
type Encoder struct {
	Route string

	// entries are those of the last item, sorted, and spare the memory for the next one's.
	entries, spare []entry
	failedAt       string
	typed          []string
	last           proto.Item
	slab           Slab
	// path is memory for a walk through a document.
	path [8]string
}

type entry struct {
	key, text string
	kind      kind
}

// Item is as the function of that name.
func (e *Encoder) Item(msg *service.Message) proto.Item {
	e.spare = e.spare[:0]
	_ = msg.MetaWalkMut(func(key string, value any) error {
		if key != proto.MetaError && key != proto.MetaID && key != proto.MetaPort {
			text, kind := textOf(value)
			e.spare = append(e.spare, entry{key: key, text: text, kind: kind})
		}
		return nil
	})
	failedAt := ""
	if err := msg.GetError(); err != nil {
		e.spare, failedAt = append(e.spare, entry{key: proto.MetaError, text: strings.ToValidUTF8(err.Error(), "\uFFFD")}), benthos.BuiltPathOfError(msg)
	}
	slices.SortFunc(e.spare, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	var typed []string
	body, isPlain := e.bodyOf(msg)
	if document, structured := benthos.Structured(msg); structured && !isPlain {
		typed = appendTyped(nil, document, e.path[:0])
		slices.Sort(typed)
	}
	if e.last.Port == "" || failedAt != e.failedAt || !slices.Equal(e.spare, e.entries) || !slices.Equal(typed, e.typed) {
		e.entries, e.spare, e.failedAt, e.typed = e.spare, e.entries, failedAt, typed
		e.last = proto.Item{Port: proto.PortSelf, Message: proto.Message{Meta: metaOf(e.entries)}, Note: format(e.Route, failedAt, e.entries, typed)}
	}
	item := e.last
	item.Body = body
	return item
}

func metaOf(entries []entry) map[string]string {
	if len(entries) == 0 {
		return nil
	}
	meta := make(map[string]string, len(entries))
	for _, e := range entries {
		meta[e.key] = e.text
	}
	return meta
}

// bodyOf is AsBytes, with quicker JSON. isPlain is set if it has seen that the document has only JSON's types.
func (e *Encoder) bodyOf(msg *service.Message) (body []byte, isPlain bool) {
	if value, structured := benthos.OnlyStructured(msg); structured {
		var encoder fastjson.Encoder
		if body, ok := encoder.Append(e.slab.Room(), value); ok {
			return e.slab.Take(body), !encoder.MetForeign
		}
	}
	body, _ = msg.AsBytes() // It has no errors.
	return body, false
}

// A Slab is memory for many small bodies. It grows with use, so the zero value suits a single one too.
type Slab struct {
	free []byte
	size int
}

// Room returns an empty slice to append a body to.
func (s *Slab) Room() []byte {
	const least, most = 256, 64 << 10
	if cap(s.free) < max(least, s.size/32) {
		s.size = min(max(least, 4*s.size), most)
		s.free = make([]byte, 0, s.size)
	}
	return s.free
}

// Take returns a body that was appended to Room, whose memory the slab then leaves alone.
func (s *Slab) Take(body []byte) []byte {
	if n := len(body); n <= cap(s.free) {
		s.free = s.free[n:n]
	}
	return slices.Clip(body)
}
