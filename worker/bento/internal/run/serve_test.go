package run

import (
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

func receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(20 * time.Second):
		t.Fatalf("waited in vain for %s", what)
	}
	return value
}

func TestCallsInHandAreBounded(t *testing.T) {
	for name, c := range map[string]struct{ size, fit int }{
		"empty":                {0, 2048},
		"of a MiB":             {1 << 20, 31},
		"larger than the room": {33 << 20, 1},
	} {
		t.Run(name, func(t *testing.T) {
			env := &Env{Memos: new(Memos), Rules: &job.Rules{View: new(view.View)}, Loop: loop.New(func() {})}
			held, acks := make(chan sink.Done, c.fit+1), make(chan error, c.fit+1)
			route := &Route{Chain: &Chain{Next: sink.Func(func(_ service.MessageBatch, done sink.Done) { held <- done })}}
			answers := &Answers{session: &session.Session{Config: &proto.Configure{MaxMessage: proto.LargestMaxMessage}}}
			entry := env.NewEntry(Routes{Other: route, Own: map[string]*Route{"": route}}, 1, true, answers, nil)
			defer env.removePool(entry.pool)
			body := make([]byte, c.size)
			go func() {
				for range c.fit + 1 {
					entry.Serve("", service.MessageBatch{service.NewMessage(body)}, func(err error) { acks <- err })
				}
			}()
			var inHand []sink.Done
			for range c.fit {
				inHand = append(inHand, receive(t, "a call that fits", held))
			}
			// Even nothing cannot be had while somebody waits.
			for tick := time.Tick(time.Millisecond); entry.callRoom.TryAcquire(0); <-tick {
				if len(held) > 0 {
					t.Fatal("a call too many was taken")
				}
			}

			env.Loop.Do(func() { inHand[0](nil) })
			inHand[0] = receive(t, "the call that has waited", held)
			for _, done := range inHand {
				env.Loop.Do(func() { done(nil) })
			}
			for range c.fit + 1 {
				if err := receive(t, "an acknowledgement", acks); err != nil {
					t.Fatal(err)
				}
			}
			if !entry.callRoom.TryAcquire(servedBytes) {
				t.Error("not all the room has come back")
			}
		})
	}
}
