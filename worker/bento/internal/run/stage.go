package run

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
)

// stageMessages is about how many messages make a task, so that a turn's work is shared among the goroutines.
const stageMessages = 256

// A Stage is a chain in the midst of sinks.
type Stage struct {
	env   *Env
	chain *Chain
	pool  *pool
	// waiting holds the writes of this turn that are in no task yet, and messages counts theirs.
	waiting  []*pass
	messages int
}

// NewStage returns a sink that runs chain, with so many batches in its impure steps at once.
func (e *Env) NewStage(chain *Chain, threads int) *Stage {
	chain.survey()
	return &Stage{env: e, chain: chain, pool: e.newPool(threadsFor(threads, chain))}
}

// threadsFor returns 1 for chains that use all cores in any case.
func threadsFor(threads int, chains ...*Chain) int {
	for _, c := range chains {
		if !c.pure {
			return threads
		}
	}
	return 1
}

// Write implements sink.Sink.
func (s *Stage) Write(batch service.MessageBatch, done sink.Done) {
	if s.waiting == nil {
		s.env.Loop.Defer(s.submit)
	}
	if s.chain.alters {
		batch = batch.DeepCopy() // Other outputs and windows may share the documents.
	}
	s.env.Loop.UnderWay(1)
	s.waiting, s.messages = append(s.waiting, newPass(s.chain, batch, done)), s.messages+len(batch)
	if s.pool.running != nil || s.messages >= stageMessages {
		s.submit()
	}
}

func (s *Stage) submit() {
	if s.waiting != nil {
		s.pool.submit(passes{env: s.env, all: s.waiting})
		s.waiting, s.messages = nil, 0
	}
}

// Close ends its goroutines, once they have done what they have.
func (s *Stage) Close() { s.env.removePool(s.pool) }

// passes is the task of some that are under way.
type passes struct {
	env *Env
	all []*pass
}

func (t passes) open(*workspace) int { return len(t.all) }

func (t passes) size() int { return len(t.all) }

func (t passes) begin(w *workspace, index int) {
	if t.all[index].begin(t.env.Rules.View, w) {
		t.end(w, index)
	}
}

func (t passes) end(w *workspace, index int) {
	if p := t.all[index]; t.env.end(w, t, index) {
		w.weight += p.prepare(t.env.Rules, &w.scratch)
	}
}

func (t passes) passAt(index int) *pass {
	if index < len(t.all) {
		return t.all[index]
	}
	return nil
}

func (t passes) finish(_ *workspace, from, to int) {
	t.env.Loop.UnderWay(from - to)
	for _, p := range t.all[from:to] {
		p.forward()
	}
	clear(t.all[from:to])
}
