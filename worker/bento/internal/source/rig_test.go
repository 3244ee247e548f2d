package source

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/inside"
	"github.com/gearbox-project/gearbox/worker/bento/internal/scanners"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sockets"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/repeat"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

const (
	patience = time.Minute
	plenty   = 1 << 40
)

// A rig is a supervisor for one worker's sources, over pipes. It settles nothing unless it is told to.
type rig struct {
	testing.TB
	env    Env
	layout Layout
	conn   *proto.Conn
	// over is closed when the set's Run has returned.
	over chan struct{}

	mu       sync.Mutex
	changed  chan struct{}
	items    []proto.Item
	kept     map[string][]byte
	faults   []string
	handlers map[string]http.HandlerFunc
	log      bytes.Buffer
	counted  uint64
	ended    bool
	// delivered counts the batches that have reached the worker.
	delivered int
}

// newRig takes a user's config, and what earlier workers have left.
func newRig(t testing.TB, text string, configure proto.Configure) *rig {
	r := &rig{TB: t, over: make(chan struct{}), changed: make(chan struct{}, 1), kept: map[string][]byte{}, handlers: map[string]http.HandlerFunc{}}
	maps.Copy(r.kept, configure.Kept)
	workerIn, ourOut := io.Pipe()
	ourIn, workerOut := io.Pipe()
	t.Cleanup(func() { _, _ = ourOut.Close(), ourIn.Close() })
	r.conn = proto.NewConn(ourIn, ourOut, proto.MaxFrame(proto.DefaultMaxMessage))
	go r.listen()
	configure.MaxMessage, configure.Settings = proto.DefaultMaxMessage, map[string]any{"attempts": 2}
	go func() { _ = r.conn.Send(&configure) }()
	s, err := session.Open(workerIn, workerOut)
	r.must(err)
	go func() { _ = s.Listen(func(*proto.Deliver) { r.change(func() { r.delivered++ }) }) }()

	root, err := tree.Parse(text)
	r.must(err)
	root = analyse.Tidy(root)
	analyse.New(root, analyse.Gear{Name: "main"})
	r.layout = Survey(root, "flux_in_main", false)
	log, engine := zerolog.New(r), service.NewEnvironment()
	r.must(Register(engine, s, log, false))
	r.must((&inside.Watch{Session: s, Attempts: 2, AwaitVerdicts: func(context.Context) {}}).Register(engine))
	passOver := func(err error) { s.Report(err, proto.Fault{}) }
	r.must(scanners.Register(engine, configure.MaxMessage))
	r.must(sockets.Register(engine, s.Reading, configure.MaxMessage, passOver))
	stream := tree.Object()
	if declared := tree.Get(root, "input_resources"); declared != nil && r.layout.Opened == nil {
		tree.Set(stream, "input_resources", declared)
	}
	builder, _, err := benthos.Open(engine, stream, slog.DiscardHandler, func(path string, handler http.HandlerFunc) {
		r.change(func() { r.handlers[path] = handler })
	})
	r.must(err)
	r.env = Env{Session: s, Builder: builder, Log: log, Poison: sync.OnceValue(func() *repeat.Poison { return repeat.WatchForPoison(s) })}
	return r
}

// start is a first worker with all the credit that it wants.
func start(t testing.TB, text string) *rig { return newRig(t, text, proto.Configure{}).run(plenty) }

// next is the worker after r's.
func (r *rig) next(text string) *rig {
	return newRig(r.TB, text, proto.Configure{Restarted: true, Kept: r.keptNow()})
}

func (r *rig) run(credit uint64) *rig {
	r.Helper()
	return r.runWith(&proto.Settle{Credit: credit, SelfCredit: credit})
}

func (r *rig) runWith(first *proto.Settle) *rig {
	r.Helper()
	set, err := New(r.layout, r.env)
	r.must(err)
	r.send(first)
	go func() {
		set.Run()
		close(r.over)
	}()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) send(frame proto.Frame) { r.must(r.conn.Send(frame)) }

func (r *rig) Write(line []byte) (int, error) {
	r.change(func() { r.log.Write(line) })
	return len(line), nil
}

func (r *rig) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *rig) listen() {
	for {
		frame, err := r.conn.Recv()
		if err != nil {
			return
		}
		r.change(func() {
			switch f := frame.(type) {
			case *proto.Emit:
				r.items = append(r.items, f.Items...)
				maps.Copy(r.kept, f.Keep)
				maps.DeleteFunc(r.kept, func(_ string, value []byte) bool { return len(value) == 0 })
			case *proto.Fault:
				r.faults = append(r.faults, string(f.Text))
			case *proto.Metrics:
				r.counted += f.In
			case *proto.End:
				r.ended = true
			}
		})
	}
}

func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	deadline := time.After(patience)
	for !read(r, holds) {
		select {
		case <-r.changed:
		case <-deadline:
			r.Fatalf("no %s, after %d items", what, len(r.got()))
		}
	}
}

func read[T any](r *rig, get func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return get()
}

func (r *rig) got() []proto.Item {
	return read(r, func() []proto.Item { return slices.Clone(r.items) })
}

func (r *rig) keptNow() map[string][]byte {
	return read(r, func() map[string][]byte { return maps.Clone(r.kept) })
}

func (r *rig) awaitItems(n int) *rig {
	r.Helper()
	r.await("items", func() bool { return len(r.items) >= n })
	return r
}

func (r *rig) awaitEnd() *rig {
	r.Helper()
	r.await("end", func() bool { return r.ended })
	return r
}

func (r *rig) awaitOver() {
	r.Helper()
	select {
	case <-r.over:
	case <-time.After(patience):
		r.Fatal("Run has not returned")
	}
}

func span(first, end int) []proto.Span {
	return []proto.Span{{First: uint64(first), Count: uint64(end - first)}}
}

func (r *rig) settle(first, end int) { r.send(&proto.Settle{Done: span(first, end)}) }
func (r *rig) refuse(first, end int) { r.send(&proto.Settle{Refused: span(first, end)}) }

// bodies returns what was emitted, with + between the items of a batch and ! before a failure.
func (r *rig) bodies() string {
	var text strings.Builder
	for i, item := range r.got() {
		if item.Joins {
			text.WriteString("+")
		} else if i > 0 {
			text.WriteString(" ")
		}
		if item.Failure != nil {
			text.WriteString("!")
		}
		text.Write(item.Body)
	}
	return text.String()
}

func (r *rig) expect(want string) *rig {
	r.Helper()
	if got := r.bodies(); got != want {
		r.Fatalf("emitted %.300q, want %.300q", got, want)
	}
	return r
}

// inDir moves to a new directory that has the given files: names and contents in turn.
func inDir(t testing.TB, files ...string) {
	t.Chdir(t.TempDir())
	for i := 0; i < len(files); i += 2 {
		write(t, files[i], files[i+1])
	}
}

func write(t testing.TB, path, content string) {
	err := os.WriteFile(path, []byte(content), 0o600)
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
