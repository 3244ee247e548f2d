package bento

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
	"github.com/gearbox-project/gearbox/worker/bento/internal/purity"
)

// chain is a list of processors.
type chain struct {
	processors []*service.OwnedProcessor
	// mappings is the same list again, if all of it is Bloblang that keeps no
	// state and looks at one message only. Such a chain is pure: it may run on
	// any number of threads, be tried twice, and skip the engine's processor
	// machinery, and no result can tell.
	mappings []mapping
	pure     bool
	sight    sight
}

type mapping struct {
	text     string
	executor *bloblang.Executor
	mutates  bool
}

func newChain(processors []*service.OwnedProcessor, configs []config.Processor, env *bloblang.Environment) *chain {
	c := &chain{processors: processors, pure: true}
	for _, processor := range configs {
		executor, err := env.Parse(processor.Mapping)
		if err != nil || !purity.IsPure(processor.Mapping, env) {
			return &chain{processors: processors}
		}
		c.mappings = append(c.mappings, mapping{text: processor.Mapping, executor: executor, mutates: processor.Mutates})
	}
	c.sight = sightOf(c.mappings)
	return c
}

func (c *chain) then(next *chain) *chain {
	mappings := slices.Concat(c.mappings, next.mappings)
	return &chain{processors: slices.Concat(c.processors, next.processors), mappings: mappings, pure: c.pure && next.pure, sight: sightOf(mappings)}
}

// keepsDigits is whether the engine reads a number as fastjson does. With BENTHOS_USE_NUMBER=false it does not.
var keepsDigits = func() bool {
	number, _ := service.NewMessage([]byte("1")).AsStructured()
	return number == json.Number("1")
}()

// run is the engine's own way through the chain.
func (c *chain) run(batch service.MessageBatch) ([]service.MessageBatch, error) {
	return service.ExecuteProcessors(context.Background(), c.processors, batch)
}

// shortcut takes one message through a pure chain, with quicker JSON than the
// engine's, appending what it encodes to *buf. It declines whatever is out of
// the ordinary, failures included, so that only the engine ever decides those.
// If a mapping deletes the message, left counts that one and those after it.
func (c *chain) shortcut(item *proto.Item, port string, buf *[]byte) (out proto.Output, left int, ok bool) {
	if _, failed := item.Meta[proto.MetaError]; failed {
		return out, 0, false
	}
	if len(c.mappings) == 0 {
		return proto.Output{Port: port, Unchanged: true}, 0, true
	}
	msg := service.NewMessage(item.Body)
	var document any
	hasBytes := showBytes(msg, &item.Message)
	if c.sight.document && !hasBytes && !c.sight.bytes && keepsDigits {
		if document = fastjson.Decode(item.Body, c.sight.seesField); document != nil {
			msg.SetStructuredMut(document)
		}
	}
	var who identity
	if c.sight.meta {
		who = c.sight.showMeta(msg, item)
	}
	mutated := false
	for i, m := range c.mappings {
		var err error
		if mutated = mutated || m.mutates; m.mutates {
			msg, err = msg.BloblangMutate(m.executor)
		} else {
			msg, err = msg.BloblangQuery(m.executor)
		}
		if err != nil || msg == nil {
			return out, len(c.mappings) - i, err == nil
		}
	}

	if result, structured := onlyStructured(msg); !structured {
		body, _ := msg.AsBytes()
		out = outputWithBody(port, body, &item.Message)
	} else if !mutated && sameValue(result, document) {
		if list, isList := document.([]any); isList && len(list) == 0 {
			return out, 0, false // All empty arrays have one address.
		}
		out = proto.Output{Port: port, Unchanged: true} // No mapping set the root, so the bytes stand as they came.
	} else {
		start := len(*buf)
		if *buf, ok = fastjson.Append(*buf, result); !ok {
			return out, 0, false
		}
		out = proto.Output{Port: port, Body: (*buf)[start:], ByteFields: string(byteFieldsAfter(&item.Message, result))}
	}
	if c.sight.meta {
		out.Meta = c.sight.metaAfter(msg, item, who)
	}
	return out, 0, true
}

// sameValue reports whether result is the very object or array that document
// is. Assignments copy, so it is only if none was made.
func sameValue(result, document any) bool {
	return document != nil && reflect.TypeOf(result) == reflect.TypeOf(document) &&
		reflect.ValueOf(result).UnsafePointer() == reflect.ValueOf(document).UnsafePointer()
}
