package bento

import (
	"encoding/hex"
	"errors"
	"strconv"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// inheritedError is the mark of a failure in an earlier gear, which chose to
// pass the message on. Processors see it, but it is not this gear's failure.
type inheritedError string

func (e inheritedError) Error() string { return string(e) }

// identity is the metadata that tells a pipeline which message it has.
type identity struct{ id, traceID string }

func identityOf(m *proto.Message) identity {
	return identity{id: m.ID.String(), traceID: hex.EncodeToString(m.ID[:])}
}

func (who identity) stamp(msg *service.Message) {
	msg.MetaSetMut(proto.MetaID, who.id)
	if _, ok := msg.MetaGetMut(proto.MetaTraceID); !ok {
		msg.MetaSetMut(proto.MetaTraceID, who.traceID)
	}
}

// isOwn reports whether a delivery is one that the gear's own input read.
func isOwn(item *proto.Item) bool { return item.Port == proto.PortSelf || item.Port == proto.PortStdin }

// messageOf returns a delivery as the engine's message, with its bytes as base64.
func messageOf(item *proto.Item, who identity) *service.Message {
	msg := service.NewMessage(item.Body)
	setMeta(msg, item, who)
	return msg
}

// setMeta gives msg the metadata of a delivery.
func setMeta(msg *service.Message, item *proto.Item, who identity) {
	own := isOwn(item)
	copyMeta(msg, item.Meta, own)
	who.stamp(msg)
	if !own {
		msg.MetaSetMut(proto.MetaPort, item.Port)
	}
	if reason, failed := item.Meta[proto.MetaError]; failed && own {
		msg.SetError(errors.New(reason)) // Its own scanner could not read the record.
	} else if failed {
		msg.SetError(inheritedError(reason))
	}
}

func copyMeta(msg *service.Message, meta map[string]string, fromFile bool) {
	for key, value := range meta {
		copyEntry(msg, key, value, fromFile)
	}
}

// copyEntry sets one key on msg. What a file input gives as a number or a list
// travels as text, and with fromFile becomes one again.
func copyEntry(msg *service.Message, key, value string, fromFile bool) {
	if fromFile && (key == "mod_time_unix" || key == "csv_row") {
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			msg.MetaSetMut(key, n)
			return
		}
	}
	if fromFile && key == metaHeader {
		msg.MetaSetMut(key, headerValue(value))
		return
	}
	msg.MetaSetMut(key, value)
}

// metaOf returns msg's metadata as it goes on a wire: without what only restates who it is.
func metaOf(msg *service.Message, who identity, before map[string]string) map[string]string {
	meta := make(map[string]string, len(before))
	_ = msg.MetaWalk(func(key, value string) error {
		switch {
		case key == proto.MetaPort, key == proto.MetaError:
		case key == proto.MetaID && value == who.id:
		case key == proto.MetaTraceID && value == who.traceID && before[key] != value:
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

// outputOf returns msg as an output of input.
func outputOf(msg *service.Message, port string, input *proto.Message, who identity) proto.Output {
	body, _ := msg.AsBytes() // It has no errors.
	out := outputWithBody(port, body, input)
	if meta := metaOf(msg, who, input.Meta); !proto.SameMeta(meta, input.Meta) {
		out.Meta = meta
	}
	return out
}

func outputWithBody(port string, body []byte, input *proto.Message) proto.Output {
	if len(body) > 0 && len(body) == len(input.Body) && &body[0] == &input.Body[0] {
		return proto.Output{Port: port, Unchanged: true}
	}
	return proto.Output{Port: port, Body: body}
}

var failurePath = sync.OnceValue(func() *bloblang.Executor {
	query, err := bloblang.Parse(`root = error_source_path().or("")`)
	if err != nil {
		panic(err)
	}
	return query
})

func failedHere(msg *service.Message) bool {
	err := msg.GetError()
	return err != nil && !errors.As(err, new(inheritedError))
}

// failureOf returns why msg failed in this gear, or nil if it has not.
func failureOf(msg *service.Message) *proto.Failure {
	if !failedHere(msg) {
		return nil
	}
	failure := &proto.Failure{Reason: proto.Text(msg.GetError().Error())}
	if remote, ok := errors.AsType[remoteError](msg.GetError()); ok {
		failure.At = proto.Text(config.UserPath(remote.path))
	} else if result, err := msg.BloblangQuery(failurePath()); err == nil {
		path, _ := result.AsBytes()
		failure.At = proto.Text(config.UserPath(string(path)))
	}
	return failure
}
