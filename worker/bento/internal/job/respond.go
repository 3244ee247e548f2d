package job

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// ErrSharedResponse is why a message that was made of several callers' goes to none of them.
var ErrSharedResponse = hint.New("the response was made of several callers' messages", "put the sync_response before the step that merges them")

var errNoCaller = hint.New("no caller waits for a response to the message", "have an http_server input of this gear lead to the sync_response, with no buffer between them")

// Respond gives each caller its own messages of a batch. The engine would give the first one all.
// It calls refuse for each message that it cannot give.
func Respond(batch service.MessageBatch, refuse func(index int, why error)) {
	var callers []*Job
	places := map[*Job][]int{}
	for i, msg := range batch {
		if from := mergedFrom(msg); from != nil && from.Combined && len(from.Jobs()) > 1 {
			refuse(i, ErrSharedResponse)
			continue
		}
		j := Of(msg)
		if places[j] == nil {
			callers = append(callers, j)
		}
		places[j] = append(places[j], i)
	}
	for _, j := range callers {
		var own service.MessageBatch
		for _, i := range places[j] {
			own = append(own, batch[i])
		}
		if own.AddSyncResponse() == nil {
			continue
		}
		for _, i := range places[j] {
			refuse(i, errNoCaller)
		}
	}
}
