package bento

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
)

// This file follows the parts of a split message, so that the replay of its dead letter leaves out those that have gone on.

type partKey struct{}

func partOf(msg *service.Message) *parts.Part {
	part, _ := msg.Context().Value(partKey{}).(*parts.Part)
	return part
}

// numberedSteps is a list of processors that the engine runs, and that may split a message.
type numberedSteps struct {
	processorList
	gear *gear
	path string
}

func (g *gear) newNumberedSteps(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	processors, listErr := conf.FieldProcessorList("processors")
	path, err := conf.FieldString("path")
	return numberedSteps{processorList: processors, gear: g, path: path}, errors.Join(listErr, err)
}

func (s numberedSteps) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	results, err := s.execute(ctx, batch)
	return s.gear.numberParts(results, s.path), err
}

// openAccount returns the account of the input's parts, which only an input that is split has.
func (t *ticket) openAccount() *parts.Account {
	if t.account.Load() == nil {
		var progress []byte
		if t.job.item != nil {
			progress = t.job.item.Progress
		}
		t.account.CompareAndSwap(nil, parts.Open(progress, func() []byte { return t.input.Body }))
	}
	return t.account.Load()
}

// numberParts makes parts of the messages that the processors at path have
// made of one, and returns results without those that an earlier try has sent.
func (g *gear) numberParts(results []service.MessageBatch, path string) []service.MessageBatch {
	if len(results) == 0 || (len(results) == 1 && len(results[0]) < 2) {
		return results
	}
	type whole struct {
		input  *ticket
		parent *parts.Part
	}
	siblings := map[whole][]**service.Message{}
	for _, batch := range results {
		for i, msg := range batch {
			// What holds several inputs will not be made again of one.
			if tickets := ticketsOf(msg); len(tickets) == 1 {
				of := whole{tickets[0], partOf(msg)}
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
		made := of.input.openAccount().Split(of.parent, path, bodies, g.plan.KeepsPartOrder(path))
		for i, place := range places {
			if made[i].WasSent() {
				*place = nil
				of.input.job.note(true, false)
			} else {
				*place = (*place).WithContext(context.WithValue((*place).Context(), partKey{}, &made[i]))
			}
		}
	}
	var left []service.MessageBatch
	for _, batch := range results {
		left = append(left, asBatches(slices.DeleteFunc(batch, func(msg *service.Message) bool { return msg == nil }))...)
	}
	return left
}

func (s *sources) note(event parts.Event) {
	for _, part := range s.parts {
		part.Note(event)
	}
}

// watchRefusal returns what notes, of a batch that is about to be written, which parts a refusal is about.
func (p *pipeline) watchRefusal(batch service.MessageBatch) func(nack error) {
	var index *service.Indexer
	if p.refusesInPart && len(batch) > 1 && slices.ContainsFunc(batch, func(msg *service.Message) bool { return partOf(msg) != nil }) {
		index = batch.Index()
	}
	return func(nack error) {
		written, refused := map[int]bool{}, map[int]bool{}
		if some, ok := errors.AsType[*service.BatchError](nack); ok && index != nil {
			some.WalkMessagesIndexedBy(index, func(i int, _ *service.Message, err error) bool {
				written[i], refused[i] = true, refused[i] || err != nil
				return true
			})
		}
		var ofParts, ofInputs service.MessageBatch
		for i, msg := range batch {
			switch {
			case written[i] && !refused[i]:
			case partOf(msg) != nil && mergedFrom(msg) == nil:
				ofParts = append(ofParts, msg)
			default:
				ofInputs = append(ofInputs, msg)
			}
		}
		sourcesOf(ofParts...).note(parts.Refused)
		for _, t := range sourcesOf(ofInputs...).tickets {
			if account := t.account.Load(); account != nil {
				account.Refuse()
			}
		}
	}
}

// withProgress returns failure with a note of the input's parts that have gone on.
// answered says whether the outputs that its job holds go to the supervisor with it.
func (t *ticket) withProgress(failure *proto.Failure, answered bool) *proto.Failure {
	account := t.account.Load()
	if failure == nil || account == nil {
		return failure
	}
	noted := *failure
	noted.Progress = account.Progress(t.asReceived().Body, answered && !failure.Retry)
	return &noted
}

// renameReplayed gives the index-th output of a replay that leaves parts out an ID
// of its own. By its index alone it would get that of a part that has gone on.
func (g *gear) renameReplayed(out *proto.Output, input *proto.Message, account *parts.Account, index int) {
	if account == nil || out.Meta[proto.MetaID] != "" {
		return
	}
	if round := account.Round(); round > 0 {
		meta := out.Meta
		if meta == nil {
			meta = input.Meta
		}
		out.Meta = map[string]string{}
		maps.Copy(out.Meta, meta)
		out.Meta[proto.MetaID] = input.ID.Child(g.plan.Name+"/"+strconv.Itoa(round), index).String()
		out.Meta[proto.MetaRefID] = input.ID.String()
	}
}
