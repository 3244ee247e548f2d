package sink

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"testing/synctest"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/holdup"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

// builder is made outside any bubble of fake time, since its stream outlives them.
var builder = func() *benthos.Builder {
	b, _, err := benthos.Open(service.NewEnvironment(), tree.Object(), slog.DiscardHandler, nil)
	return must(b, err)
}()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type tester interface {
	Fatalf(string, ...any)
	Cleanup(func())
}

type uncounted struct{}

func (uncounted) Incr(int64) {}

// A rig is a tree whose leaves are scripted. It needs fake time.
type rig struct {
	*Tree
	t    tester
	root Sink
	// writes counts those that are not over.
	writes int
}

func newRig(t tester) *rig {
	l, rules := loop.New(func() {}), &job.Rules{UserPath: func(path string) string { return path }, Memos: unheard{}}
	env := &Env{
		Loop: l, Rules: rules, Emitter: &Emitter{loop: l, rules: rules}, Builder: builder, Bloblang: bloblang.GlobalEnvironment(),
		Watch: &holdup.Output{Count: func(int) {}}, Log: zerolog.Nop(), Resources: map[string]tree.Component{},
		PortOf:  func(tree.Component) string { return "" },
		Counter: func(string, tree.Component, ...string) Counter { return uncounted{} },
		Processors: func(t *Tree, _ *yaml.Node, _ string, _ bool, next Sink) (Sink, error) {
			return slowStage(t, next), nil
		},
	}
	r := &rig{Tree: env.NewTree(), t: t}
	t.Cleanup(func() {
		r.Close(context.Background())
		l.Post(runtime.Goexit) // A bubble ends only once all its goroutines have.
	})
	return r
}

// slowStage stands for processors: it hands on in a later turn, and takes no work once it is closed.
func slowStage(t *Tree, next Sink) Sink {
	l, closed := t.env.Loop, false
	t.OnClose(func(context.Context) error {
		l.Do(func() { closed = true })
		return nil
	})
	return Func(func(batch service.MessageBatch, done Done) {
		l.UnderWay(1)
		if !closed {
			l.After(time.Millisecond, func() {
				l.UnderWay(-1)
				next.Write(batch, done)
			})
		}
	})
}

// A script plays an output of the engine's.
type script struct {
	delay time.Duration
	// refuses returns the refusal of message n in the given write, counted from 0.
	refuses func(write, n int) error

	writes  int
	seen    []int
	written [][]int
	closed  chan struct{}
	close   sync.Once
}

var errDown = errors.New("down")

func (s *script) Start(int)                   {}
func (s *script) Wait()                       { <-s.closed }
func (s *script) Connection() (bool, error)   { return true, nil }
func (s *script) Close(context.Context, bool) { s.close.Do(func() { close(s.closed) }) }

func (s *script) Write(batch service.MessageBatch, done func([]error)) {
	var written []int
	g := NewGather(len(batch), func(refusals []error) { time.AfterFunc(s.delay, func() { done(refusals) }) })
	for i, n := range numbersOf(batch) {
		s.seen = append(s.seen, n)
		if s.refuses != nil && s.refuses(s.writes, n) != nil {
			g.Refuse(i, s.refuses(s.writes, n))
		} else {
			written = append(written, n)
		}
	}
	s.writes++
	if written != nil {
		s.written = append(s.written, written)
	}
	g.End()
}

// addLeaf returns the config of an output that ends in s.
func (r *rig) addLeaf(s *script, room int, keepsOrder bool) string {
	label := "leaf" + strconv.Itoa(len(r.leaves))
	c := tree.At(tree.Object("scripted", tree.Object()), "output_resources."+label)
	s.closed = make(chan struct{})
	l := &leaf{tree: r.Tree, path: c.Path, output: s, room: room, keepsOrder: keepsOrder, sent: map[*write]bool{}}
	r.env.Resources[label], r.shared[c.Path], r.leaves = c, l, append(r.leaves, l)
	return "resource: " + label
}

// start takes the configs of an output and of a window, which may be empty.
func (r *rig) start(output, window string) {
	r.root = must(r.Output(tree.At(must(tree.Parse("{"+output+"}")), "output"), Place{}))
	if window != "" {
		r.root = must(r.Window(tree.At(must(tree.Parse("system_window: {"+window+"}")), "buffer"), r.root))
	}
	r.Start(func(path string) { panic(path + " closed by itself") })
}

func newItem() *proto.Item { return &proto.Item{Message: proto.Message{ID: proto.NewUUID(time.Now())}} }

// message returns the number n, as a new try of item.
func (r *rig) message(n int, item *proto.Item) *service.Message {
	return new(job.Job).Start(r.env.Rules, item, service.NewMessage([]byte(strconv.Itoa(n))))
}

func numbersOf(batch service.MessageBatch) (numbers []int) {
	for _, msg := range batch {
		numbers = append(numbers, must(strconv.Atoi(string(must(msg.AsBytes())))))
	}
	return numbers
}

// write holds a write to its contract, and calls each, if it is set, for every message.
func (r *rig) write(each func(index int, refusal error), batch ...*service.Message) {
	count, over := len(batch), false
	r.env.Loop.Do(func() {
		r.writes++
		r.root.Write(batch, func(refusals []error) {
			if over || (refusals != nil && (len(refusals) != count || worstOf(refusals) == nil)) {
				panic("a write has ended twice, or with the wrong number of refusals")
			}
			over = true
			r.writes--
			refusals = append(refusals, make([]error, count-len(refusals))...)
			for i := 0; i < count && each != nil; i++ {
				each(i, refusals[i])
			}
		})
	})
}

// pass lets fake time go by, and returns how things then stand.
func (r *rig) pass(duration time.Duration) (state loop.State) {
	time.Sleep(duration)
	synctest.Wait()
	r.env.Loop.Do(func() { state = r.env.Loop.State() })
	return state
}

// drain does what the supervisor does at the end of the input.
func (r *rig) drain() {
	for range 1000 {
		switch state := r.pass(0); {
		case state.UnderWay:
			r.pass(time.Second)
		case state.Keeps:
			r.env.Loop.Do(func() { r.env.Loop.Flush(false) })
		case r.writes > 0:
			r.t.Fatalf("it is idle and keeps nothing, with %d writes open", r.writes)
		default:
			return
		}
	}
	r.t.Fatalf("it never comes to rest")
}

type unheard struct{ job.Memos }

func (unheard) Progress(*job.Job, []byte) {}
