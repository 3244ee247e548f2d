package inside

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/Jeffail/gabs/v2"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/files"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A guard stands before a join. It hands over the messages that have failed, or that the
// join would drop for want of an id, and returns the rest once those are settled.
type guard struct {
	*Watch
	idPath    string
	deletions *files.Deletions
	// isRepeat reports whether the join reads the input again, for another shard, and so meets the same failures.
	isRepeat func() bool
}

func guardSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Fields(service.NewStringField("input"), service.NewStringField("id_path"), service.NewIntField("iterations"))
}

func (w *Watch) newGuard(conf *service.ParsedConfig, resources *service.Resources) (service.BatchProcessor, error) {
	input, inputErr := conf.FieldString("input")
	idPath, pathErr := conf.FieldString("id_path")
	iterations, err := conf.FieldInt("iterations")
	g := guard{Watch: w, idPath: idPath, deletions: files.DeletionsOf(resources)}
	g.isRepeat = sync.OnceValue(func() bool {
		passes, _ := w.passes.LoadOrStore(input, new(atomic.Int64))
		return (passes.(*atomic.Int64).Add(1)-1)%int64(max(1, iterations)) > 0
	})
	return g, errors.Join(inputErr, pathErr, err)
}

func (guard) Close(context.Context) error { return nil }

func (g guard) ProcessBatch(_ context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	var passed service.MessageBatch
	var failed []proto.Item
	for _, msg := range batch {
		var stops bool
		failed, stops = g.stop(failed, msg)
		if !stops {
			passed = append(passed, msg)
		}
	}
	if failed != nil && !g.isRepeat() {
		refused := make(chan bool, 1)
		g.Session.Count(len(failed), 0)
		_ = g.Session.EmitWithin(context.Background(), session.CreditOnly, failed, nil, func(r bool) { refused <- r }) // Only its context can make it fail.
		if <-refused {
			g.deletions.Refuse()
		}
	}
	if passed == nil {
		return nil, nil
	}
	return []service.MessageBatch{passed}, nil
}

func (g guard) stop(failed []proto.Item, msg *service.Message) (_ []proto.Item, stops bool) {
	if job.Of(msg) != nil {
		return failed, false // It is a replay, which comes to no join, and fails as any delivery does.
	}
	if failed, hasFailed := g.asReceived(failed, msg); hasFailed {
		return failed, true
	}
	failure := g.Rules.Stops(msg)
	if failure == nil {
		failure = g.checkID(msg)
	}
	if failure == nil {
		return failed, false
	}
	return append(failed, sink.Orphan(msg, failure)), true
}

func (g guard) checkID(msg *service.Message) *proto.Failure {
	document, _ := msg.AsStructured() // What is not JSON has no id.
	if id, _ := gabs.Wrap(document).Path(g.idPath).Data().(string); id != "" {
		return nil
	}
	reason := fmt.Sprintf("the join needs a string in %s; among the input's processors, convert it with .string(), or filter the message with deleted()", g.idPath)
	return &proto.Failure{Reason: proto.Text(reason), At: "sharded_join"}
}
