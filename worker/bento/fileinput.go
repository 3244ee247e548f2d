package bento

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
)

// fileInput is a file or csv input inside another, such as a broker, or a stdin that the
// supervisor does not split. The engine runs it, so it cannot resume.
type fileInput struct {
	*fileReader
	// failing counts the bad rows that the supervisor has not settled.
	failing sync.WaitGroup

	// mu is held through a read, which may outlast the call to Close.
	mu      sync.Mutex
	current *openFile
	acks    *ackGroup
	ended   error
}

func (g *gear) newFileInput(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
	values, err := conf.FieldAny()
	if err != nil {
		return nil, err
	}
	// The scanner comes as a node of the engine's YAML package, which ours would encode as a struct.
	if byName, ok := values.(map[string]any); ok {
		if node, ok := byName["scanner"].(interface{ Decode(any) error }); ok {
			var scanner any
			if err := node.Decode(&scanner); err != nil {
				return nil, err
			}
			byName = maps.Clone(byName)
			byName["scanner"], values = scanner, byName
		}
	}
	var fields yaml.Node
	if err := fields.Encode(values); err != nil {
		return nil, err
	}
	reader, err := g.newFileReader(conf, &fields, resources)
	if err != nil {
		return nil, err
	}
	return service.AutoRetryNacksBatchedToggled(conf, &fileInput{fileReader: reader})
}

func (*fileInput) Connect(context.Context) error { return nil }

// Close does not wait: a read of stdin, or the opening of a named pipe, cannot be interrupted.
func (f *fileInput) Close(context.Context) error {
	go func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.paths = nil
		if f.current != nil {
			stopped, stop := context.WithCancel(context.Background())
			stop()
			f.endCurrent(stopped)
		}
	}()
	return nil
}

func (f *fileInput) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var batch service.MessageBatch
	for len(batch) == 0 {
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case f.current != nil && f.ended == nil:
			batch = f.read(ctx)
		case f.current != nil:
			f.endCurrent(ctx)
		case len(f.paths) == 0:
			f.failing.Wait()
			return nil, nil, service.ErrEndOfInput
		default:
			f.openNext()
		}
	}
	acks := f.acks
	acks.add()
	return batch, func(_ context.Context, nack error) error {
		acks.ack(nack)
		return nil
	}, nil
}

func (f *fileInput) read(ctx context.Context) (batch service.MessageBatch) {
	file := f.current
	if file.info != nil && !file.isRegular() {
		defer file.closeOn(ctx)()
	}
	if file.lines != nil {
		var lines []proto.Item
		lines, f.ended = file.next(ctx, 1)
		return f.appendItems(ctx, nil, lines...)
	}
	var records service.MessageBatch
	records, f.ended = file.nextBatch(ctx)
	for _, msg := range records {
		if _, structured := onlyStructured(msg); structured && msg.GetError() == nil {
			// It stays a value, which the processors would only have to parse again.
			copyMeta(msg, file.meta, true)
			batch = append(batch, msg)
		} else if item, fits := file.itemOf(msg); fits {
			batch = f.appendItems(ctx, batch, item)
		}
	}
	return batch
}

// appendItems adds items to batch, but for those that have failed already.
func (f *fileInput) appendItems(ctx context.Context, batch service.MessageBatch, items ...proto.Item) service.MessageBatch {
	for _, item := range items {
		if item.Failure != nil {
			f.fail(ctx, item)
			continue
		}
		msg := service.NewMessage(item.Body)
		copyMeta(msg, item.Meta, true)
		if reason, failed := item.Meta[proto.MetaError]; failed {
			msg.SetError(errors.New(reason))
		}
		batch = append(batch, msg)
	}
	return batch
}

// fail hands a bad row to the supervisor, past the engine. Its file waits for it like for any other.
func (f *fileInput) fail(ctx context.Context, item proto.Item) {
	acks, s := f.acks, f.gear.session
	acks.add()
	f.failing.Add(1)
	settle := func(refused bool) {
		defer f.failing.Done()
		if refused {
			acks.ack(errRefused)
		} else {
			acks.ack(nil)
		}
	}
	s.Count(1, 0)
	if err := s.Emit(ctx, []proto.Item{item}, nil, func(refused bool) { go settle(refused) }); err != nil {
		settle(true)
	}
}

func (f *fileInput) openNext() {
	path := f.paths[0]
	f.paths = f.paths[1:]
	file, err := f.open(path)
	if err != nil {
		f.gear.reportUnread(path, err)
		return
	}
	f.current, f.ended = file, file.begin()
	f.acks = &ackGroup{open: 1, done: func(nack error) {
		if nack == nil && f.deleteOnFinish {
			f.gear.deleteFinished(file)
		}
	}}
}

func (f *fileInput) endCurrent(ctx context.Context) {
	f.current.end(ctx, f.ended)
	f.current = nil
	f.acks.ack(nil)
}
