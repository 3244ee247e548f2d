package sink

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/holdup"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Counter is a metric that the engine would keep, had it been given the work.
type Counter interface{ Incr(count int64) }

// sentCounters are those of an output that the worker runs.
type sentCounters struct{ messages, batches Counter }

func (e *Env) sentBy(c tree.Component) sentCounters {
	return sentCounters{messages: e.Counter("output_sent", c), batches: e.Counter("output_batch_sent", c)}
}

func (s sentCounters) add(messages, batches int) {
	s.messages.Incr(int64(messages))
	s.batches.Incr(int64(batches))
}

// Env is what a gear's sinks stand on.
type Env struct {
	Loop       *loop.Loop
	Emitter    *Emitter
	Rules      *job.Rules
	Builder    *benthos.Builder
	Bloblang   *bloblang.Environment
	Watch      *holdup.Output
	Starts     *paths.Starts
	Log        zerolog.Logger
	MaxMessage int
	// Resources holds the output resources by label.
	Resources map[string]tree.Component
	// Stdout is set if the gear may write there.
	Stdout bool

	// PortOf returns the port that an output writes to, or "" if it is not the gear's plugin.
	PortOf func(c tree.Component) string
	// Holds reports whether the gear batches or windows.
	Holds   func() bool
	Counter func(name string, of tree.Component, labels ...string) Counter
	// Processors returns a sink that runs the list at path, and writes to next. With asOne, all results of a batch make one batch.
	Processors func(t *Tree, list *yaml.Node, path string, asOne bool, next Sink) (Sink, error)
	// Dynamic returns a dynamic output.
	Dynamic func(c tree.Component, at Place) (Sink, error)
	// RemoteIsDown, if set, reports whether the output at path is an engine binary's, and is not connected.
	RemoteIsDown func(path string) bool
}

func (e *Env) newCheck(text, path string) (*check, error) {
	if text == "" {
		return nil, nil
	}
	query, err := e.Bloblang.Parse(text)
	return &check{env: e, path: path, query: query, usesBatch: blobl.Mapping(text).UsesBatch()}, err
}

// A Tree is sinks that are made, started and closed together. Its methods are called outside the loop's turns.
type Tree struct {
	env *Env
	// shared holds the sinks at the ends of the tree by their paths, and resources those that several outputs lead to.
	shared    map[string]Sink
	resources map[resourceUse]Sink
	leaves    []*leaf
	files     []*File
	retriers  []*retrier
	holders   []loop.Holder
	closers   []func(context.Context) error
	// policyUses counts the ways to a batch policy that have been built, and policiesIn those within each resource.
	policyUses int
	policiesIn map[string]int
	// closed belongs to the loop, and closing does not.
	closed  bool
	closing atomic.Bool
}

// NewTree returns an empty one.
func (e *Env) NewTree() *Tree {
	return &Tree{env: e, shared: map[string]Sink{}, resources: map[resourceUse]Sink{}, policiesIn: map[string]int{}}
}

func (t *Tree) hold(h loop.Holder) { t.holders = append(t.holders, h) }

// WhileOpen keeps what was still in processors at Close from going on to a sink that would never end the write.
func (t *Tree) WhileOpen(next Sink) Sink {
	return Func(func(batch service.MessageBatch, done Done) {
		if t.closed {
			done(All(len(batch), ErrClosed))
			return
		}
		next.Write(batch, done)
	})
}

// OnClose has Close call closer.
func (t *Tree) OnClose(closer func(context.Context) error) { t.closers = append(t.closers, closer) }

// Start lets its outputs connect. ended is called if one closes by itself.
func (t *Tree) Start(ended func(path string)) {
	t.env.Loop.Do(func() {
		for _, h := range t.holders {
			t.env.Loop.Add(h)
		}
	})
	for _, l := range t.leaves {
		l.output.Start(l.room)
		go func() {
			l.output.Wait()
			if !t.closing.Load() {
				ended(l.path)
			}
		}()
	}
}

// Unconnected returns the paths of its outputs that are not connected, and whether any of those has failed to.
func (t *Tree) Unconnected() (down []string, failing bool) {
	for _, l := range t.leaves {
		if connected, err := l.Connection(); !connected {
			down, failing = append(down, l.path), failing || err != nil
		}
	}
	return down, failing
}

// Flush writes out its open batches. Unlike the other methods, it is called in a turn.
func (t *Tree) Flush() {
	for _, h := range slices.Backward(t.holders) {
		for _, keeps := h.Due(); keeps; _, keeps = h.Due() {
			h.Flush(false)
		}
	}
}

// Close refuses what it has in hand, and closes its outputs and processors, waiting for them until ctx ends.
func (t *Tree) Close(ctx context.Context) {
	if t.closing.Swap(true) {
		return
	}
	abandoned := make([]bool, len(t.leaves))
	t.env.Loop.Do(func() {
		t.closed = true
		for i, l := range t.leaves {
			abandoned[i] = l.abandon()
		}
		for _, r := range t.retriers {
			if r.timer != nil {
				r.tryRefused()
			}
		}
		t.Flush()
		for _, h := range t.holders {
			t.env.Loop.Remove(h)
		}
	})
	t.env.Loop.Do(func() {
		for _, f := range t.files {
			f.close()
		}
	})
	var closing sync.WaitGroup
	for i, l := range t.leaves {
		closing.Go(func() { l.close(ctx, abandoned[i]) })
	}
	for _, closer := range t.closers {
		closing.Go(func() { _ = closer(ctx) }) // A processor reports for itself what matters.
	}
	closing.Wait()
}
