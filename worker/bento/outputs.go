package bento

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
)

// outputFunc is an output with nothing to connect to or close.
type outputFunc func(ctx context.Context, batch service.MessageBatch) error

func (outputFunc) Connect(context.Context) error { return nil }
func (outputFunc) Close(context.Context) error   { return nil }

func (f outputFunc) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	return f(ctx, batch)
}

func registerOutput(env *service.Environment, name string, field *service.ConfigField,
	build func(conf *service.ParsedConfig) (outputFunc, error),
) error {
	return env.RegisterBatchOutput(name, service.NewConfigSpec().Field(field),
		func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			output, err := build(conf)
			return output, service.BatchPolicy{}, 1, err // One in flight keeps the order.
		})
}

func (g *gear) registerOutputs(env *service.Environment) error {
	return errors.Join(
		registerOutput(env, g.plan.OutputPlugin(), service.NewStringField("name").Default(""), g.newPortOutput),
		registerOutput(env, "stdout", service.NewStringField("codec").Default("lines"), g.newStdoutOutput),
	)
}

func (g *gear) newPortOutput(conf *service.ParsedConfig) (outputFunc, error) {
	name, err := conf.FieldString("name")
	port := g.plan.PortName(name, g.plan.Outputs, proto.PortOut)
	return func(ctx context.Context, batch service.MessageBatch) error { return g.writePort(ctx, batch, port) }, err
}

// newStdoutOutput leaves the printing to the supervisor, which owns the real stdout.
func (g *gear) newStdoutOutput(conf *service.ParsedConfig) (outputFunc, error) {
	codec, err := conf.FieldString("codec")
	port, delimiter := proto.PortStdoutRaw, []byte(nil)
	if text, ok := strings.CutPrefix(codec, "delim:"); ok && text != "" {
		delimiter = []byte(text)
	} else if codec == "lines" {
		port = proto.PortStdout
	} else if codec != "append" && codec != "all-bytes" {
		err = fmt.Errorf("unknown codec %q; use lines, append or delim:TEXT", codec)
	}
	return func(ctx context.Context, batch service.MessageBatch) error {
		if delimiter != nil {
			batch = batch.Copy()
			for _, msg := range batch {
				if body, _ := msg.AsBytes(); !bytes.HasSuffix(body, delimiter) {
					msg.SetBytes(append(body[:len(body):len(body)], delimiter...))
				}
			}
		}
		return g.writePort(ctx, batch, port)
	}, err
}

// writePort adds each message to its input's job. One that may depend on
// several inputs is emitted instead, and those wait here until it is settled.
func (g *gear) writePort(ctx context.Context, batch service.MessageBatch, port string) error {
	var items []proto.Item
	for _, msg := range batch {
		t := ticketOf(msg)
		if t != nil && !g.plan.Standalone && !g.dynamics.holding.Load() {
			t.collect(msg, port)
			continue
		}
		item := proto.Item{Port: port, Message: g.standalone(msg, t)}
		if err := item.CheckSize(item.Size(), g.maxMessage()); err != nil {
			g.divert(ctx, msg, overLimit(err))
			continue
		}
		items = append(items, item)
	}
	return g.emitStandalone(ctx, items)
}

// standalone returns msg as a message of its own.
func (g *gear) standalone(msg *service.Message, t *ticket) proto.Message {
	body, _ := msg.AsBytes()
	if t == nil {
		return proto.Message{ID: proto.NewUUID(time.Now()), Body: body, Meta: metaOf(msg, identity{}, nil)}
	}
	// How many outputs there will be is not known yet, so the first is taken for the only one.
	n, merged := int(t.emitted.Add(1)), len(ticketsOf(msg)) > 1 && mergedFrom(msg).combined
	if merged {
		n++
	}
	lineage := proto.NewLineage(t.input, g.plan.Name, n)
	out := g.output(msg, "", &t.input, t.who)
	if !merged {
		g.renameReplayed(&out, &t.input, t.account.Load(), n)
	}
	m := lineage.Message(n, &out)
	if merged && m.ID == t.input.ID.Child(g.plan.Name, n) {
		m.ID = proto.NewUUID(time.Now()) // A replay may merge others with it, and must not pass for the same message.
	}
	return m
}

func (g *gear) emitStandalone(ctx context.Context, items []proto.Item) error {
	if len(items) == 0 {
		return nil
	}
	g.holdups.emitting.Add(1)
	defer g.holdups.emitting.Add(-1)
	var fates []chan bool
	for len(items) > 0 {
		n := 0
		for size := 0; n < len(items) && size < proto.BatchBytes; n++ {
			size += 8 + items[n].Size()
		}
		fate := make(chan bool, 1)
		if err := g.session.Emit(ctx, items[:n], nil, func(refused bool) { fate <- refused }); err != nil {
			return err
		}
		items, fates = items[n:], append(fates, fate)
	}
	if g.plan.Buffer == "memory" {
		return nil // It has acknowledged these already, so there is nobody to wait for.
	}
	var err error
	for _, fate := range fates {
		if <-fate {
			err = errRefused
		}
	}
	return err
}
