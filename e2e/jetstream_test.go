package e2e

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/rack"
	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/supervisor"
)

func hasInput(g supervisor.GearStatus) bool { return g.In > 0 }

func TestGearSlowerThanTheAckWaitGetsEachMessageOnce(t *testing.T) {
	const total = 500
	slow, b := newRig(t), mixerBroker(t)
	scenario := fedByForeignGear(sluiceGear("work", "deploy: near"))
	b.publish(fromFeed, numbers(1, total))
	slowRun := slow.scenario(scenario, b.as("near")...).start()
	slow.await("work", "to have messages", hasInput)
	heldSince := time.Now()

	// The second would be handed whatever the first stopped claiming.
	quick := slow.another()
	quick.write("open", "")
	quickRun := quick.scenario(scenario, b.as("near")...).start()
	info := b.awaitConsumer(fromFeed, "to outlast the ack wait", func(c *jetstream.ConsumerInfo) bool {
		return c.NumPending == 0 && c.NumAckPending < total/5 && time.Since(heldSince) > bus.AckWait*3/2
	})
	if info.NumAckPending == 0 {
		t.Error("the slow gear holds nothing")
	}
	slow.write("open", "")
	if info = b.awaitSettled(fromFeed); info.Delivered.Consumer != total {
		t.Errorf("%d deliveries of %d messages", info.Delivered.Consumer, total)
	}
	printed := slowRun.signal(os.Interrupt).wait(0).stdout.String() + quickRun.signal(os.Interrupt).wait(0).stdout.String()
	wantText(t, "what both printed", sorted(printed), sorted(numbers(1, total)))
}

func TestRejectedMessageComesAgainEverLater(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	work := mappingGear("work", `root = content().number()`, "deploy: near", "supervise: {on_error: reject}")
	run := r.scenario(fedByForeignGear(work), b.as("near")...).start()
	r.awaitReady("work")
	sent := time.Now()
	b.publish(fromFeed, "1\nbad\n2\n")
	r.await("work", "to refuse it four times", func(g supervisor.GearStatus) bool { return g.Failed >= 4 })
	if took, least := time.Since(sent), 2*time.Second; took < least {
		t.Errorf("four tries came within %s, and their delays add up to %s", took, least)
	}
	run.awaitStdout("1\n2\n")
	run.signal(os.Interrupt).wait(0).wantStdout("1\n2\n")
	b.awaitConsumer(fromFeed, "to keep it", func(c *jetstream.ConsumerInfo) bool { return c.NumAckPending == 1 })
}

func TestAttemptsOnAGuaranteedWireAreCountedByUs(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	r.write("open", "")
	b.publish(fromFeed, "1\npoison\n2\n")
	run := r.scenario(fedByForeignGear(sluiceGear("work", "deploy: near")), b.as("near")...).start()
	if info := b.awaitSettled(fromFeed); info.Delivered.Consumer != 3 || info.Config.MaxDeliver != -1 {
		t.Errorf("the server made %d deliveries, and allows %d of each", info.Delivered.Consumer, info.Config.MaxDeliver)
	}
	if restarts := r.gear("work").Restarts; restarts < 3 {
		t.Errorf("given up after %d restarts", restarts)
	}
	run.signal(os.Interrupt).wait(0).wantStdout("1\n2\n")
	wantLetters(t, r.letters(), "work", "poison")
	if aside := b.stored(rack.DeadLetters, ">"); len(aside) > 0 {
		t.Errorf("our own dead letter is on the bus: %+v", aside)
	}
}

func TestResultOverMaxPayloadFailsWithBothSizes(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 70_000)
	check := func(r *rig, run *process) {
		run.wait(3).wantStdout("before\nafter\n")
		letters := r.letters()
		wantLetters(r.t, letters, "source", large)
		if !regexp.MustCompile(`70\d\d\d bytes.* takes 6\d\d\d\d\nhint: .*max_payload`).MatchString(letters[0].Reason) {
			r.t.Errorf("the reason is %q", letters[0].Reason)
		}
	}
	t.Run("from the start", func(t *testing.T) {
		r, b := newRig(t), newBroker(t)
		b.options.MaxPayload = 64 << 10
		check(r, r.scenario(sourceToPrint, "--nats", b.start().url).feed("before\n"+large+"\nafter\n").start())
	})
	t.Run("lowered while the message waits", func(t *testing.T) {
		r, b := newRig(t), newBroker(t).start()
		run := r.scenario(sourceToPrint, "--nats", b.url)
		stdin := run.openStdin()
		run.start()
		send(t, stdin, "before\n")
		run.awaitStdout("before\n")
		b.awaitSettled("flux.msg.local.source.out")
		b.stop()
		send(t, stdin, large+"\nafter\n")
		run.awaitStderr("cannot store")
		b.options.MaxPayload = 64 << 10
		b.start()
		must(t, stdin.Close())
		check(r, run)
	})
}

func TestCrashBetweenPublishAndAckLeavesNoDuplicate(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	// Each input gives two equal outputs. They are stored at once, but the input is not settled while the sluice is shut.
	twice := bentoGear("work", `pipeline: {processors: [{mapping: 'root = ["same", "same"]'}, {unarchive: {format: json_array}}]}`, "deploy: near")
	scenario := wired(foreignGear("feed")+twice+foreignGear("drain")+sluiceGear("sluice", "deploy: near")+nearPrint,
		"feed.out > work.in", "work.out > drain.in", "work.out > sluice.in", "sluice.out > print.in")
	b.publish(fromFeed, "same\nsame\n")
	run := r.scenario(scenario, b.as("near")...).start()
	eventually(t, "the outputs", func() bool { return len(b.stored(rack.Messages, fromWork)) == 4 })
	run.signal(syscall.SIGKILL).wait(-1)

	second := r.another()
	second.write("open", "")
	run = second.scenario(scenario, b.as("near")...).start()
	b.awaitSettled(fromFeed)
	run.signal(os.Interrupt).wait(0).wantStdout(strings.Repeat(`"same"`+"\n", 4))
	if stored := len(b.stored(rack.Messages, fromWork)); stored != 4 {
		t.Errorf("%d outputs are stored, want 4", stored)
	}
}

// halfFailing makes two messages of each, and fails the second.
func halfFailing(keys ...string) string {
	return bentoGear("work", `pipeline: {processors: [{mapping: 'root = [1, "x"]'}, {unarchive: {format: json_array}}, {mapping: 'root = this.number()'}]}`,
		append(keys, "deploy: near")...)
}

func TestReplayedDeadLetterIsNoDuplicate(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	b.publish(fromFeed, "one\n")
	run := r.scenario(betweenForeignGears(halfFailing()), b.as("near")...).start()
	b.awaitSettled(fromFeed)
	// Mended, the second part is equal to the first, which is stored already.
	r.write("scenario.yaml", betweenForeignGears(strings.Replace(halfFailing(), `"x"`, "1", 1)))
	r.command("reload").run(0)
	r.command("dlq", "replay", r.letters()[0].ID).run(0)
	wantEqual(t, "the number of stored outputs", len(b.stored(rack.Messages, fromWork)), 2)
	run.signal(os.Interrupt).wait(0)
}

func TestPassedFailureIsNoDuplicateOfItsSibling(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	b.publish(fromFeed, "one\n")
	r.scenario(betweenForeignGears(halfFailing("supervise: {on_error: pass}")), b.as("near")...).start()
	b.awaitSettled(fromFeed)
	if stored := len(b.stored(rack.Messages, fromWork)); stored != 2 {
		t.Errorf("%d outputs are stored, want 2", stored)
	}
}

func TestWireResumesByItself(t *testing.T) {
	t.Parallel()
	// Each fault leaves something in the way, so that the trouble lasts until the test has seen it.
	faults := map[string]func(t *testing.T, b *broker, consumer string) (detail string, mend func()){
		"the consumer is deleted": func(t *testing.T, b *broker, consumer string) (string, func()) {
			must(t, b.js.DeleteConsumer(t.Context(), rack.Messages, consumer))
			_, err := b.js.CreatePushConsumer(t.Context(), rack.Messages, jetstream.ConsumerConfig{Durable: consumer, DeliverSubject: "elsewhere"})
			must(t, err)
			return "cannot read " + fromFeed, func() { must(t, b.js.DeleteConsumer(t.Context(), rack.Messages, consumer)) }
		},
		"the stream is deleted": func(t *testing.T, b *broker, _ string) (string, func()) {
			must(t, b.js.DeleteStream(t.Context(), rack.Messages))
			_, err := b.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other", Subjects: []string{"flux.msg.>"}})
			must(t, err)
			return "cannot read " + fromFeed, func() {
				must(t, b.js.DeleteStream(t.Context(), "other"))
				b.stream(rack.Messages)
			}
		},
		"the server is restarted": func(_ *testing.T, b *broker, _ string) (string, func()) {
			b.stop()
			return "not connected to NATS", func() { b.start() }
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			r, b := newRig(t), mixerBroker(t)
			b.publish(fromFeed, numbers(1, 3))
			run := r.scenario(feedToPrint, b.as("near")...).start()
			consumer := b.awaitSettled(fromFeed).Name
			r.awaitHealthy("print")

			var detail string
			var mend func()
			run.whileFrozen(func() { detail, mend = fault(t, b, consumer) })
			r.awaitUnhealthy("print", detail)
			r.status(3)
			mend()
			b.publish(fromFeed, numbers(4, 6))
			run.awaitStdout("6\n")
			r.awaitHealthy("print")
			run.signal(os.Interrupt).wait(0).wantStdout(numbers(1, 6))
		})
	}
}

func TestRecreatedStreamsSequencesAreNotTakenForOldOnes(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	run := r.scenario(betweenForeignGears(mappingGear("work", "root = content()", "deploy: near")), b.as("near")...).start()
	ids := map[string]bool{}
	for range 2 {
		run.whileFrozen(func() {
			must(t, b.js.DeleteStream(t.Context(), rack.Messages))
			must(t, rack.MakeStreams(t.Context(), b.js))
			b.publish(fromFeed, "same\n")
		})
		b.awaitSettled(fromFeed)
		for _, msg := range b.stored(rack.Messages, fromWork) {
			ids[msg.Header.Get(jetstream.MsgIDHeader)] = true
		}
	}
	if len(ids) != 2 {
		t.Errorf("the outputs have the ids %v, want two", ids)
	}
}

func TestServerThatIsDownAtTheStart(t *testing.T) {
	r, b := newRig(t), newBroker(t)
	run := r.scenario(sourceToPrint, "--nats", b.url).feed(numbers(1, 100)).start()
	r.awaitUnhealthy("source", "not connected to NATS")
	r.awaitUnhealthy("print", "not connected to NATS")
	b.start()
	run.wait(0).wantStdout(numbers(1, 100))
}
