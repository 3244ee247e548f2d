package bus

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/embedded"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// twoWires is a bus with the wires "a" and "b", which a test moves step by step.
type twoWires struct {
	t *testing.T
	*Bus
	js jetstream.JetStream
}

func wireSubject(wire string) string { return Subject("rack", wire, "out") }

func newTwoWires(t *testing.T, size int64) twoWires {
	store := embedded.New(t.TempDir(), embedded.Options{})
	t.Cleanup(store.Close)
	w, audiences := twoWires{t: t, Bus: Embedded(store, size, zerolog.Nop())}, map[string]Audience{}
	for _, wire := range []string{"a", "b"} {
		audiences[wireSubject(wire)] = Audience{Consumers: []string{wire}}
		check(t, w.do(t.Context(), func(ctx context.Context, js jetstream.JetStream) (err error) {
			w.js = js
			_, err = w.NewReader(wireSubject(wire), wire, false).attach(ctx, js, false)
			return err
		}))
	}
	w.SetAudiences(audiences)
	return w
}

func (w twoWires) send(wire string, count int) error {
	for range count {
		if _, err := w.Publish(w.t.Context(), wireSubject(wire), []Outgoing{{Data: make([]byte, 4<<10)}}); err != nil {
			return err
		}
	}
	return nil
}

// settle acknowledges a wire's next messages, which must be there, and frees their space.
func (w twoWires) settle(wire string, count int) {
	w.t.Helper()
	consumer, err := w.js.Consumer(w.t.Context(), messageStream, wire)
	check(w.t, err)
	for i := range count {
		msg, err := consumer.Next(jetstream.FetchMaxWait(20 * time.Second))
		if err != nil {
			w.t.Fatalf("message %d of %d on wire %s: %v", i+1, count, wire, err)
		}
		check(w.t, msg.DoubleAck(w.t.Context()))
	}
	w.purges.restUntil = time.Time{}
	check(w.t, w.Tidy(w.t.Context()))
}

func TestPurgesThatEmptyTheStreamLoseNothingLater(t *testing.T) {
	w := newTwoWires(t, DefaultStreamLimit)
	check(t, w.send("a", 10))
	check(t, w.send("b", 3))
	w.settle("b", 3)
	w.settle("a", 10)

	check(t, w.send("a", 10))
	w.settle("a", 2)
	w.settle("a", 8)
}

func TestEmptyWireMovesThoughAnotherFillsTheStream(t *testing.T) {
	w := newTwoWires(t, 128<<10)
	if err := w.send("a", 100); !errors.Is(err, ErrFull) {
		t.Fatalf("400 KiB into a stream of 128: %v", err)
	}
	for range 20 {
		check(t, w.send("b", 1))
		if err := w.send("b", 1); !errors.Is(err, ErrFull) {
			t.Fatalf("a wire that is not empty drew on the reserve: %v", err)
		}
		w.settle("b", 1)
	}
}
