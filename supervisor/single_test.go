package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

func newGear(t *testing.T, config supervisor.GearConfig, options supervisor.Options, emit supervisor.EmitFunc) *supervisor.Gear {
	t.Helper()
	leavesNothing(t)
	options.Engine = engine
	g, err := supervisor.NewGear(config, options, emit)
	check(t, err)
	t.Cleanup(func() { check(t, g.Stop()) })
	return g
}

func startGear(t *testing.T, config supervisor.GearConfig, options supervisor.Options, emit supervisor.EmitFunc) *supervisor.Gear {
	t.Helper()
	g := newGear(t, config, options, emit)
	check(t, g.Start(deadline(t)))
	return g
}

func messagesOf(bodies []string) (messages []proto.Message) {
	for _, body := range bodies {
		messages = append(messages, message(body))
	}
	return messages
}

// outcomeOf returns a done function for Submit, and a function that waits for its one call.
func outcomeOf(t *testing.T) (done func([]error), wait func() []error) {
	var errs []error
	called := make(chan struct{})
	return func(got []error) { errs = got; close(called) }, func() []error {
		t.Helper()
		_ = inBackground(t, func() error { <-called; return nil })()
		return errs
	}
}

func submit(t *testing.T, g *supervisor.Gear, bodies ...string) (settled func() []error) {
	done, settled := outcomeOf(t)
	g.Submit(deadline(t), "in", messagesOf(bodies), done)
	return settled
}

func submitInBackground(ctx context.Context, t *testing.T, g *supervisor.Gear, bodies []string) (settled func() []error) {
	done, settled := outcomeOf(t)
	go g.Submit(ctx, "in", messagesOf(bodies), done)
	return settled
}

func failureOf(t *testing.T, err error, kind supervisor.Kind) *supervisor.Failure {
	t.Helper()
	failure, ok := errors.AsType[*supervisor.Failure](err)
	if !ok || failure.Kind != kind {
		t.Fatalf("got %#v, want a failure of kind %q", err, kind)
	}
	return failure
}

func TestNewGearRefusesABadConfig(t *testing.T) {
	leavesNothing(t)
	withEngine := supervisor.Options{Engine: engine}
	for want, c := range map[string]struct {
		config  supervisor.GearConfig
		options supervisor.Options
	}{
		"bento.Init":    {mapping("root = this", nil), supervisor.Options{}},
		"no_such":       {mapping("root = no_such()", nil), withEngine},
		"replicas":      {mapping("root = this", settings{"replica": 2}), withEngine},
		"wasm":          {supervisor.GearConfig{Name: "g", Type: "wasm"}, withEngine},
		"message limit": {mapping("root = this", nil), supervisor.Options{MaxMessage: -1}},
	} {
		if _, err := supervisor.NewGear(c.config, c.options, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestIDAndMetadataGoThroughAPipeline(t *testing.T) {
	var got proto.Message
	config := mapping("meta seen = @flux_port + \" \" + @flux_id + \" \" + @trace_id\nroot = @k", nil)
	g := startGear(t, config, supervisor.Options{}, func(_ string, messages []proto.Message) error {
		got = messages[0]
		return nil
	})
	check(t, g.Process(deadline(t), "in", proto.Message{Meta: map[string]string{"k": "v"}}))
	if seen := fmt.Sprint("in ", got.ID, " ", got.TraceID()); got.ID.IsZero() || string(got.Body) != "v" || got.Meta["k"] != "v" || got.Meta["seen"] != seen {
		t.Fatalf("got %+v", got)
	}
}

func TestAnEmptySubmitIsDoneAtOnce(t *testing.T) {
	g := newGear(t, obedient(t, nil), supervisor.Options{}, new(record).emit)
	if errs := submit(t, g)(); errs != nil {
		t.Fatal(errs)
	}
	g.Submit(deadline(t), "in", []proto.Message{message("nobody waits for this")}, nil)
	check(t, g.Drain(deadline(t)))
}

func TestAnUnknownInputPortIsRefused(t *testing.T) {
	g := newGear(t, obedient(t, nil), supervisor.Options{}, new(record).emit)
	for _, port := range []string{"", "out", proto.PortSelf} {
		if err := g.Process(deadline(t), port, message("a")); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("no input port %q", port)) {
			t.Errorf("port %q: %v", port, err)
		}
	}
}

func TestOnlyTheMessagesAtFaultFail(t *testing.T) {
	var out record
	const limit = 100
	g := startGear(t, obedient(t, settings{"attempts": 2}), supervisor.Options{MaxMessage: limit}, out.emit)
	largest := strings.Repeat("x", limit)
	errs := submit(t, g, "a", "fail", "crash", "stray", largest+"x", largest, "both")()
	check(t, errors.Join(errs[0], errs[5], errs[6]))
	if f := failureOf(t, errs[1], supervisor.KindFailed); f.Gear != "obey" || f.Reason != "told to fail" {
		t.Errorf("failed: %+v", f)
	}
	if f := failureOf(t, errs[2], supervisor.KindCrashed); f.Exit != "exit status 7" || !slices.Contains(f.Stderr, "told to crash") {
		t.Errorf("crashed: %+v", *f)
	}
	_ = failureOf(t, errs[3], supervisor.KindUnwired)
	_ = failureOf(t, errs[4], supervisor.KindTooLarge)
	checkSame(t, out.all(), []string{"a", largest, "audit:both", "both"})
	if failed := g.Status().Failed; failed != 4 {
		t.Errorf("the status counts %d failures", failed)
	}
}

func TestAMessageThatHangsItsWorkerFails(t *testing.T) {
	g := startGear(t, obedient(t, settings{"timeout": "100ms", "attempts": 1}), supervisor.Options{}, new(record).emit)
	_ = failureOf(t, g.Process(deadline(t), "in", message("hang")), supervisor.KindHung)
}

func TestAPipelineFailureNamesItsStepAndEmitsNothing(t *testing.T) {
	var out record
	g := startGear(t, mapping(`root = this.card.repeat(20)`, nil), supervisor.Options{MaxMessage: 50}, out.emit)
	if f := failureOf(t, g.Process(deadline(t), "in", message("4111 is no JSON")), supervisor.KindFailed); f.At != "pipeline.processors.0" {
		t.Errorf("failed at %q", f.At)
	}
	if err := g.Process(deadline(t), "in", message(`{"card":"4111"}`)); err == nil || !strings.Contains(err.Error(), "over the limit of 50") {
		t.Errorf("an output that is too large: %v", err)
	}
	checkSame(t, out.all(), nil)
}

func TestWaysToSettleAFailedMessage(t *testing.T) {
	passing, errorPort := obedient(t, settings{"on_error": "pass"}), obedient(t, nil)
	delete(passing.Config, "ports")
	errorPort.Config["ports"] = settings{"inputs": []string{"in"}, "outputs": []string{"out", "error"}}
	for name, c := range map[string]struct {
		config  supervisor.GearConfig
		options supervisor.Options
		emitted []string
		letters uint64
	}{
		"error port":  {config: errorPort, emitted: []string{"error:fail"}},
		"drop":        {config: obedient(t, settings{"on_error": "drop"})},
		"pass":        {config: passing, emitted: []string{"fail"}},
		"dead letter": {config: obedient(t, nil), options: supervisor.Options{StateDir: t.TempDir()}, letters: 1},
	} {
		t.Run(name, func(t *testing.T) {
			var out record
			g := startGear(t, c.config, c.options, out.emit)
			check(t, g.Process(deadline(t), "in", message("fail")))
			checkSame(t, out.all(), c.emitted)
			if status := g.Status(); status.Failed != 1 || status.DeadLetters != c.letters {
				t.Fatalf("status: %+v", status)
			}
		})
	}
}

func TestAnEmitErrorRefusesOnlyTheInputsBehindIt(t *testing.T) {
	errFull := errors.New("the audit trail is full")
	g := startGear(t, obedient(t, nil), supervisor.Options{}, func(port string, _ []proto.Message) error {
		if port == "audit" {
			return errFull
		}
		return nil
	})
	errs := submit(t, g, "a", "both", "b")()
	checkIs(t, "the refused message", errs[1], errFull)
	check(t, errors.Join(errs[0], errs[2], g.Process(deadline(t), "in", message("c")), g.Drain(deadline(t))))
}

func TestWithoutAnEmitFuncOutputsAreUnwired(t *testing.T) {
	g := startGear(t, obedient(t, nil), supervisor.Options{}, nil)
	_ = failureOf(t, g.Process(deadline(t), "in", message("a")), supervisor.KindUnwired)
}

func TestASlowEmitFuncHoldsSubmitBack(t *testing.T) {
	var out record
	open := make(chan struct{})
	g := startGear(t, obedient(t, nil), supervisor.Options{}, func(port string, messages []proto.Message) error {
		<-open
		return out.emit(port, messages)
	})
	bodies := numbers(0, 100_000)
	settled := submitInBackground(deadline(t), t, g, bodies)
	eventually(t, "the gear waits", func() bool { return g.Status().State == supervisor.Waiting })
	if status := g.Status(); int(status.In)+status.Queued == len(bodies) {
		t.Errorf("all was taken in: %+v", status)
	}
	close(open)
	check(t, errors.Join(settled()...))
	checkSame(t, out.all(), bodies)
}

func TestConcurrentCallersEachKeepTheirOrder(t *testing.T) {
	const callers, each = 16, 200
	emitted := map[string][]string{} // It needs no lock: calls come one at a time.
	g := startGear(t, obedient(t, settings{"replicas": 2}), supervisor.Options{}, func(_ string, messages []proto.Message) error {
		for _, m := range messages {
			emitted[m.Meta["caller"]] = append(emitted[m.Meta["caller"]], string(m.Body))
		}
		return nil
	})
	all, ctx := errgroup.WithContext(deadline(t))
	for i, caller := range numbers(0, callers) {
		all.Go(func() (err error) {
			for _, body := range numbers(0, each) {
				if m := message(body).WithMeta("caller", caller); i%2 == 0 {
					g.Submit(ctx, "in", []proto.Message{m}, nil)
				} else {
					err = errors.Join(err, g.Process(ctx, "in", m))
				}
			}
			return err
		})
	}
	check(t, errors.Join(all.Wait(), g.Drain(deadline(t))))
	for _, caller := range numbers(0, callers) {
		checkSame(t, emitted[caller], numbers(0, each))
	}
}

func TestKilledWorkersLoseRepeatAndReorderNothing(t *testing.T) {
	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			var out record
			g := startGear(t, mapping("root = content()", settings{"replicas": replicas}), supervisor.Options{}, out.emit)
			eventually(t, "every replica runs", func() bool { return len(g.Status().PIDs) == replicas })
			var enough atomic.Bool
			defer enough.Store(true)
			sent, ctx := 0, deadline(t)
			fed := inBackground(t, func() error {
				for ; !enough.Load(); sent += 100 {
					g.Submit(ctx, "in", messagesOf(numbers(sent, sent+100)), nil)
				}
				return g.Drain(ctx)
			})
			for range 5 {
				killBusyWorker(t, g.Status)
			}
			enough.Store(true)
			check(t, fed())
			checkSame(t, out.all(), numbers(0, sent))
			if status := g.Status(); int(status.In) != sent || int(status.Out) != sent || status.Failed > 0 {
				t.Fatalf("%d were sent, and the counts are %+v", sent, status.Counts)
			}
		})
	}
}

func TestASlowMessageIsOvertakenOnlyUnderOrderAny(t *testing.T) {
	for order, overtaken := range map[string]bool{"keep": false, "any": true} {
		t.Run(order, func(t *testing.T) {
			var out record
			config := obedient(t, settings{"replicas": 2, "order": order, "max_in_flight": 1})
			g, bodies := startGear(t, config, supervisor.Options{}, out.emit), numbers(0, 5)
			submit(t, g, append([]string{"hang"}, bodies...)...)
			eventually(t, "the others are answered", func() bool { s := g.Status(); return s.In == 6 && s.InFlight == 1 })
			if left := g.Status().Out; (left > 0) != overtaken {
				t.Fatalf("%d messages have left", left)
			}
		})
	}
}
