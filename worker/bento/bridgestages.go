package bento

import (
	"context"
	"errors"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// stage is a list of processors that the binary runs. A message's ticket stays
// here: what comes back of a batch is known by its place in the reply.
type stage struct {
	*stock.Stage
	merges bool
	// pure: no result can tell on how many threads it ran.
	pure bool
}

// remoteError is the failure of a processor in the binary.
type remoteError struct{ text, path string }

func (e remoteError) Error() string { return e.text }

var looksAround = regexp.MustCompile(`\b(error\w*|batch_\w+)\s*\(`)

// newStage starts a part. Pure mappings that see nothing but the body are sent nothing else, and run on a whole request at once.
func (b *bridge) newStage(part config.Part) (s *stage, err error) {
	s = &stage{merges: part.Merges || b.gear.plan.Merges, pure: true}
	bare, threads := true, b.gear.plan.Threads
	for _, p := range part.Processors {
		code := config.Code(p.Mapping)
		s.pure = s.pure && p.Mapping != "" && !impure.MatchString(code) && !callsPlugin(code)
		bare = bare && !mentionsMeta.MatchString(code) && !looksAround.MatchString(code)
	}
	if s.pure {
		threads = max(threads, runtime.GOMAXPROCS(0))
	}
	s.Stage, err = b.engine.NewStage(part, s.pure && bare, threads)
	return s, err
}

func toBridge(batch service.MessageBatch) []stock.Message {
	messages := make([]stock.Message, len(batch))
	for i, msg := range batch {
		m := &messages[i]
		m.Body, _ = msg.AsBytes()
		m.Meta = map[string]any{}
		_ = msg.MetaWalkMut(func(key string, value any) error {
			m.Meta[key] = value
			return nil
		})
		if err := msg.GetError(); err != nil {
			m.Failure = &stock.Failure{Text: err.Error(), Inherited: !failedHere(msg)}
		}
	}
	return messages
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
	if s.Bare {
		return s.runBare(batches)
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

func (s *stage) runBare(batches []service.MessageBatch) ([][]service.MessageBatch, error) {
	var owners []int
	for i, batch := range batches {
		for range batch {
			owners = append(owners, i)
		}
	}
	all := slices.Concat(batches...)
	kept, err := s.RunBare(len(all), func(i int) []byte {
		body, _ := all[i].AsBytes()
		return body
	})
	results := make([][]service.MessageBatch, len(batches))
	for _, m := range kept {
		msg, result := all[m.Index].Copy(), &results[owners[m.Index]]
		if msg.SetBytes(m.Body); m.Failure != nil {
			msg.SetError(remoteError{text: m.Failure.Text, path: s.Place(m.Failure)})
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
	merged, _ := merge(context.Background(), batch)
	o.all, o.byID = origin{ctx: merged[0].Context(), err: merged[0].GetError()}, map[string]origin{}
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
		msg.SetError(remoteError{text: m.Failure.Text, path: s.Place(m.Failure)})
	}
	return msg
}

func (b *bridge) newProcessor(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	index, err := conf.FieldInt()
	return b.stages[index], err
}

func (*stage) Close(context.Context) error { return nil }

func (s *stage) ProcessBatch(_ context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if s == nil || len(batch) == 0 {
		return nil, nil // A dry run has no stages.
	}
	results, err := s.run([]service.MessageBatch{batch})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// registerAsk adds the function that stands for a check in Bloblang that only the binary has.
func (b *bridge) registerAsk() error {
	spec := bloblang.NewPluginSpec().Impure().Variadic()
	return b.gear.bloblang.RegisterFunctionV2(config.Ask, spec, func(params *bloblang.ParsedParams) (bloblang.Function, error) {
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

// stagesOf returns the stages that are all of a chain, or none.
func (b *bridge) stagesOf(c *chain) (stages []*stage) {
	if b == nil || b.Mixed {
		return nil
	}
	parts := b.PipelineParts
	if c == b.gear.ownChain {
		parts = slices.Concat(b.InputParts, parts)
	}
	for _, index := range parts {
		stages = append(stages, b.stages[index])
	}
	return stages
}

// A request takes at most about requestTime, and a small share of the
// gear's timeout, so that slow processors still answer as they go.
const (
	requestTime   = 250 * time.Millisecond
	requestPasses = 1024
)

func (b *bridge) passesPerRequest() int { return int(max(1, b.pace.Load())) }

// process does for several passes what each would do by itself, with one request for each stage.
func (b *bridge) process(passes []*pass) {
	began := time.Now()
	for rest := passes; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].chain == rest[0].chain {
			n++
		}
		if stages := b.stagesOf(rest[0].chain); stages != nil {
			processTogether(rest[:n], stages)
		}
		rest = rest[n:]
	}
	allowed := min(requestTime, time.Duration(b.gear.session.Config.TimeoutMS)*time.Millisecond/20)
	fits := int(allowed * time.Duration(len(passes)) / max(1, time.Since(began)))
	b.pace.Store(int64(min(fits, 2*b.passesPerRequest(), requestPasses)))
}

func processTogether(passes []*pass, stages []*stage) {
	var batches []service.MessageBatch
	var owners []*pass
	now := new(time.Now())
	for _, p := range passes {
		if len(p.batch) > 0 {
			batches, owners, p.batch = append(batches, p.batch), append(owners, p), nil
			p.enteredAt.Store(now)
			defer p.enteredAt.Store(nil)
		}
	}
	for i := 0; i < len(stages) && len(batches) > 0; i++ {
		results, err := stages[i].run(batches)
		before := owners
		batches, owners = nil, nil
		for j, p := range before {
			if p.err = err; err == nil {
				for _, batch := range results[j] {
					batches, owners = append(batches, batch), append(owners, p)
				}
			}
		}
	}
	for i, p := range owners {
		p.results = append(p.results, batches[i])
	}
}

// gather returns first and the passes that wait behind it, all processed, where that saves requests.
func (b *bridge) gather(first *pass, waiting *queue[*pass]) []*pass {
	passes := []*pass{first}
	if b.stagesOf(first.chain) != nil && b.gear.plan.Threads == 1 {
		passes = append(passes, waiting.take(b.passesPerRequest()-1)...)
		b.process(passes)
	}
	return passes
}

// inlineBridge answers deliveries in order, while the binary works on the next.
type inlineBridge struct {
	*bridge
	// running has room for as many requests as may overlap.
	running  chan struct{}
	requests chan *request
}

type request struct {
	deliver proto.Deliver
	passes  []*pass
	who     []identity
	done    chan struct{}
}

// inline returns nil where the gear's processors are not all the binary's.
func (b *bridge) inline(in *inline) *inlineBridge {
	stages := b.stagesOf(in.gear.ownChain)
	if stages == nil {
		return nil
	}
	overlap := 1
	if !slices.ContainsFunc(stages, func(s *stage) bool { return !s.pure }) {
		overlap = runtime.GOMAXPROCS(0) + 1
	}
	ib := &inlineBridge{bridge: b, running: make(chan struct{}, overlap), requests: make(chan *request, overlap)}
	go func() {
		var memory session.Scratch
		for r := range ib.requests {
			<-r.done
			in.answerWith(&r.deliver, &memory, func(i int, _ tally) proto.Answer {
				p := r.passes[i]
				if p.process(); b.gear.omits(&r.deliver.Items[i]) {
					return proto.Answer{}
				}
				return in.conclude(&r.deliver.Items[i], r.who[i], p.results, p.err, &memory)
			})
		}
	}()
	return ib
}

func (ib *inlineBridge) deliver(batch *proto.Deliver) {
	for id, items := batch.ID, batch.Items; len(items) > 0; {
		ib.running <- struct{}{}
		n := min(len(items), ib.passesPerRequest())
		r := &request{deliver: proto.Deliver{ID: id, Items: items[:n]}, done: make(chan struct{})}
		ib.requests <- r
		go ib.run(r)
		id, items = id+uint64(n), items[n:]
	}
}

func (ib *inlineBridge) run(r *request) {
	for i := range r.deliver.Items {
		item := &r.deliver.Items[i]
		p, who := &pass{chain: ib.gear.chainFor(item.Port)}, identityOf(&item.Message)
		if !ib.gear.omits(item) {
			p.batch = service.MessageBatch{service.NewMessage(item.Body)}
			setMeta(p.batch[0], item, who)
		}
		r.passes, r.who = append(r.passes, p), append(r.who, who)
	}
	ib.process(r.passes)
	<-ib.running
	close(r.done)
}
