// Package inside watches the processors that run inside an input, because a read_until or a join decides by what they
// make. The supervisor has not seen their messages yet, so this package times them and finds the message that kills them.
package inside

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A Watch is one worker's. A check's is nil, since it builds no list.
type Watch struct {
	Session *session.Session
	Rules   *job.Rules
	// Attempts is the gear's.
	Attempts int
	// Catches is set if the gear may do something with a failed message other than to fail it.
	Catches bool
	// Merges is set if a step of the gear may make one result of several messages.
	Merges bool
	// AwaitVerdicts returns once the supervisor has stopped looking for poison among what earlier workers had read.
	AwaitVerdicts func(context.Context)

	// alone is held for writing while a suspect is tried, so that it is not charged with another's crash.
	alone sync.RWMutex
	// lists is a set of *list.
	lists sync.Map
	// passes has an *atomic.Int64 for each input of a join, which counts the passes over it that had failures.
	passes sync.Map
}

// Register adds the processors that a rewritten config has inside its inputs.
func (w *Watch) Register(env *service.Environment) error {
	spec := service.NewConfigSpec().Fields(service.NewStringField("route"), service.NewStringField("version"), service.NewProcessorListField("processors"))
	return errors.Join(
		env.RegisterBatchProcessor(rewrite.Inside, spec, w.newList),
		env.RegisterBatchProcessor(rewrite.Guard, guardSpec(), w.newGuard),
	)
}

// Stuck returns the longest that any list has been at work on one step.
func (w *Watch) Stuck(now time.Time) (longest time.Duration) {
	for l := range w.lists.Range {
		if since := l.(*list).busySince.Load(); since != 0 {
			longest = max(longest, now.Sub(time.Unix(0, since)))
		}
	}
	return longest
}

// A list is the processors of one input or batch policy. The engine gives it one batch at a time.
type list struct {
	*Watch
	// route leads through the same processors after a delivery.
	route string
	steps []*service.OwnedProcessor
	// charges is nil in a gear's first worker, which has no death to account for.
	charges *charges
	begun   bool
	// busySince is in Unix nanoseconds, or 0.
	busySince atomic.Int64
}

func (w *Watch) newList(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	route, routeErr := conf.FieldString("route")
	version, versionErr := conf.FieldString("version")
	steps, err := conf.FieldProcessorList("processors")
	l := &list{Watch: w, route: route, steps: steps}
	if w.Session.Config.Restarted {
		l.charges = chargesOf(w.Session.Config.Kept, route+" "+version, w.Attempts)
	}
	w.lists.Store(l, nil)
	return l, errors.Join(routeErr, versionErr, err)
}

func (l *list) Close(ctx context.Context) (err error) {
	l.lists.Delete(l)
	for _, step := range l.steps {
		err = errors.Join(err, step.Close(ctx))
	}
	return err
}

func (l *list) ProcessBatch(ctx context.Context, batch service.MessageBatch) (results []service.MessageBatch, err error) {
	if err := l.awaitTurn(ctx); err != nil {
		return nil, err
	}
	var convicted service.MessageBatch
	if slices.ContainsFunc(batch, IsConvicted) { // By a list before this one, which must not have them filtered.
		convicted = slices.DeleteFunc(slices.Clone(batch), func(msg *service.Message) bool { return !IsConvicted(msg) })
		batch = slices.DeleteFunc(slices.Clone(batch), IsConvicted)
	}
	switch {
	case len(batch) == 0:
	case l.charges == nil:
		results, err = l.run(ctx, batch)
	default:
		results, err = l.runCharged(ctx, batch)
	}
	if convicted != nil {
		results = append(results, convicted)
	}
	return results, err
}

// awaitTurn holds the first batch until the worker is ready, which credit shows. A death before that would pass for a failed start.
func (l *list) awaitTurn(ctx context.Context) error {
	if l.begun {
		return nil
	}
	_, err := l.Session.CreditWithin(ctx, session.CreditOnly, proto.PortError)
	if err == nil && l.charges != nil {
		l.AwaitVerdicts(ctx)
	}
	l.begun = err == nil
	return err
}

func (l *list) run(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	defer l.busySince.Store(0)
	marked, origins := markOrigins(batch, l.route)
	results := []service.MessageBatch{marked}
	for _, step := range l.steps {
		var next []service.MessageBatch
		for _, batch := range results {
			l.busySince.Store(time.Now().UnixNano())
			made, err := step.ProcessBatch(ctx, batch)
			if err != nil {
				return nil, err
			}
			next = append(next, made...)
		}
		results = slices.DeleteFunc(next, func(batch service.MessageBatch) bool { return len(batch) == 0 })
	}
	if l.Merges && len(batch) > 1 {
		origins.shareTheMissing(results)
	}
	return results, nil
}
