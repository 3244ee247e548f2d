package inside

import (
	"context"
	"fmt"

	"github.com/Jeffail/gabs/v2"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A guard stands before a join. It hands over the messages that have failed, or that the
// join would drop although they have an id, and returns the rest once those are settled.
type guard struct {
	*Watch
	idPath string
}

func (w *Watch) newGuard(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	idPath, err := conf.FieldString()
	return guard{Watch: w, idPath: idPath}, err
}

func (guard) Close(context.Context) error { return nil }

func (g guard) ProcessBatch(_ context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	var passed service.MessageBatch
	var failed []proto.Item
	for _, msg := range batch {
		if item, stops := g.stop(msg); stops {
			failed = append(failed, item)
		} else {
			passed = append(passed, msg)
		}
	}
	if failed != nil {
		settled := make(chan struct{})
		g.Session.Count(len(failed), 0)
		// If the supervisor refuses them, it says so itself.
		_ = g.Session.EmitWithin(context.Background(), session.CreditOnly, failed, nil, func(bool) { close(settled) })
		<-settled
	}
	if passed == nil {
		return nil, nil
	}
	return []service.MessageBatch{passed}, nil
}

func (g guard) stop(msg *service.Message) (item proto.Item, stops bool) {
	if job.Of(msg) != nil {
		return item, false // It is a replay, which comes to no join, and fails as any delivery does.
	}
	if item, isKnown := g.asReceived(msg); isKnown {
		return item, true
	}
	failure := g.Rules.Stops(msg)
	if failure == nil {
		failure = g.checkID(msg)
	}
	if failure == nil {
		return item, false
	}
	return sink.Orphan(msg, failure), true
}

func (g guard) checkID(msg *service.Message) *proto.Failure {
	document, _ := msg.AsStructured() // What has no id is left out, as the join's manual says.
	switch gabs.Wrap(document).Path(g.idPath).Data().(type) {
	case nil, string:
		return nil
	}
	reason := fmt.Sprintf("its %s is not a string, which a join needs; convert it with .string() in the input's processors", g.idPath)
	return &proto.Failure{Reason: proto.Text(reason), At: "sharded_join"}
}
