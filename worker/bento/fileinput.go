package bento

import (
	"context"
	"errors"
	"maps"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
)

// fileInput is a file input inside another, such as a broker, or a stdin that the
// supervisor does not split. The engine runs it, so it cannot resume.
type fileInput struct {
	*fileReader
	current *openFile
	acks    *ackGroup
	// pending is what has been read and not yet returned.
	pending []proto.Message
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

func (f *fileInput) Close(context.Context) error { return nil }

func (f *fileInput) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	for len(f.pending) == 0 {
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case f.current != nil && f.ended == nil:
			f.pending, f.ended = f.current.next(ctx, 1)
		case f.current != nil:
			f.current.end(ctx, f.ended)
			f.current = nil
			f.acks.ack(nil)
		case len(f.paths) == 0:
			return nil, nil, service.ErrEndOfInput
		default:
			f.openNext(ctx)
		}
	}
	batch := make(service.MessageBatch, len(f.pending))
	for i, m := range f.pending {
		batch[i] = service.NewMessage(m.Body)
		copyMeta(batch[i], m.Meta, true)
		if reason, failed := m.Meta[proto.MetaError]; failed {
			batch[i].SetError(errors.New(reason))
		}
	}
	acks := f.acks
	f.pending = nil
	acks.add()
	return batch, func(_ context.Context, nack error) error {
		acks.ack(nack)
		return nil
	}, nil
}

func (f *fileInput) openNext(ctx context.Context) {
	path := f.paths[0]
	f.paths = f.paths[1:]
	file, err := f.open(path)
	if err != nil {
		f.gear.reportUnread(path, err)
		return
	}
	f.current, f.ended = file, file.begin(ctx, 0, 0)
	f.acks = &ackGroup{open: 1, done: func(nack error) {
		if nack == nil && f.deleteOnFinish && !file.incomplete {
			f.remove(path)
		}
	}}
}
