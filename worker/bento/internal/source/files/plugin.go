package files

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Register puts our file and stdin inputs in the place of the engine's, which lose records that are long or bad.
func Register(env *service.Environment, host Host) (err error) {
	for _, kind := range []string{"file", "stdin"} {
		err = errors.Join(err, env.RegisterBatchInput(kind, service.NewConfigSpec().Fields(fieldsOf(kind)...), host.newPlugin))
	}
	return err
}

// plugin is an input that the engine runs, so it has no cursor. It does not send a refused
// record again, whatever auto_replay_nacks says: that has failed, and would fail for ever.
type plugin struct {
	*reader
	deletions *Deletions

	mu      sync.Mutex
	current *openFile
	acks    *tally
	ended   error
}

func (h Host) newPlugin(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
	fields, err := nodeOf(conf)
	if err != nil {
		return nil, err
	}
	r, err := newReader(h, conf, fields, resources.FS())
	if err != nil {
		return nil, err
	}
	return &plugin{reader: r, deletions: DeletionsOf(resources)}, r.checkFound(fields, false)
}

func nodeOf(conf *service.ParsedConfig) (*yaml.Node, error) {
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
	fields := new(yaml.Node)
	return fields, fields.Encode(values)
}

func (*plugin) Connect(context.Context) error { return nil }

func (p *plugin) Close(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.paths = nil
	if p.current != nil {
		stopped, stop := context.WithCancel(context.Background())
		stop()
		p.endCurrent(stopped)
	}
	return nil
}

func (p *plugin) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var batch service.MessageBatch
	for len(batch) == 0 {
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case p.current != nil && p.ended == nil:
			batch = p.read(ctx)
		case p.current != nil:
			p.endCurrent(ctx)
		case len(p.paths) == 0 || p.Session == nil:
			return nil, nil, service.ErrEndOfInput
		default:
			p.openNext(ctx)
		}
	}
	acks := p.acks
	acks.add()
	return batch, func(_ context.Context, nack error) error {
		acks.settle(nack != nil)
		return nil
	}, nil
}

func (p *plugin) read(ctx context.Context) (batch service.MessageBatch) {
	file := p.current
	if !file.isRegular() {
		defer file.closeOn(ctx)()
	}
	if file.lines != nil {
		var lines []proto.Item
		lines, p.ended = file.nextLines(nil, 1)
		for i := range lines {
			batch = append(batch, file.withMeta(service.NewMessage(lines[i].Body)))
		}
		return batch
	}
	var records service.MessageBatch
	records, p.ended = file.nextBatch(ctx)
	for _, msg := range records {
		if _, structured := benthos.OnlyStructured(msg); structured && msg.GetError() == nil {
			batch = append(batch, msg) // Its size is not known without the work of encoding it.
			continue
		}
		item := file.itemOf(msg)
		fits := file.fits(&item)
		if fits && item.Failure != nil {
			p.fail(ctx, item)
		} else if fits {
			batch = append(batch, msg)
		}
	}
	return batch
}

// fail hands a bad row to the supervisor, past the engine.
func (p *plugin) fail(ctx context.Context, item proto.Item) {
	settle := func(bool) {}
	if p.deleteOnFinish {
		settle = p.deletions.awaitRow(p.acks)
	}
	err := p.Session.EmitWithin(ctx, session.Eager, []proto.Item{item}, nil, settle)
	if err != nil {
		settle(true)
		return
	}
	p.Session.Count(1, 0)
}

func (p *plugin) openNext(ctx context.Context) {
	path := p.paths[0]
	p.paths = p.paths[1:]
	file, err := p.open(ctx, path)
	if err == nil {
		p.current, p.ended, p.acks = file, file.begin(), newTally()
	} else if ctx.Err() == nil {
		p.reportUnread(path, err)
	}
}

func (p *plugin) endCurrent(ctx context.Context) {
	file := p.current
	file.end(ctx, p.ended)
	p.current = nil
	finished, deletes := file.toDelete()
	if !deletes {
		return
	}
	p.acks.close(func(refused bool) {
		if !refused {
			p.deletions.add(p.Host, finished)
		}
	})
}
