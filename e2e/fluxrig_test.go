package e2e

import (
	"bytes"
	"maps"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/rack"
)

func wantEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func TestPlainClientFeedsAGearAndReadsItsOutput(t *testing.T) {
	r, b := newRig(t), mixerBroker(t)
	configs := func() []jetstream.StreamConfig {
		return []jetstream.StreamConfig{b.stream(rack.Messages).CachedInfo().Config, b.stream(rack.DeadLetters).CachedInfo().Config}
	}
	before := configs()
	listener, err := rack.Listen(t.Context(), b.js, fromWork)
	must(t, err)
	work := mappingGear("work", `meta seen = @flux_port + " " + @tenant.or("nobody")
root = if content().has_prefix("{") { this.assign({"card": "****", "twice": this.n * 2}) } else { content().uppercase() }`, "deploy: near")
	run := r.scenario(betweenForeignGears(work), b.as("near")...).start()

	exchange := func(in rack.Message) rack.Message {
		t.Helper()
		must(t, rack.Publish(t.Context(), b.js, fromFeed, in))
		msg, err := listener.Next(jetstream.FetchMaxWait(patience))
		must(t, err)
		must(t, msg.Ack())
		out, err := rack.Decode(msg.Data())
		must(t, err)
		wantEqual(t, "the keys", slices.Sorted(maps.Keys(out)), []string{"data", "flags", "id", "meta", "path", "raw", "ref_id", "src_id", "trace", "ts"})
		for _, key := range []string{"id", "ref_id", "src_id"} {
			wantEqual(t, key, out[key], in[key])
		}
		wantEqual(t, "flags", out["flags"], uint64(0))
		wantEqual(t, "ts", out["ts"], uint64(in["ts"].(int64)))
		if msg.Headers().Get(jetstream.MsgIDHeader) == "" || bytes.Contains(msg.Data(), []byte(card)) {
			t.Errorf("the output has the headers %v and the bytes %q", msg.Headers(), msg.Data())
		}
		return out
	}

	in, hop := rack.NewMessage("hello"), rack.NewHop()
	in["trace"], in["meta"], in["path"], in["ref_id"] = "4bf92f3577b34da6a3ce929d0e0e4736", map[string]string{"tenant": "t1"}, []any{hop}, rack.NewID()
	out := exchange(in)
	wantEqual(t, "raw", out["raw"], []byte("HELLO"))
	wantEqual(t, "data", out["data"], map[any]any{})
	wantEqual(t, "trace", out["trace"], in["trace"])
	wantEqual(t, "meta", out["meta"], map[any]any{"tenant": "t1", "seen": "in t1"})
	if path := out["path"].([]any); len(path) != 2 || len(path[1].(map[any]any)["g"].([]byte)) != 16 {
		t.Errorf("the path is %v", path)
	} else {
		wantEqual(t, "the first hop", path[0], map[any]any{"g": hop["g"], "p": hop["p"], "t": uint64(hop["t"].(int64))})
	}

	// Neither a probe nor what is no message reaches the gear: the next output is that of the next message.
	probe, looped := rack.NewMessage("probe"), rack.NewMessage("looped")
	probe["flags"], looped["path"] = 1, slices.Repeat([]any{hop}, 65)
	must(t, rack.Publish(t.Context(), b.js, fromFeed, probe))
	garbage := []byte("\xff\x00 not CBOR")
	_, err = b.js.Publish(t.Context(), fromFeed, garbage)
	must(t, err)
	must(t, rack.Publish(t.Context(), b.js, fromFeed, looped))

	in = rack.NewMessage(`{"card":"` + card + `","n":21,"price":1.5}`)
	in["data"] = map[string]any{"card": card, "n": 21, "price": 1.5}
	out = exchange(in)
	wantEqual(t, "data", out["data"], map[any]any{"card": "****", "n": uint64(21), "price": 1.5, "twice": uint64(42)})
	wantEqual(t, "raw", out["raw"], nil)
	wantEqual(t, "the length of the trace id that it was given", len(out["trace"].(string)), 32)

	in = rack.NewMessage(`{"n":1}`)
	in["data"] = nil
	wantEqual(t, "raw", exchange(in)["raw"], []byte(`{"card":"****","n":1,"twice":2}`))

	b.awaitSettled(fromFeed)
	run.signal(os.Interrupt).wait(0)
	aside := b.stored(rack.DeadLetters, ">")
	if len(aside) != 2 {
		t.Fatalf("%d messages were set aside, want 2", len(aside))
	}
	wantEqual(t, "the bytes set aside", aside[0].Data, garbage)
	for i, reason := range []string{"decode", "validate"} {
		header := aside[i].Header
		wantEqual(t, "the subject and headers",
			[]string{aside[i].Subject, header.Get("Flux-DLQ-Origin-Subject"), header.Get("Flux-DLQ-Reason"), header.Get("Flux-DLQ-Deliveries")},
			[]string{"flux.dlq." + fromFeed, fromFeed, reason, "1"})
		if at, err := time.Parse(time.RFC3339, header.Get("Flux-DLQ-At")); err != nil || at.Location() != time.UTC {
			t.Errorf("Flux-DLQ-At is %q", header.Get("Flux-DLQ-At"))
		}
	}
	wantEqual(t, "the streams", configs(), before)
	wantEqual(t, "what the Mixer's stream holds", b.stream(rack.Messages).CachedInfo().State.Msgs, uint64(9))
	wantEqual(t, "our own dead letters", len(r.letters()), 0)
}

func TestMixerTakesOverAStreamThatWeMade(t *testing.T) {
	r, b := newRig(t), newBroker(t).start()
	run := r.scenario(sourceToPrint, "--nats", b.url)
	stdin := run.openStdin()
	run.start()
	send(t, stdin, numbers(1, 100))
	run.awaitStdout(numbers(1, 100))
	run.whileFrozen(func() { must(t, rack.MakeStreams(t.Context(), b.js)) })
	send(t, stdin, numbers(101, 1000))
	must(t, stdin.Close())
	run.wait(0).wantStdout(numbers(1, 1000))
	if held := b.stream(rack.Messages).CachedInfo().State.Msgs; held < 900 {
		t.Errorf("the Mixer's stream has kept only %d messages", held)
	}
}

func TestBytesInDataSurviveSeveralGearsAndADeadLetter(t *testing.T) {
	needs(t, "sed")
	r, b := newRig(t), mixerBroker(t)
	const near = "deploy: near"
	gears := foreignGear("feed") + mappingGear("move", `root = {"icc": [this.chip], "text": this.text, "rate": this.rate, "n": 1}`, near) +
		`- {name: edit, type: exec, deploy: near, config: {name: sed, args: [-u, 's/"n":1/"n": 2/']}}` + "\n" + picky("picky", "{", near) +
		mappingGear("work", "root = this\nroot.hex = this.icc.0.encode(\"hex\")", near) + foreignGear("drain")
	r.scenario(wired(gears, "feed.out > move.in", "move.out > edit.in", "edit.out > picky.in", "picky.out > work.in", "work.out > drain.in"),
		b.as("near")...).start()

	chip, in := []byte{0x9f, 0x36, 0x02, 0x00, 0xff}, rack.NewMessage("")
	in["data"] = map[string]any{"chip": chip, "text": "nzYCAP8=", "rate": 2.0}
	must(t, rack.Publish(t.Context(), b.js, fromFeed, in))
	r.awaitLetters("picky", 1)
	r.write(mended, "")
	r.dlq(0, "replay")
	out, err := rack.Decode(b.stored(rack.Messages, fromWork)[0].Data)
	must(t, err)
	wantEqual(t, "data", out["data"], map[any]any{"icc": []any{chip}, "text": "nzYCAP8=", "rate": 2.0, "n": uint64(2), "hex": "9f360200ff"})
}
