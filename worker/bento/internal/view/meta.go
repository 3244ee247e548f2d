package view

import (
	"encoding/hex"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
)

// identity is the metadata that tells a pipeline which message it has.
type identity struct{ id, traceID string }

func identityOf(m *proto.Message) identity {
	return identity{id: m.ID.String(), traceID: hex.EncodeToString(m.ID[:])}
}

// Stamp gives msg the ID of input, and its trace ID unless it has one.
func Stamp(msg *service.Message, input *proto.Message) {
	who := identityOf(input)
	msg.MetaSetMut(proto.MetaID, who.id)
	if _, ok := msg.MetaGetMut(proto.MetaTraceID); !ok {
		msg.MetaSetMut(proto.MetaTraceID, who.traceID)
	}
}

// isOwn reports whether a delivery is one that the gear's own input read.
func isOwn(item *proto.Item) bool { return item.Port == proto.PortSelf || item.Port == proto.PortStdin }

func (v *View) showsAll(item *proto.Item) bool {
	_, failed := item.Meta[proto.MetaError]
	return failed || v.SeesAllMeta || v.Sight.WholeMeta()
}

// ShowMeta gives msg as much of a delivery's metadata as the gear can see, and its failure.
func (v *View) ShowMeta(msg *service.Message, item *proto.Item) {
	all := v.showsAll(item)
	if !all && !v.Sight.UsesMeta() {
		return
	}
	own, about := isOwn(item), v.Note(item)
	for key, value := range item.Meta {
		switch {
		case !all && !v.Sight.SeesMeta(key):
		case own:
			msg.MetaSetMut(key, about.Value(key, value))
		default:
			msg.MetaSetMut(key, value)
		}
	}
	if !all {
		return
	}
	Stamp(msg, &item.Message)
	if !own {
		msg.MetaSetMut(proto.MetaPort, item.Port)
	}
	switch reason, failed := item.Meta[proto.MetaError]; {
	case !failed:
	case own:
		msg.SetError(PlacedError{Text: reason, Path: about.FailedAt()}) // It failed inside the input.
	default:
		msg.SetError(inheritedError(reason))
	}
}

type parsedNote struct {
	text string
	note.Note
}

// Note returns a delivery's. A run of deliveries has the same one, so the last is remembered.
func (v *View) Note(item *proto.Item) *note.Note {
	last := v.lastNote.Load()
	if last == nil || last.text != item.Note {
		last = &parsedNote{text: item.Note, Note: note.Parse(item.Note)}
		v.lastNote.Store(last)
	}
	return &last.Note
}

// MetaAfter returns the metadata of an output that was made of a delivery, or nil if it is the delivery's own.
func (v *View) MetaAfter(msg *service.Message, item *proto.Item) map[string]string {
	return v.metaAfter(msg, item, nil)
}

func (v *View) metaAfter(msg *service.Message, item *proto.Item, recent *RecentMeta) map[string]string {
	switch {
	case v.showsAll(item):
		if meta := MetaOf(msg, &item.Message); !proto.SameMeta(meta, item.Meta) {
			return meta
		}
		return nil
	case recent == nil:
		return edited(item.Meta, v.editsOf(nil, msg, item))
	}
	recent.edits = v.editsOf(recent.edits[:0], msg, item)
	return recent.edited(item.Meta, recent.edits)
}

// MetaOf returns all of msg's metadata as it goes on a wire: without what only restates who input is.
func MetaOf(msg *service.Message, input *proto.Message) map[string]string {
	who, meta := identityOf(input), make(map[string]string, len(input.Meta))
	_ = msg.MetaWalk(func(key, value string) error {
		switch {
		case key == proto.MetaPort, key == proto.MetaError:
		case key == proto.MetaID && value == who.id:
		case key == proto.MetaTraceID && value == who.traceID && input.Meta[key] != value:
		default:
			meta[key] = value
		}
		return nil
	})
	if err := msg.GetError(); err != nil {
		meta[proto.MetaError] = err.Error()
	}
	return meta
}

// inheritedError is the mark of a failure in an earlier gear, which chose to
// pass the message on. Processors see it, but it is not this gear's failure.
type inheritedError string

func (e inheritedError) Error() string { return string(e) }

// PlacedError is a failure of this gear's that came about outside the worker's engine. Path is the step's, if that is known.
type PlacedError struct{ Text, Path string }

func (e PlacedError) Error() string { return e.Text }

// FailedHere reports whether msg has failed in this gear.
func FailedHere(msg *service.Message) bool {
	err := msg.GetError()
	return err != nil && !errors.As(err, new(inheritedError))
}
