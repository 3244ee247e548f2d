package run

import (
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// deliveries is the task of some that have consecutive ids.
type deliveries struct {
	*Entry
	id    uint64
	items []proto.Item
	// refusable is their frame's.
	refusable bool
	slots     []slot
}

// A slot is what has come of one delivery so far.
type slot struct {
	route *Route
	// pass is nil once outputs are all there is to it, or if it has joined the one before it.
	pass    *pass
	outputs []proto.Output
	joined  bool
	// left is for the tally of the shortcut.
	left int32
}

const uncounted = -1

func (t *deliveries) open(w *workspace) int {
	w.slots = slices.Grow(w.slots[:0], len(t.items))[:len(t.items)]
	t.slots = w.slots
	return len(t.items)
}

func (t *deliveries) size() int { return len(t.items) }

func (t *deliveries) begin(w *workspace, index int) {
	s, item := &t.slots[index], &t.items[index]
	if s.route == nil {
		t.findRoute(index)
		if !t.takesShortcut(w, s, item, index) {
			t.startPass(index)
		}
	}
	if s.pass == nil {
		return
	}
	if s.route.pure && s.route.isPlain() {
		w.lending = &w.spares // Pure processors keep nothing of a document.
	}
	if s.pass.begin(t.env.Rules.View, w) {
		t.end(w, index)
	}
	w.lending = nil
	if s.pass == nil {
		w.spares.Reclaim()
	} else {
		w.spares.Disown()
	}
}

func (t *deliveries) end(w *workspace, index int) {
	s, item := &t.slots[index], &t.items[index]
	if s.pass == nil || !t.env.end(w, t, index) {
		return
	}
	if !s.route.isPlain() || !s.pass.isOrdinary(item) {
		w.weight += s.pass.prepare(t.env.Rules, &w.scratch)
		return
	}
	// Outputs take far less room than messages while they wait for their turn, and far less time in it.
	first := len(w.outputs)
	for _, batch := range s.pass.results {
		for _, msg := range batch {
			w.outputs = append(w.outputs, w.output(t.env.Rules.View, msg, s.route.portName(), item))
		}
	}
	s.pass, s.outputs, s.left = nil, w.outputs[first:], uncounted
}

// isOrdinary reports whether all of the results of a delivery's pass simply go on.
func (p *pass) isOrdinary(item *proto.Item) bool {
	if len(p.batch) > 1 || p.err != nil || p.amend != nil || item.Progress != nil || job.Of(p.batch[0]).Failed() {
		return false
	}
	return !slices.ContainsFunc(p.results, func(batch service.MessageBatch) bool { return slices.ContainsFunc(batch, view.FailedHere) })
}

func (t *deliveries) findRoute(index int) {
	item := &t.items[index]
	if index > 0 && item.Port == t.items[index-1].Port && item.Note == t.items[index-1].Note {
		t.slots[index].route = t.slots[index-1].route
	} else {
		t.slots[index].route = t.routeOf(item)
	}
}

func (t *deliveries) takesShortcut(w *workspace, s *slot, item *proto.Item, index int) bool {
	r := s.route
	switch {
	case r.OmitsBlank && len(item.Body) == 0:
		s.left = uncounted
		return true
	case !r.allMappings || !r.isPlain(), t.env.Tracer != nil && t.env.Tracer.Sampled(item.Meta):
		return false
	case (item.Joins || batchSize(t.items[index:min(index+2, len(t.items))]) > 1) && r.facts.UsesBatch():
		return false
	}
	out, left, ok := r.shortcut(t.env.Rules.View, item, r.portName(), w)
	if ok && left == 0 {
		w.outputs = append(w.outputs, out)
		s.outputs = w.outputs[len(w.outputs)-1:]
	}
	s.left = int32(left)
	return ok
}

// passAt starts the pass of a delivery that has yet to be begun, for a request that takes several.
func (t *deliveries) passAt(index int) *pass {
	if index >= len(t.items) {
		return nil
	}
	if s := &t.slots[index]; s.route == nil && t.slots[index-1].route.Bulk != nil {
		if t.routeOf(&t.items[index]) != t.slots[index-1].route || len(t.items[index].Body) == 0 {
			return nil
		}
		t.findRoute(index)
		t.startPass(index)
	}
	return t.slots[index].pass
}

func (t *deliveries) startPass(index int) {
	route, id := t.slots[index].route, t.id+uint64(index)
	items := t.items[index : index+batchSize(t.items[index:])]
	// A batch of one, which is usual, takes one allocation.
	memory := new(struct {
		pass  pass
		jobs  [1]job.Job
		batch [1]*service.Message
	})
	jobs, batch := memory.jobs[:], service.MessageBatch(memory.batch[:])
	if len(items) > 1 {
		jobs, batch = make([]job.Job, len(items)), make(service.MessageBatch, len(items))
	}
	for i := range items {
		t.slots[index+i] = slot{route: route, joined: i > 0}
		jobs[i].ID, jobs[i].Alone, jobs[i].Refusable = id+uint64(i), len(items) > 1 && route.Reorders, t.refusable
		batch[i] = t.start(&jobs[i], &items[i], t.env.Rules.View.Message(&items[i]))
	}
	answers := t.answers
	t.slots[index].pass = &memory.pass
	memory.pass.start(route.Chain, batch, func(refusals []error) {
		for i := range jobs {
			answers.add(id+uint64(i), &items[i], jobs[i].Answer(refusalAt(refusals, i), true))
		}
	})
}

func refusalAt(refusals []error, index int) error {
	if refusals == nil {
		return nil
	}
	return refusals[index]
}

func (t *deliveries) finish(_ *workspace, from, to int) {
	t.answers.begun += uint64(to - from)
	for from < to {
		route, until := t.slots[from].route, from+1
		for until < to && t.slots[until].route == route {
			until++
		}
		t.finishRun(route, from, until)
		from = until
	}
}

// finishRun finishes deliveries that came by one route.
func (t *deliveries) finishRun(r *Route, from, to int) {
	var appended []int
	sent := 0
	for i := from; i < to; i++ {
		s, item := &t.slots[i], &t.items[i]
		switch {
		case s.pass != nil:
			s.pass.forward()
			continue
		case s.joined:
			continue
		case s.left != uncounted:
			r.tally[s.left]++
		}
		if r.file == nil || len(s.outputs) == 0 {
			sent += len(s.outputs)
			t.answers.add(t.id+uint64(i), item, proto.Answer{Outputs: s.outputs})
			continue
		}
		for k := range s.outputs {
			body := s.outputs[k].Body
			if s.outputs[k].Unchanged {
				body = item.Body
			}
			r.file.Append(item.ID, body)
		}
		if appended == nil {
			appended = make([]int, 0, to-i)
		}
		appended = append(appended, i)
	}
	r.received += int64(to - from)
	r.report()
	if sent > 0 {
		r.port.Count(sent)
	}
	if appended == nil {
		return
	}
	r.file.Then(func(refusal error) {
		var answer proto.Answer
		if refusal != nil {
			answer.Failure = job.FailureOf(refusal)
		}
		for _, i := range appended {
			t.answers.add(t.id+uint64(i), &t.items[i], answer)
		}
	})
}
