package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/rack"
	"github.com/gearbox-project/gearbox/internal/bus"
)

const fromWest = "flux.msg.west.source.out"

func named(name, scenario string) string { return fmt.Sprintf("meta: {name: %q}\n%s", name, scenario) }

// sourceTo has a guaranteed wire into a gear of that name, which prints.
func sourceTo(gear string) string {
	return wired(stdinSource+bentoGear(gear, "output: {stdout: {}}"), guaranteed("source.out > "+gear+".in"))
}

// westTo is sourceTo from the rack west to another.
func westTo(rackName, gear string) string {
	return wired(westSource+bentoGear(gear, "output: {stdout: {}}", "deploy: "+rackName), "source.out > "+gear+".in")
}

func (b *broker) consumers() (names []string) {
	for name := range b.stream(rack.Messages).ConsumerNames(b.t.Context()).Name() {
		names = append(names, name)
	}
	return names
}

// readOnce runs a rack until it has printed text and settled it.
func readOnce(r *rig, b *broker, scenario, rackName, text string) *process {
	r.t.Helper()
	run := r.scenario(scenario, b.as(rackName)...).start()
	run.awaitStdout(text)
	return run.signal(os.Interrupt).wait(0).wantStdout(text)
}

func TestSecondScenarioIsRefusedWhileTheFirstRuns(t *testing.T) {
	first, b := newRig(t), newBroker(t).start()
	const name = "Café\r\nNats-Rollup: all"
	run := first.scenario(named(name, sourceTo("print")), "--nats", b.url)
	stdin := run.openStdin()
	run.start()
	first.awaitReady("source", "print")
	for _, gear := range []string{"print", "other"} {
		first.another().scenario(sourceTo(gear), "--nats", b.url).feed("second\n").run(1).wantStdout("").
			wantStderr(fmt.Sprintf("scenario %q is running on flux.msg.local.source.out", name), `"scenario"`, "hint: ", "--rack", "meta.name")
	}
	first.another().scenario(sourceTo("print"), b.as("own")...).feed("second\n").run(0).wantStdout("second\n")
	send(t, stdin, "first\n")
	must(t, stdin.Close())
	run.wait(0).wantStdout("first\n")
}

func TestOneOfTwoScenariosThatStartTogetherIsRefused(t *testing.T) {
	r, b := newRig(t), newBroker(t)
	// Senders alone, with nothing sent, leave no trace in the stream.
	var runs []*process
	for _, name := range []string{"a", "b"} {
		machine := r.another()
		run := machine.scenario(named(name, westTo("near", "print")), b.as("west")...)
		run.openStdin()
		runs = append(runs, run.start())
		machine.awaitUnhealthy("source", "not connected")
	}
	b.start()
	select {
	case <-runs[0].exited:
	case <-runs[1].exited:
		slices.Reverse(runs)
	case <-time.After(patience):
		t.Fatal("both run")
	}
	runs[0].wait(1).wantStderr("is running on " + fromWest)
	runs[1].signal(os.Interrupt).wait(0)
}

func TestBacklogOfAStoppedScenarioIsNotTaken(t *testing.T) {
	t.Parallel()
	for name, newServer := range map[string]func(*testing.T) *broker{
		"our stream":       func(t *testing.T) *broker { return newBroker(t).start() },
		"a Mixer's stream": mixerBroker,
	} {
		t.Run(name, func(t *testing.T) {
			r, b := newRig(t), newServer(t)
			first, second := named("first", westTo("near", "print")), named("second", westTo("near", "print"))
			// The reader has never run in the first round, and has a consumer in the second.
			for _, text := range []string{"1\n", "2\n"} {
				r.scenario(first, b.as("west")...).feed(text).run(0)
				for _, rackName := range []string{"west", "near"} {
					r.scenario(second, b.as(rackName)...).run(1).wantStdout("").wantStderr(`scenario "first" has a backlog on `+fromWest, "hint: ")
				}
				readOnce(r, b, first, "near", text)
			}
			// Once nothing waits, the subject is free, and what the first has settled is not read again.
			second = named("second", westTo("near", "other"))
			r.scenario(second, b.as("west")...).feed("3\n").run(0)
			readOnce(r, b, second, "near", "3\n")
		})
	}
}

func TestScenariosReadOneForeignGearThroughConsumersOfTheirOwn(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	b.publish(fromFeed, "1\n")
	first := r.scenario(named("first", feedToPrint), b.as("near")...).start()
	first.awaitStdout("1\n")
	second := r.another()
	second.scenario(named("second", feedToPrint), b.as("near")...).run(1).wantStderr(`"first" is running on ` + fromFeed)
	readOnce(second, b, named("second", strings.ReplaceAll(feedToPrint, "near", "east")), "east", "1\n")
	first.signal(os.Interrupt).wait(0)
	b.publish(fromFeed, "2\n")
	second.scenario(named("second", feedToPrint), b.as("near")...).run(1).wantStderr(`"first" has a backlog on ` + fromFeed)
}

func TestScenarioThatWasFrozenTakesNothingOfItsSuccessor(t *testing.T) {
	r, b := newRig(t), newBroker(t).start()
	first, second := named("first", westTo("near", "print")), named("second", westTo("near", "print"))
	run := r.scenario(first, b.as("near")...).start()
	b.awaitConsumer(fromWest, "to be read", func(c *jetstream.ConsumerInfo) bool { return c.NumWaiting > 0 })
	other := r.another()
	run.whileFrozen(func() {
		other.scenario(second, b.as("west")...).run(1).wantStderr(`"first" is running`)
		b.stop()
		b.start()
		other.scenario(second, b.as("west")...).feed("second\n").run(0)
	})
	run.wait(1).wantStdout("").wantStderr(`"second" has a backlog`)
	readOnce(other, b, second, "near", "second\n")
}

func TestReloadClaimsNothingOfAnotherScenario(t *testing.T) {
	r, b := newRig(t), newBroker(t).start()
	r.another().scenario(named("first", westTo("near", "print")), b.as("west")...).feed("1\n").run(0)
	run := r.scenario(named("second", feedToPrint), b.as("near")...).start()
	r.awaitReady("print")
	r.write("scenario.yaml", named("second", westTo("near", "print")))
	r.command("reload").run(1).wantStderr(`"first" has a backlog`)
	r.write("scenario.yaml", named("third", feedToPrint))
	r.command("reload").run(1).wantStderr(`cannot rename scenario "second"`, "hint: ")
	b.publish(fromFeed, "2\n")
	run.awaitStdout("2\n")
}

func TestUnmarkedConsumerAndItsBacklogAreAdopted(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	config := jetstream.ConsumerConfig{
		Durable: bus.ConsumerName(fromWest, "near", "print", "in"), FilterSubject: fromWest, AckWait: bus.AckWait, MaxDeliver: -1, MaxAckPending: -1,
	}
	consumer, err := b.js.CreateConsumer(t.Context(), rack.Messages, config)
	must(t, err)
	b.publish(fromWest, "1\n2\n")
	settled, err := consumer.Next()
	must(t, err)
	must(t, settled.DoubleAck(t.Context()))
	readOnce(r, b, named("first", westTo("near", "print")), "near", "2\n")
	b.publish(fromWest, "3\n")
	r.scenario(named("second", westTo("near", "print")), b.as("near")...).run(1).wantStderr(`"first" has a backlog`)
}

func TestRenamedGearsConsumerGoesThoughTheSenderStartsFirst(t *testing.T) {
	west, b, text := newRig(t), newBroker(t).start(), padded(1500)
	near := west.another()
	west.scenario(westTo("near", "old_name"), b.as("west", "--stream-size", "1MiB")...).feed("1\n").run(0)
	readOnce(near, b, westTo("near", "old_name"), "near", "1\n")

	run := west.scenario(westTo("near", "new"), b.as("west")...).feed(text).start()
	west.awaitUnhealthy("source", "the slowest is gearbox_near_old_name_in")
	readOnce(near, b, westTo("near", "new"), "near", text)
	run.wait(0)
	wantEqual(t, "the consumers", b.consumers(), []string{bus.ConsumerName(fromWest, "near", "new", "in")})
}

func TestConsumerWithMessagesOrOfAnotherRackStays(t *testing.T) {
	r, b := newRig(t), newBroker(t).start()
	// The names of these two racks' consumers begin alike.
	before := wired(westSource+bentoGear("old", "output: {stdout: {}}", "deploy: near")+bentoGear("too", "output: {stdout: {}}", "deploy: near_by"),
		"source.out > old.in", "source.out > too.in")
	r.scenario(before, b.as("west")...).feed("1\n").run(0)
	readOnce(r, b, before, "near", "1\n")
	r.scenario(before, b.as("west")...).feed("2\n").run(0)
	readOnce(r, b, before, "near_by", "1\n2\n")

	run := r.scenario(westTo("near", "new"), b.as("near")...).start()
	run.awaitStdout("2\n")
	run.signal(syscall.SIGTERM).wait(0).wantStderr("has left the scenario", "nats consumer rm flux-msg gearbox_near_old_in")
	wantEqual(t, "the number of consumers", len(b.consumers()), 3)
	readOnce(r, b, before, "near", "2\n")
}

func TestTwoFilesOfOneNameKeepTheirPlacesOnOtherSubjects(t *testing.T) {
	r, b := newRig(t), newBroker(t).start()
	other := wired(bentoGear("other", "input: {stdin: {}}")+stdoutSink, guaranteed("other.out > print.in"))
	// A message that nobody reads keeps the stream from being purged as a whole, so each run leaves its last one there.
	r.scenario(westTo("near", "print"), b.as("west")...).feed("unread\n").run(0)
	for _, text := range []string{"1\n", "2\n"} {
		r.scenario(sourceToPrint, "--nats", b.url).feed(text).run(0).wantStdout(text)
		r.scenario(other, "--nats", b.url).feed(text).run(0).wantStdout(text)
	}
}

func TestAnotherPartInTheSamePlaceIsNoDuplicate(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	scenario := func(parts string) string {
		split := bentoGear("work", `pipeline: {processors: [{mapping: 'root = `+parts+`'}, {unarchive: {format: json_array}}]}`, "deploy: near")
		return betweenForeignGears(split)
	}
	b.publish(fromFeed, "one\n")
	// Without its consumer the input comes again, as after a crash.
	for _, parts := range []string{"[1, 2]", "[3, 2]"} {
		run := r.scenario(scenario(parts), b.as("near")...).start()
		consumer := b.awaitSettled(fromFeed).Name
		run.signal(os.Interrupt).wait(0)
		must(t, b.js.DeleteConsumer(t.Context(), rack.Messages, consumer))
	}
	wantEqual(t, "the number of stored parts", len(b.stored(rack.Messages, fromWork)), 3)
}
