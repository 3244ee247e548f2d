package inside

import (
	"context"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
)

// An origin is a message as it came to a list. If it fails there, that is what a dead letter needs, to be replayed by route.
type origin struct {
	route   string
	message *service.Message
	// results counts those that have come of it. isSole is set if that is one, which has nothing of any other message.
	results int
	isSole  bool
	// verdict is set if it has killed workers, and so has been through no processor since.
	verdict *proto.Failure
}

type originKey struct{}

func originOf(msg *service.Message) *origin {
	o, _ := msg.Context().Value(originKey{}).(*origin)
	return o
}

func (o *origin) mark(msg *service.Message) *service.Message {
	return msg.WithContext(context.WithValue(msg.Context(), originKey{}, o))
}

type origins []origin

// markOrigins returns batch with an origin for each message. One that has failed in an earlier list keeps the place where it did.
func markOrigins(batch service.MessageBatch, route string) (service.MessageBatch, origins) {
	marked, all := make(service.MessageBatch, len(batch)), make(origins, len(batch))
	for i, msg := range batch {
		if earlier := originOf(msg); msg.GetError() == nil {
			all[i] = origin{route: route, message: msg.Copy()}
		} else if earlier != nil && earlier.isSole {
			all[i] = origin{route: earlier.route, message: earlier.message}
		}
		marked[i] = all[i].mark(msg)
	}
	return marked, all
}

// match finds out whether results stand one for one for the messages that the list was given.
func (all origins) match(results []service.MessageBatch) {
	for _, batch := range results {
		for _, msg := range batch {
			if o := originOf(msg); o != nil {
				o.results++
			}
		}
	}
	for i := range all {
		if all[i].results != 1 {
			return // One that has none may have been merged into another.
		}
	}
	for i := range all {
		all[i].isSole = all[i].message != nil
	}
}

func convict(msg *service.Message, route string, attempts int) *service.Message {
	reason := fmt.Errorf("a message just like it has crashed or hung %d workers in the processors of %s", attempts, route)
	verdict := &proto.Failure{Reason: proto.Text(reason.Error()), At: proto.Text(route)}
	failed := (&origin{route: route, message: msg.Copy(), isSole: true, verdict: verdict}).mark(msg.Copy())
	failed.SetError(reason)
	return failed
}

func isConvicted(msg *service.Message) bool {
	o := originOf(msg)
	return o != nil && o.verdict != nil
}

// Failed returns the emit for a message that has failed for good inside an input, if what it was before is known.
func (w *Watch) Failed(msg *service.Message) (item proto.Item, ok bool) {
	if w == nil || (w.Catches && !isConvicted(msg)) {
		return item, false
	}
	return w.asReceived(msg)
}

func (w *Watch) asReceived(msg *service.Message) (item proto.Item, ok bool) {
	o := originOf(msg)
	if o == nil || !o.isSole {
		return item, false
	}
	failure := o.verdict
	if failure == nil {
		failure = w.Rules.Stops(msg)
	}
	if failure == nil {
		return item, false
	}
	item = note.Item(o.message, o.route)
	item.Port, item.Failure = proto.PortError, failure
	return item, true
}
