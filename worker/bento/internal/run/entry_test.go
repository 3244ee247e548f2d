package run

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// keeper holds all that it is given until it is flushed.
type keeper struct {
	sizes []int
	open  []sink.Done
}

func (k *keeper) Write(batch service.MessageBatch, done sink.Done) {
	k.sizes, k.open = append(k.sizes, len(batch)), append(k.open, done)
}

func (k *keeper) Due() (time.Time, bool) { return time.Time{}, k.open != nil }

func (k *keeper) Flush(bool) {
	for _, done := range k.open {
		done(nil)
	}
	k.open = nil
}

// echo is a bulk that changes nothing, and that threads cannot be spared for.
type echo struct{}

func (echo) Size() int  { return 3 }
func (echo) Pure() bool { return false }

func (echo) Run(batches []service.MessageBatch) (results [][]service.MessageBatch, _ error) {
	for _, batch := range batches {
		results = append(results, []service.MessageBatch{batch})
	}
	return results, nil
}

// connect returns a session, and the supervisor's end of it.
func connect(t *rapid.T) (*session.Session, *proto.Conn) {
	in, toWorker, inErr := os.Pipe()
	fromWorker, out, outErr := os.Pipe()
	t.Cleanup(func() { _ = errors.Join(in.Close(), toWorker.Close(), fromWorker.Close(), out.Close()) })
	conn := proto.NewConn(fromWorker, toWorker, proto.MaxFrame(1<<20))
	sendErr := conn.Send(&proto.Configure{Protocol: proto.Version, MaxMessage: 1 << 20})
	s, err := session.Open(in, out)
	if err := errors.Join(inErr, outErr, sendErr, err, fromWorker.SetReadDeadline(time.Now().Add(20*time.Second))); err != nil {
		t.Fatal(err)
	}
	return s, conn
}

func TestAWorkerIsIdleOnlyOnceEveryBatchHasArrivedWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, conn := connect(t)
		env, answers, end := &Env{Rules: &job.Rules{View: new(view.View)}}, NewAnswers(s, true), new(keeper)
		env.Loop = loop.New(func() { answers.EndTurn(env.Loop, env.Stuck) })
		env.Loop.Do(func() { env.Loop.Add(end) })
		threads := rapid.IntRange(1, 3)
		stage := env.NewStage(&Chain{Bulk: echo{}, Next: end}, threads.Draw(t, "stage"))
		defer stage.Close()
		entry := env.NewEntry(Routes{Other: &Route{Chain: &Chain{Bulk: echo{}, Next: stage}}}, threads.Draw(t, "entry"), rapid.Bool().Draw(t, "waits"), answers, nil)
		defer env.removePool(entry.pool)

		frames, total := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(1, 4), 1, 8), 1, 6).Draw(t, "batches"), 0
		for _, sizes := range frames {
			frame := &proto.Deliver{ID: uint64(total)}
			for _, size := range sizes {
				for i := range size {
					frame.Items = append(frame.Items, proto.Item{Message: proto.Message{Body: []byte("x")}, Port: proto.PortIn, Joins: i > 0})
				}
			}
			total += len(frame.Items)
			entry.Deliver(frame)
		}
		for answered := 0; answered < total; {
			frame, err := conn.Recv()
			if err != nil {
				t.Fatal(err)
			}
			if result, ok := frame.(*proto.Result); ok {
				answered += len(result.Answers)
			}
			if held, ok := frame.(*proto.Held); ok && held.Idle && held.Delivered == uint64(total) {
				var arrived []int
				env.Loop.Do(func() {
					arrived = end.sizes
					answers.Flush(env.Loop, false)
				})
				if !slices.Equal(arrived, slices.Concat(frames...)) || !held.Keeps || !held.Endless {
					t.Fatalf("it says %+v when %v have arrived", held, arrived)
				}
			}
		}
	})
}
