package inside

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
)

// An origin is a message as it came to a list. If what comes of it fails there, that is the dead letter, to be replayed by route.
type origin struct {
	// message is nil for one that had failed already.
	message *service.Message
	route   string
	// others are the origins that fail with it: its own in an earlier list, and those that may have been merged into it.
	others []*origin
	// verdict is set if it has killed workers, and so has been through no processor since.
	verdict    *proto.Failure
	handedOver atomic.Bool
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

// markOrigins returns batch with an origin for each message.
func markOrigins(batch service.MessageBatch, route string) (service.MessageBatch, origins) {
	marked, all := make(service.MessageBatch, len(batch)), make(origins, len(batch))
	for i, msg := range batch {
		if earlier := originOf(msg); msg.GetError() != nil && earlier != nil {
			all[i].others = []*origin{earlier}
		} else {
			all[i].route, all[i].message = route, msg.Copy()
		}
		marked[i] = all[i].mark(msg)
	}
	return marked, all
}

// shareTheMissing has the messages that have no result of their own fail with any that has.
func (all origins) shareTheMissing(results []service.MessageBatch) {
	present, missing := map[*origin]bool{}, new(origin)
	for _, batch := range results {
		for _, msg := range batch {
			present[originOf(msg)] = true
		}
	}
	for i := range all {
		if present[&all[i]] {
			all[i].others = append(all[i].others, missing)
		} else {
			missing.others = append(missing.others, &all[i])
		}
	}
}

// handOver appends the emits for o and those that fail with it, each of them once.
func (o *origin) handOver(items []proto.Item, failure *proto.Failure) []proto.Item {
	if o.handedOver.Swap(true) {
		return items
	}
	if o.message != nil {
		items = append(items, failedItem(o.message, o.route, failure))
	}
	for _, other := range o.others {
		items = other.handOver(items, failure)
	}
	return items
}

func failedItem(msg *service.Message, route string, failure *proto.Failure) proto.Item {
	item := note.Item(msg, route)
	item.Port, item.Failure = proto.PortError, failure
	return item
}

func convict(msg *service.Message, route string, attempts int) *service.Message {
	path, _, _ := strings.Cut(route, " ")
	reason := fmt.Errorf("%s %d times in the processors of %s", rewrite.Convicted, attempts, path)
	verdict := &proto.Failure{Reason: proto.Text(reason.Error()), At: proto.Text(path)}
	failed := (&origin{route: route, message: msg.Copy(), verdict: verdict}).mark(msg.Copy())
	failed.SetError(reason)
	return failed
}

// IsConvicted reports whether a message has skipped an input's processors because it kills them. Only Failed may take it.
func IsConvicted(msg *service.Message) bool {
	o := originOf(msg)
	return o != nil && o.verdict != nil
}

// Failed appends the emits for a message that has failed for good inside an input, and reports whether it has.
// There are none if another part of the same message has been first.
func (w *Watch) Failed(items []proto.Item, msg *service.Message) (_ []proto.Item, hasFailed bool) {
	if msg.GetError() == nil || w == nil || (w.Catches && !IsConvicted(msg)) {
		return items, false
	}
	return w.asReceived(items, msg)
}

func (w *Watch) asReceived(items []proto.Item, msg *service.Message) (_ []proto.Item, hasFailed bool) {
	o := originOf(msg)
	if o == nil {
		return items, false
	}
	failure := o.verdict
	if failure == nil {
		failure = w.Rules.Stops(msg)
	}
	if failure == nil {
		return items, false
	}
	return o.handOver(items, failure), true
}
