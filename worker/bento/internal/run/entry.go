package run

import (
	"fmt"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/sync/semaphore"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
)

// A frame is worth handing to another thread from this many messages or bytes.
const (
	parallelCount = 8
	parallelBytes = 16 << 10
)

// Routes are all of a gear's.
type Routes struct {
	// Ports has those of the ports that its input names, and Other is that of any other.
	Ports map[string]*Route
	Other *Route
	// Own has those of what it reads itself, by their names in notes.
	Own map[string]*Route
	// More, if set, returns one of those that Own has not, or nil.
	More func(name string) *Route
}

// An Entry takes deliveries, and sees each to its answer.
type Entry struct {
	env     *Env
	routes  Routes
	pool    *pool
	answers *Answers
	emitter *sink.Emitter
	// here is for the goroutine that reads frames, which may work if waits is not set: no answer then depends on a later frame.
	here  workspace
	waits bool
	// serving is for the goroutines that bring callers' messages.
	serving  sync.Pool
	callRoom *semaphore.Weighted
}

// NewEntry returns one that has so many messages in impure steps at once. With waits, frames have to be read while it works.
func (e *Env) NewEntry(routes Routes, threads int, waits bool, answers *Answers, emitter *sink.Emitter) *Entry {
	all := []*Route{routes.Other}
	for _, named := range []map[string]*Route{routes.Ports, routes.Own} {
		for _, r := range named {
			all = append(all, r)
		}
	}
	var chains []*Chain
	for _, r := range all {
		r.Ready()
		chains = append(chains, r.Chain)
	}
	return &Entry{
		env: e, routes: routes, pool: e.newPool(threadsFor(threads, chains...)), answers: answers, emitter: emitter, waits: waits,
		callRoom: semaphore.NewWeighted(servedBytes),
	}
}

// Ready prepares a route that NewEntry is not given.
func (r *Route) Ready() {
	r.Chain.survey()
	r.survey()
}

// Deliver takes a frame from the goroutine that reads them.
func (n *Entry) Deliver(frame *proto.Deliver) {
	items := frame.Items
	n.answers.open.Add(int64(len(items)))
	switch {
	case len(items) == 0:
	case n.pool.running != nil:
		for id := frame.ID; len(items) > 0; {
			size := batchSize(items)
			n.pool.submit(&deliveries{Entry: n, id: id, items: items[:size], refusable: frame.Refusable})
			id, items = id+uint64(size), items[size:]
		}
	case n.waits || len(items) >= parallelCount || len(items[0].Body) >= parallelBytes:
		n.pool.submit(&deliveries{Entry: n, id: frame.ID, items: items, refusable: frame.Refusable})
	default:
		n.pool.runHere(&deliveries{Entry: n, id: frame.ID, items: items, refusable: frame.Refusable}, &n.here)
	}
}

// batchSize counts the items that make one batch with the first.
func batchSize(items []proto.Item) int {
	size := 1
	for size < len(items) && items[size].Joins {
		size++
	}
	return size
}

func (n *Entry) routeOf(item *proto.Item) *Route {
	if item.Port != proto.PortSelf {
		if r := n.routes.Ports[item.Port]; r != nil {
			return r
		}
		return n.routes.Other
	}
	return n.ownRoute(n.env.Rules.View.Note(item).Route)
}

// ownRoute never returns nil. A message must not skip the processors of an input that is gone, as they may mask it.
func (n *Entry) ownRoute(name string) *Route {
	r := n.routes.Own[name]
	if r == nil && n.routes.More != nil {
		r = n.routes.More(name)
	}
	if r != nil {
		return r
	}
	path, _, _ := strings.Cut(name, " ")
	gone := hint.Wrap(fmt.Errorf("it was read by an input at %s, which the gear no longer has", path), "put that input back, with its processors, and replay it")
	r = &Route{Chain: &Chain{Next: sink.Func(func(batch service.MessageBatch, done sink.Done) {
		done(sink.All(len(batch), job.Final(job.Placed{Err: gone, At: "input"})))
	})}}
	r.Ready()
	return r
}

// start returns msg as the message of a job.
func (n *Entry) start(j *job.Job, input *proto.Item, msg *service.Message) *service.Message {
	if n.env.Tracer != nil {
		msg = n.env.Tracer.Within(msg, input.Meta)
	}
	return j.Start(n.env.Rules, input, msg)
}
