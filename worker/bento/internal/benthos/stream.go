package benthos

import (
	"context"
	"log/slog"
	"net/http"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Host is the input plugin beneath whose path a Builder's components stand.
const Host = "gearbox_host"

// Scaffolding is the label of a component that the user's config has not.
const Scaffolding = "gearbox_scaffolding"

// Mux takes the HTTP handlers that components register.
type Mux func(path string, handler http.HandlerFunc)

// A Stream is one of the engine's, running.
type Stream struct{ stopped chan error }

// Run starts the stream that root describes, unlinted, and returns once all its constructors have succeeded.
func Run(env *service.Environment, root *yaml.Node, log slog.Handler, mux Mux) (*Stream, error) {
	text, err := tree.Render(root)
	if err != nil {
		return nil, err
	}
	routes := &startWatcher{mux: mux, constructed: make(chan struct{})}
	builder := env.NewStreamBuilder()
	builder.DisableLinting()
	builder.SetLogger(slog.New(log))
	builder.SetHTTPMux(routes)
	if err := builder.SetYAML(text); err != nil {
		return nil, err
	}
	stream, err := builder.Build()
	if err != nil {
		return nil, err
	}
	s := &Stream{stopped: make(chan error, 1)}
	go func() { s.stopped <- stream.Run(context.Background()) }()
	select {
	case <-routes.constructed:
		return s, nil
	case err := <-s.stopped:
		s.stopped <- err // Its input may have ended at once.
		return s, err
	}
}

// Wait returns when the stream's input has ended and all of it has closed.
func (s *Stream) Wait() error { return <-s.stopped }

// startWatcher knows that a stream has been constructed by the handler that the engine registers last.
type startWatcher struct {
	mux         Mux
	once        sync.Once
	constructed chan struct{}
}

func (w *startWatcher) HandleFunc(path string, handler func(http.ResponseWriter, *http.Request)) {
	if path == "/ready" {
		w.once.Do(func() { close(w.constructed) })
	} else if w.mux != nil {
		w.mux(path, handler)
	}
}

// Open starts a stream that only holds the resources, metrics and tracer of root, until stop is called.
// It sets root's input and output. mux may be nil.
func Open(env *service.Environment, root *yaml.Node, log slog.Handler, mux Mux) (b *Builder, stop func() error, err error) {
	b = &Builder{env: env}
	idle := idleInput(make(chan struct{}))
	spec := service.NewConfigSpec().Field(service.NewBoolField("idle").Default(true))
	err = env.RegisterBatchInput(Host, spec, func(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
		b.host, b.resources = conf, resources
		return idle, nil
	})
	if err != nil {
		return nil, nil, err
	}
	tree.Set(root, "input", tree.Object(Host, tree.Object(), "label", Scaffolding))
	tree.Set(root, "output", tree.Object("drop", tree.Object(), "label", Scaffolding))
	stream, err := Run(env, root, log, mux)
	return b, func() error {
		close(idle)
		return stream.Wait()
	}, err
}

// idleInput has no messages, and ends when it is closed as a channel.
type idleInput chan struct{}

func (idleInput) Connect(context.Context) error { return nil }
func (idleInput) Close(context.Context) error   { return nil }

func (in idleInput) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	select {
	case <-in:
		return nil, nil, service.ErrEndOfInput
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}
