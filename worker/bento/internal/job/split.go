package job

import (
	"context"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
)

// This file follows the parts of a split message, so that the replay of its dead letter leaves out those that have gone on.

type partKey struct{}

func partOf(msg *service.Message) *parts.Part {
	part, _ := msg.Context().Value(partKey{}).(*parts.Part)
	return part
}

// openAccount returns the account of the input's parts, which only an input that is split has.
func (j *Job) openAccount() *parts.Account {
	if j.account.Load() == nil {
		j.account.CompareAndSwap(nil, parts.Open(j.Input.Progress, func() []byte { return j.Input.Body }))
	}
	return j.account.Load()
}

// NumberParts makes parts of the messages that the processors at path have made of one, and returns results
// without those that an earlier try has sent. With ordered, a payload's parts have the same places each time.
func NumberParts(results []service.MessageBatch, path string, ordered bool) []service.MessageBatch {
	if len(results) == 0 || (len(results) == 1 && len(results[0]) < 2) {
		return results
	}
	type whole struct {
		input  *Job
		parent *parts.Part
	}
	siblings := map[whole][]**service.Message{}
	for _, batch := range results {
		for i, msg := range batch {
			// What holds several inputs will not be made again of one.
			if j := Of(msg); j != nil && !IsOfSeveral(msg) {
				of := whole{j, partOf(msg)}
				siblings[of] = append(siblings[of], &batch[i])
			}
		}
	}
	for of, places := range siblings {
		if len(places) < 2 {
			continue
		}
		bodies := make([][]byte, len(places))
		for i, place := range places {
			bodies[i], _ = (*place).AsBytes()
		}
		made := of.input.openAccount().Split(of.parent, path, bodies, ordered)
		for i, place := range places {
			if made[i].WasSent() {
				*place = nil
			} else {
				*place = (*place).WithContext(context.WithValue((*place).Context(), partKey{}, &made[i]))
			}
		}
	}
	for i, batch := range results {
		results[i] = slices.DeleteFunc(batch, func(msg *service.Message) bool { return msg == nil })
	}
	return slices.DeleteFunc(results, func(batch service.MessageBatch) bool { return len(batch) == 0 })
}

// Whole returns the job of the delivery which msg stands for, all of it and no other, or nil.
func Whole(msg *service.Message) *Job {
	if j := Of(msg); j != nil && !j.Served && partOf(msg) == nil && !IsOfSeveral(msg) {
		return j
	}
	return nil
}
