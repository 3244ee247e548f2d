package job

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
)

// Origins finds the messages of a batch that a result of processors came of.
type Origins struct {
	batch  service.MessageBatch
	byJob  map[*Job][]int
	byPart map[*parts.Part][]int
	seen   map[refusedMerge]bool
}

type refusedMerge struct {
	from  *Sources
	final bool
}

// OriginsIn returns those of a batch that processors have been given.
func OriginsIn(batch service.MessageBatch) *Origins {
	o := &Origins{batch: batch, byJob: map[*Job][]int{}, byPart: map[*parts.Part][]int{}, seen: map[refusedMerge]bool{}}
	for i, msg := range batch {
		o.byPart[partOf(msg)] = append(o.byPart[partOf(msg)], i)
		// A merged message is known by one of its jobs: all that is made of it has that one too.
		o.byJob[Of(msg)] = append(o.byJob[Of(msg)], i)
	}
	return o
}

// Refused notes that an output has refused a result, and visits the index of each message that it may have come of.
// It may leave out those that it has visited for another result of the same merge.
func (o *Origins) Refused(result *service.Message, refusal error, visit func(index int)) {
	part, from, indexes := partOf(result), mergedFrom(result), o.byJob[Of(result)]
	part.Note(parts.Refused)
	merge := refusedMerge{from, IsFinal(refusal)}
	switch {
	case from != nil && !o.seen[merge]:
		o.seen[merge] = true
		from.note(parts.Refused)
		for _, j := range from.jobs {
			for _, i := range o.byJob[j] {
				visit(i)
			}
		}
	case from != nil:
		return
	case part != nil && o.byPart[part] != nil:
		indexes = o.byPart[part]
	}
	for _, i := range indexes {
		visit(i)
	}
	for i := 0; i < len(o.batch) && indexes == nil; i++ {
		visit(i)
	}
}

// Adopt returns a result that has lost its context as one with that of the first message that the step was given.
func (s *Sources) Adopt(first context.Context, result *service.Message) *service.Message {
	if result.Context() == context.Background() || (Of(result) == nil && len(s.jobs) > 0) {
		return result.WithContext(first)
	}
	return result
}
