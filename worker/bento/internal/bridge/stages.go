package bridge

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/purity"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// stage is a list of processors that the binary runs. A message's job stays
// here: what comes back of a batch is known by its place in the reply.
type stage struct {
	*stock.Stage
	merges bool
	// pure: no result can tell on how many threads it ran.
	pure  bool
	sight blobl.Facts
}

// newStage starts a part. Pure mappings are sent no more than they can see, and run on a whole request at once.
func (b *Bridge) newStage(part rewrite.Part) (s *stage, err error) {
	s = &stage{merges: part.Merges, pure: true}
	for _, mapping := range part.Mappings {
		s.pure, s.sight = s.pure && b.IsPure(mapping), s.sight.With(blobl.Mapping(mapping))
	}
	form, threads := stock.MetaOut, b.env.Config.Threads
	switch {
	case !s.pure || s.sight.ReadsErrors() || s.sight.UsesBatch() || s.sight.WholeMeta():
		form = stock.Whole
	case !s.sight.UsesMeta():
		form = stock.Bodies
	case s.sight.SetsMeta():
		form = stock.MetaBack
	}
	if s.pure {
		threads = max(threads, runtime.GOMAXPROCS(0))
	}
	s.Stage, err = b.engine.NewStage(part, form, mayDelete(s.sight), threads)
	return s, err
}

// mayDelete reports whether pure mappings can drop a message.
func mayDelete(sight blobl.Facts) bool {
	return slices.Contains(slices.Collect(sight.Calls()), blobl.Call{Name: "deleted"})
}

// IsPure judges a mapping that the binary runs, whose plugins may not be the worker's.
func (b *Bridge) IsPure(mapping string) bool {
	return purity.IsPure(mapping, b.env.Bloblang) && purity.IsPure(mapping, b.sharedBloblang())
}

func toBridge(batch service.MessageBatch) []stock.Message {
	messages := make([]stock.Message, len(batch))
	for i, msg := range batch {
		m := &messages[i]
		m.Body, _ = msg.AsBytes()
		m.Meta = metaWhere(msg, func(string) bool { return true })
		if err := msg.GetError(); err != nil {
			m.Failure = &stock.Failure{Text: err.Error(), Inherited: !view.FailedHere(msg)}
		}
	}
	return messages
}

func metaWhere(msg *service.Message, wanted func(key string) bool) map[string]any {
	meta := map[string]any{}
	_ = msg.MetaWalkMut(func(key string, value any) error {
		if wanted(key) {
			meta[key] = value
		}
		return nil
	})
	return meta
}

func fromBridge(m stock.Message) *service.Message {
	msg := service.NewMessage(m.Body)
	for key, value := range m.Meta {
		msg.MetaSetMut(key, value)
	}
	return msg
}

// run returns the batches that come of each of batches.
func (s *stage) run(batches []service.MessageBatch) ([][]service.MessageBatch, error) {
	if s.Form != stock.Whole {
		return s.runFlat(batches)
	}
	sent := make([][]stock.Message, len(batches))
	for i, batch := range batches {
		sent[i] = toBridge(batch)
	}
	replies, err := s.Run(sent)
	results := make([][]service.MessageBatch, len(replies))
	for i, reply := range replies {
		origins := s.originsIn(batches[i])
		for _, messages := range reply {
			batch := make(service.MessageBatch, len(messages))
			for j, m := range messages {
				batch[j] = s.adopt(m, origins)
			}
			results[i] = append(results[i], batch)
		}
	}
	return results, err
}

func (s *stage) runFlat(batches []service.MessageBatch) ([][]service.MessageBatch, error) {
	var owners []int
	for i, batch := range batches {
		for range batch {
			owners = append(owners, i)
		}
	}
	all := slices.Concat(batches...)
	sent := make([]stock.Message, len(all))
	for i, msg := range all {
		if sent[i].Body, _ = msg.AsBytes(); s.Form != stock.Bodies {
			sent[i].Meta = metaWhere(msg, s.sight.SeesMeta)
		}
	}
	kept, err := s.RunFlat(sent)
	results := make([][]service.MessageBatch, len(batches))
	for _, m := range kept {
		msg, result := all[m.Index].Copy(), &results[owners[m.Index]]
		if msg.SetBytes(m.Body); m.Failure != nil {
			msg.SetError(view.PlacedError{Text: m.Failure.Text, Path: s.Place(m.Failure)})
		}
		if s.Form == stock.MetaBack {
			for key := range sent[m.Index].Meta {
				msg.MetaDelete(key)
			}
			for key, value := range m.Meta {
				msg.MetaSetMut(key, value)
			}
		}
		if *result == nil {
			*result = make([]service.MessageBatch, 1)
		}
		(*result)[0] = append((*result)[0], msg)
	}
	return results, err
}

// origin is what a result takes over from the message that it came of.
type origin struct {
	ctx context.Context
	err error
}

// origins tells which message of a batch a result came of, by its ID. One
// that has lost that may hold something of any, and so stands for all.
type origins struct {
	byID map[string]origin
	all  origin
}

func (s *stage) originsIn(batch service.MessageBatch) origins {
	o := origins{all: origin{ctx: batch[0].Context(), err: batch[0].GetError()}}
	if len(batch) == 1 {
		return o
	}
	merged := job.Merged(batch)
	o.all, o.byID = origin{ctx: merged.Context(), err: merged.GetError()}, map[string]origin{}
	for _, msg := range batch {
		if o.all.err == nil {
			o.all.err = msg.GetError()
		}
		id, _ := msg.MetaGet(proto.MetaID)
		if _, shared := o.byID[id]; !shared && id != "" && !s.merges {
			o.byID[id] = origin{ctx: msg.Context(), err: msg.GetError()}
		} else {
			o.byID[id] = origin{}
		}
	}
	return o
}

func (s *stage) adopt(m stock.Message, origins origins) *service.Message {
	id, _ := m.Meta[proto.MetaID].(string)
	from := origins.byID[id]
	if from.ctx == nil {
		from = origins.all
	}
	msg := fromBridge(m).WithContext(from.ctx)
	switch {
	case m.Failure == nil:
	case m.Failure.Carried && from.err != nil:
		msg.SetError(from.err)
	default:
		msg.SetError(view.PlacedError{Text: m.Failure.Text, Path: s.Place(m.Failure)})
	}
	return msg
}

func (b *Bridge) newProcessor(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	index, err := conf.FieldInt()
	return b.stages[index], err
}

func (*stage) Close(context.Context) error { return nil }

func (s *stage) ProcessBatch(_ context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if len(batch) == 0 {
		return nil, nil
	}
	results, err := s.run([]service.MessageBatch{batch})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// registerAsk adds the function that stands for a check in Bloblang that only the binary has.
func (b *Bridge) registerAsk() error {
	spec := bloblang.NewPluginSpec().Impure().Variadic()
	return b.env.Bloblang.RegisterFunctionV2(rewrite.Ask, spec, func(params *bloblang.ParsedParams) (bloblang.Function, error) {
		args := params.AsSlice()
		if len(args) != 4 {
			return nil, errors.New("it takes four arguments")
		}
		index, _ := args[0].(int64)
		var m stock.Message
		m.Body, _ = args[1].([]byte)
		m.Meta, _ = args[2].(map[string]any)
		if text, _ := args[3].(string); text != "" {
			m.Failure = &stock.Failure{Text: text}
		}
		return func() (any, error) { return b.stages[index].ask(m) }, nil
	})
}

func (s *stage) ask(m stock.Message) (bool, error) {
	results, err := s.Run([][]stock.Message{{m}})
	if err != nil || len(results[0]) == 0 {
		return false, err
	}
	answer := results[0][0][0]
	if answer.Failure != nil && !answer.Failure.Carried {
		return false, errors.New(answer.Failure.Text)
	}
	return string(answer.Body) == "true", nil
}
