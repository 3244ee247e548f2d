package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

func permutations(steps []string) (all [][]string) {
	if len(steps) == 0 {
		return [][]string{nil}
	}
	for i, first := range steps {
		for _, rest := range permutations(slices.Concat(steps[:i], steps[i+1:])) {
			all = append(all, append([]string{first}, rest...))
		}
	}
	return all
}

func TestGearMethodsInEveryOrder(t *testing.T) {
	for _, order := range permutations([]string{"Submit", "Process", "Start", "Drain", "Stop"}) {
		t.Run(strings.Join(order, ","), func(t *testing.T) { callInOrder(t, order) })
	}
}

func callInOrder(t *testing.T, order []string) {
	var out record
	g, ctx := newGear(t, obedient(t, nil), supervisor.Options{}, out.emit), deadline(t)
	outcomes := map[string]func() error{}
	before := func(a, b string) bool { return slices.Index(order, a) < slices.Index(order, b) }
	accepted := func(step string) bool { return before(step, "Drain") && before(step, "Stop") }
	var sent []string
	for _, step := range order {
		switch step {
		case "Submit":
			settled := submit(t, g, step)
			outcomes[step] = func() error { return errors.Join(settled()...) }
		case "Process":
			outcomes[step] = inBackground(t, func() error { return g.Process(ctx, "in", message(step)) })
		case "Start":
			if err := g.Start(ctx); accepted(step) {
				check(t, err)
			} else {
				checkIs(t, "Start of a gear that has ended", err, supervisor.ErrStopped)
			}
		case "Drain":
			if err := g.Drain(ctx); before("Drain", "Stop") {
				check(t, err)
				checkSame(t, out.all(), sent)
			} else {
				checkIs(t, "Drain after Stop", err, supervisor.ErrStopped)
			}
		case "Stop":
			check(t, g.Stop())
			want := supervisor.Stopped
			if before("Drain", "Stop") {
				want = supervisor.Finished
			}
			if status := g.Status(); status.State != want || len(status.PIDs) > 0 {
				t.Fatalf("the status is %+v, want state %s", status, want)
			}
		}
		if outcomes[step] != nil && accepted(step) {
			sent = append(sent, step)
			eventually(t, "the message is queued", func() bool { s := g.Status(); return int(s.In)+s.Queued == len(sent) })
		}
	}
	for step, outcome := range outcomes {
		switch err := outcome(); {
		case !accepted(step), before("Stop", "Start") && before("Stop", "Drain"):
			checkIs(t, step, err, supervisor.ErrStopped)
		case before("Drain", "Stop"):
			check(t, err)
		case err != nil: // It raced with Stop.
			checkIs(t, step, err, supervisor.ErrStopped)
		case !slices.Contains(out.all(), step):
			t.Fatalf("%s succeeded, and nothing was emitted", step)
		}
	}
}

func TestGearMethodsMayBeRepeatedAndRaced(t *testing.T) {
	g, ctx := newGear(t, obedient(t, nil), supervisor.Options{}, new(record).emit), deadline(t)
	for _, call := range []func() error{func() error { return g.Start(ctx) }, func() error { return g.Drain(ctx) }, g.Stop} {
		for _, wait := range []func() error{inBackground(t, call), inBackground(t, call), inBackground(t, call)} {
			check(t, wait())
		}
		if status := g.Status(); len(status.PIDs) > 1 || status.Restarts > 0 {
			t.Fatalf("status: %+v", status)
		}
	}
}

func TestMessagesBeforeStartWaitForIt(t *testing.T) {
	for name, launch := range map[string]func(*supervisor.Gear, context.Context) error{
		"Start": (*supervisor.Gear).Start, "Drain": (*supervisor.Gear).Drain,
	} {
		t.Run(name, func(t *testing.T) {
			var out record
			g, bodies := newGear(t, obedient(t, nil), supervisor.Options{}, out.emit), numbers(0, 1000)
			settled := submitInBackground(deadline(t), t, g, bodies)
			eventually(t, "the queue has filled", func() bool { return g.Status().Queued > 0 })
			if status := g.Status(); len(status.PIDs) > 0 || status.Queued == len(bodies) {
				t.Fatalf("before Start: %+v", status)
			}
			check(t, launch(g, deadline(t)))
			check(t, errors.Join(settled()...))
			checkSame(t, out.all(), bodies)
		})
	}
}

func TestStopRefusesCallersThatWaitForRoom(t *testing.T) {
	for round := range 200 {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			g := newGear(t, obedient(t, nil), supervisor.Options{}, new(record).emit)
			var callers []func() []error
			for range 8 {
				callers = append(callers, submitInBackground(context.Background(), t, g, numbers(0, 20)))
			}
			eventually(t, "the queue has filled", func() bool { return g.Status().Queued > 0 })
			check(t, g.Stop())
			for _, settled := range callers {
				for _, err := range settled() {
					checkIs(t, "outcome", err, supervisor.ErrStopped)
				}
			}
		})
	}
}

func TestStopRefusesWhatAWorkerHolds(t *testing.T) {
	for _, order := range []string{"keep", "any"} {
		t.Run(order, func(t *testing.T) {
			g := startGear(t, obedient(t, settings{"order": order}), supervisor.Options{}, new(record).emit)
			settled := submit(t, g, "hang", "a", "b", "c")
			eventually(t, "the worker holds a message", func() bool { return g.Status().InFlight > 0 })
			check(t, g.Stop())
			errs := settled()
			for i := range 4 {
				checkIs(t, "outcome", errs[i], supervisor.ErrStopped)
			}
		})
	}
}

func TestStopDoesNotWaitForAStuckEmitFunc(t *testing.T) {
	var calls atomic.Int32
	stuck := make(chan struct{})
	// Clean-ups run last first, so this one sees the gear's goroutines gone.
	t.Cleanup(func() {
		if n := calls.Load(); n != 1 {
			t.Errorf("%d calls began after Stop", n-1)
		}
	})
	g := startGear(t, obedient(t, nil), supervisor.Options{}, func(string, []proto.Message) error {
		calls.Add(1)
		<-stuck
		return nil
	})
	defer close(stuck)
	settled := submit(t, g, "both")
	eventually(t, "the first port is being emitted", func() bool { return calls.Load() == 1 })
	check(t, inBackground(t, g.Stop)())
	checkIs(t, "outcome", settled()[0], supervisor.ErrStopped)
}

func TestDrainReturnsOnlyAfterEveryDone(t *testing.T) {
	g := startGear(t, obedient(t, nil), supervisor.Options{}, new(record).emit)
	entered, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	go g.Submit(deadline(t), "in", []proto.Message{message("a")}, func([]error) {
		close(entered)
		<-release
	})
	<-entered
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = g.Drain(ended)
	eventually(t, "the worker has exited", func() bool { return g.Status().State == supervisor.Finished })
	brief, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	checkIs(t, "Drain", g.Drain(brief), context.DeadlineExceeded)
}

func TestDrainGoesOnAfterItsContextAndEndsAtItsTimeout(t *testing.T) {
	g := startGear(t, obedient(t, nil), supervisor.Options{DrainTimeout: 200 * time.Millisecond}, new(record).emit)
	settled := submit(t, g, "hang")
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := g.Drain(ended); err == nil {
		t.Fatal("the drain of a hung gear succeeded")
	}
	checkIs(t, "outcome", settled()[0], supervisor.ErrStopped)
	if err := g.Drain(deadline(t)); err == nil || !strings.Contains(err.Error(), "the drain took more than 200ms, with 1 message") {
		t.Fatalf("Drain: %v", err)
	}
}

func TestContextEndsTheWaitButNotAQueuedMessage(t *testing.T) {
	var out record
	g := newGear(t, obedient(t, nil), supervisor.Options{}, out.emit)
	ctx, cancel := context.WithCancel(context.Background())
	processed := inBackground(t, func() error { return g.Process(ctx, "in", message("first")) })
	eventually(t, "the first is queued", func() bool { return g.Status().Queued == 1 })
	bodies := numbers(0, 1000)
	returned, outcome := make(chan struct{}), make(chan []error, 1)
	go func() {
		defer close(returned)
		g.Submit(ctx, "in", messagesOf(bodies), func(errs []error) { outcome <- errs })
	}()
	eventually(t, "the queue has filled", func() bool { return g.Status().Queued > 1 })
	cancel()
	<-returned
	checkIs(t, "Process", processed(), context.Canceled)
	queued := g.Status().Queued - 1

	check(t, g.Drain(deadline(t)))
	errs := <-outcome
	check(t, errors.Join(errs[:queued]...))
	for _, err := range errs[queued:] {
		checkIs(t, "a message that was never queued", err, context.Canceled)
	}
	checkSame(t, out.all(), append([]string{"first"}, bodies[:queued]...))
}

func TestAContextThatHasEndedQueuesNothing(t *testing.T) {
	var out record
	g := newGear(t, obedient(t, nil), supervisor.Options{}, out.emit)
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	checkIs(t, "Process", g.Process(ended, "in", message("late")), context.Canceled)
	check(t, g.Drain(deadline(t)))
	checkSame(t, out.all(), nil)
}

func TestStartWaitsForAWorkerOnlyAsLongAsItsContext(t *testing.T) {
	silent := supervisor.GearConfig{Name: "silent", Type: "worker", Config: settings{"name": "sleep", "args": []string{"3600"}}}
	g := newGear(t, silent, supervisor.Options{}, new(record).emit)
	ctx, cancel := context.WithCancel(context.Background())
	started := inBackground(t, func() error { return g.Start(ctx) })
	eventually(t, "the process runs", func() bool { return len(g.Status().PIDs) == 1 })
	cancel()
	checkIs(t, "Start", started(), context.Canceled)
}

func TestStartReportsAProgramThatIsNoWorker(t *testing.T) {
	cat := supervisor.GearConfig{Name: "cat", Type: "worker", Config: settings{"name": "cat"}}
	g := newGear(t, cat, supervisor.Options{}, new(record).emit)
	settled := submit(t, g, "a")
	if err := g.Start(deadline(t)); err == nil || !strings.Contains(err.Error(), "does not speak Gearbox's frames") {
		t.Fatalf("Start: %v", err)
	}
	checkIs(t, "outcome", settled()[0], supervisor.ErrStopped)
}
