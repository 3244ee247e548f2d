package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

var someHeaders = nats.Header{"X-a": {"1", "2"}, "empty": {""}}

func (r *rig) publish(subject string, bodies ...string) {
	for _, body := range bodies {
		must(r.t, r.Conn.Publish(subject, []byte(body)))
	}
	must(r.t, r.Conn.FlushWithContext(r.ctx))
}

func TestCoreInputHasMetadataAndAnswersRequests(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	reader := r.coreReader("subject: 'c.*', nak_delay: 2s")
	r.connect(reader)
	replies, err := r.Conn.SubscribeSync("reply")
	must(t, err)
	for _, c := range []struct {
		refused []bool
		answer  string
	}{{nil, "+ACK"}, {[]bool{true}, `-NAK {"delay": 2000000000}`}} {
		must(t, r.Conn.PublishMsg(&nats.Msg{Subject: "c.a", Reply: "reply", Header: someHeaders}))
		read, err := reader.Read(r.ctx, 10)
		must(t, err)
		want(t, "the metadata", fmt.Sprintf("%q", metadataOf(read.Batch[0])), `map["X-a":"1" "empty":"" "nats_reply_subject":"reply" "nats_subject":"c.a"]`)
		read.Settle(c.refused)
		reply, err := replies.NextMsgWithContext(r.ctx)
		must(t, err)
		want(t, "the reply", string(reply.Data), c.answer)
	}
}

func TestCoreInputCountsDropsAndDrainsTheRest(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	reader := r.coreReader("subject: c, prefetch_count: 1000")
	r.connect(reader)
	r.publish("c", numbers(1, 5000)...)
	r.drain()
	eventually(t, "the report", func() bool {
		total := 0
		for line := range strings.Lines(r.reports()) {
			var count int
			_, _ = fmt.Sscanf(line, "nats input: %d messages of c were dropped", &count) // A hint has none.
			total += count
		}
		return total == 4000
	})
	r.wantRead(reader, 1, 1000)
	if _, err := reader.Read(r.ctx, 1); !errors.Is(err, service.ErrEndOfInput) {
		t.Errorf("it ends with %v", err)
	}
}

func TestCoreInputsBacklogHasABoundInBytes(t *testing.T) {
	reader, msg := &coreReader{host: &rig{}, mostWaiting: 1000, changed: newSignal()}, &nats.Msg{Data: make([]byte, 1<<20)}
	for range 100 {
		reader.receive(msg)
	}
	want(t, "messages that wait", reader.waiting.Len(), backlogBytes>>20-1)
}

func TestCoreInputGoesOnAfterAnOutageOrADenial(t *testing.T) {
	const user = "no_auth_user: u\nauthorization {users: [{user: u, password: p, permissions: {subscribe: {deny: [%s]}}}]}"
	r := newRig(t, servers.NATSOptions{Config: fmt.Sprintf(user, "x")})
	reader := r.coreReader("subject: c, queue: q")
	r.connect(reader)
	r.Kill()
	_, err := reader.Read(r.ctx, 1)
	wantOutage(t, err, "no connection to "+r.Address)

	must(t, r.Configure(fmt.Sprintf(user, "c")))
	must(t, r.Start())
	eventually(t, "the denial", func() bool {
		ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		err := reader.Connect(r.ctx)
		if err == nil {
			_, err = reader.Read(ctx, 1)
		}
		return errors.Is(err, nats.ErrPermissionViolation)
	})
	wantOutage(t, reader.Connect(r.ctx), "permissions")

	must(t, r.Configure(fmt.Sprintf(user, "x")))
	r.Signal(syscall.SIGHUP)
	r.connect(reader)
	r.publish("c", "1", "2")
	r.wantRead(reader, 1, 2)
}

func TestStreamInputWaitsForWhatIsMissingAndRefusesWhatIsUnfit(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	wantOutage(t, r.streamReader("subject: s").Connect(r.ctx), `no stream takes subject "s"`)
	wantOutage(t, r.streamReader("stream: s, durable: d").Connect(r.ctx), "there is no stream s")
	must(t, r.CreateStream("s"))
	wantOutage(t, r.streamReader("stream: s, durable: d, bind: true").Connect(r.ctx), "has no consumer d")
	for _, config := range []jetstream.ConsumerConfig{{Durable: "all", AckPolicy: jetstream.AckAllPolicy}, {Durable: "other", FilterSubject: "s.b"}} {
		_, err := r.JetStream.CreateConsumer(r.ctx, "s", config)
		must(t, err)
	}
	wantOutage(t, r.streamReader("subject: s, durable: all").Connect(r.ctx), "explicit")
	wantOutage(t, r.streamReader("subject: s.a, durable: other").Connect(r.ctx), "reads s.b, and not s.a")

	reader := r.streamReader("subject: s, queue: q")
	r.connect(reader)
	r.fill("s", "1", "2")
	r.wantRead(reader, 1, 2)
	must(t, r.JetStream.DeleteStream(r.ctx, "s"))
	_, err := reader.Read(r.ctx, 1)
	wantOutage(t, err, "consumer q of stream s")
	must(t, r.CreateStream("s"))
	r.fill("s", "3", "4")
	r.wantRead(reader, 3, 4)
}

func TestStreamInputHasMetadataAndDeliverPolicies(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	must(t, r.CreateStream("s"))
	_, err := r.JetStream.PublishMsg(r.ctx, &nats.Msg{Subject: "s.a", Header: someHeaders, Data: []byte("1")})
	must(t, err)
	r.fill("s.a", "2")
	r.fill("s.b", "3")
	var readers []*streamReader
	for _, policy := range []string{"all", "last_per_subject", "last", "new"} {
		readers = append(readers, r.streamReader("stream: s, deliver: "+policy))
		r.connect(readers[len(readers)-1])
	}
	r.fill("s.c", "4")
	for i, reader := range readers[1:] {
		r.wantRead(reader, i+2, 4)
	}
	read, err := readers[0].Read(r.ctx, 1)
	must(t, err)
	got := metadataOf(read.Batch[0])
	want(t, "the time's digits", len(got["nats_timestamp_unix_nano"].(string)), 19)
	want(t, "that what is pending is counted", slices.Contains([]any{"2", "3"}, got["nats_num_pending"]), true)
	delete(got, "nats_timestamp_unix_nano")
	delete(got, "nats_num_pending")
	want(t, "the metadata", fmt.Sprintf("%q", got),
		`map["X-a":"1" "nats_num_delivered":"1" "nats_sequence_consumer":"1" "nats_sequence_stream":"1" "nats_subject":"s.a"]`)
	for _, reader := range readers {
		must(t, reader.Close(r.ctx))
	}
	stream, err := r.JetStream.Stream(r.ctx, "s")
	must(t, err)
	want(t, "consumers that are left", stream.CachedInfo().State.Consumers, 0)
}

// inEachConsumer runs a test on stream s, and a consumer d of each sort.
func inEachConsumer(t *testing.T, ackWait time.Duration, test func(t *testing.T, r *rig)) {
	t.Parallel()
	for name, config := range map[string]jetstream.ConsumerConfig{
		"pull":         {},
		"limited pull": {MaxRequestBatch: 3, MaxRequestExpires: time.Second, MaxRequestMaxBytes: 2 << 20},
		"push":         {DeliverSubject: "to", FlowControl: true, IdleHeartbeat: time.Second},
		"queue":        {DeliverSubject: "to", DeliverGroup: "q"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers.NATSOptions{})
			must(t, r.CreateStream("s"))
			config.Durable, config.AckWait = "d", ackWait
			var err error
			if config.DeliverSubject == "" {
				_, err = r.JetStream.CreateConsumer(r.ctx, "s", config)
			} else {
				// What it pushes just as a reader leaves comes again only after that.
				config.AckWait = min(ackWait, 5*time.Second)
				_, err = r.JetStream.CreatePushConsumer(r.ctx, "s", config)
			}
			must(t, err)
			test(t, r)
		})
	}
}

func TestNeitherReadNorFetchedMessagesComeAgainWhileTheGearIsHeldUp(t *testing.T) {
	const ackWait, total = 4 * time.Second, 45
	inEachConsumer(t, ackWait, func(t *testing.T, r *rig) {
		padding := strings.Repeat(" ", 1000_000) // A push consumer sends more than there is room for.
		for _, n := range numbers(1, total) {
			r.fill("s", n+padding)
		}
		reader := r.streamReader("subject: s, durable: d")
		r.connect(reader)
		first, err := reader.Read(r.ctx, 1)
		must(t, err)
		since := time.Now()
		eventually(t, "the ack wait to pass", func() bool { return time.Since(since) > ackWait*3/2 && r.consumer("d").NumAckPending > 1 })
		first.Settle(nil)
		want(t, "the rest", strings.Join(strings.Fields(strings.Join(r.read(reader, total-1, true), "")), " "), strings.Join(numbers(2, total), " "))
		must(t, reader.Close(r.ctx))
		info := r.consumer("d")
		want(t, "deliveries", info.Delivered.Consumer, total)
		want(t, "unacknowledged", info.NumAckPending, 0)
	})
}

func TestRefusedAndUnreadMessagesStayWithTheServer(t *testing.T) {
	inEachConsumer(t, time.Hour, func(t *testing.T, r *rig) {
		reader := r.streamReader("stream: s, durable: d, bind: true")
		r.connect(reader)
		r.fill("s", "1")
		read, err := reader.Read(r.ctx, 1)
		must(t, err)
		refusedAt := time.Now()
		read.Settle([]bool{true})
		r.wantRead(reader, 1, 1)
		want(t, "that it came after a delay", time.Since(refusedAt) >= firstRefusalDelay, true)

		r.fill("s", numbers(2, 100)...)
		r.wantRead(reader, 2, 10)
		r.read(reader, 5, false)
		r.drain()
		must(t, reader.Close(r.ctx))
		r.reading = t.Context()
		next := r.streamReader("stream: s, durable: d")
		r.connect(next)
		want(t, "what the next reader gets", fmt.Sprint(slices.Sorted(slices.Values(r.read(next, 90, true)))), fmt.Sprint(slices.Sorted(slices.Values(numbers(11, 100)))))
	})
}

func TestAcknowledgementOutlastsAnOutage(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	must(t, r.CreateStream("s"))
	r.fill("s", "1")
	reader := r.streamReader("subject: s, durable: d, ack_wait: 2s")
	r.connect(reader)
	read, err := reader.Read(r.ctx, 1)
	must(t, err)
	r.Signal(syscall.SIGTERM) // It then stores what it has delivered.
	eventually(t, "the server to exit", func() bool { return !r.Conn.IsConnected() })
	r.Kill()
	_, err = reader.Read(r.ctx, 1)
	wantOutage(t, err, "")
	read.Settle(nil)
	must(t, r.Start())
	eventually(t, "the acknowledgement", func() bool { return r.consumer("d").AckFloor.Stream == 1 })
}

func TestTemporaryConsumersSuccessorMissesNothing(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	must(t, r.CreateStream("s"))
	r.fill("s", "old")
	reader := r.streamReader("subject: s, deliver: new")
	r.connect(reader)
	r.fill("s", "1")
	r.read(reader, 1, false)
	stream, err := r.JetStream.Stream(r.ctx, "s")
	must(t, err)
	must(t, stream.DeleteConsumer(r.ctx, <-stream.ConsumerNames(r.ctx).Name()))
	r.fill("s", "2")
	r.wantRead(reader, 1, 2)

	must(t, reader.Close(r.ctx))
	r.fill("s", "3")
	next := r.streamReader("subject: s, deliver: new")
	r.connect(next)
	r.wantRead(next, 3, 3)

	must(t, r.JetStream.DeleteStream(r.ctx, "s"))
	must(t, r.CreateStream("s"))
	r.fill("s", "4")
	r.wantRead(next, 4, 4)
}

func TestServerThatFreezesIsAnOutage(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	must(t, r.CreateStream("s"))
	core, stream, coreOut, streamOut := r.coreReader("subject: c"), r.streamReader("subject: s"), r.coreWriter("subject: x"), r.streamWriter("subject: s")
	r.connect(core)
	r.connect(stream)
	must(t, errors.Join(coreOut.Ping(r.ctx), streamOut.Ping(r.ctx)))
	r.Signal(syscall.SIGSTOP)
	eventually(t, "a write to fail", func() bool { return marksOf(coreOut.Write(r.ctx, batchOf("1", "2"))) == "outage outage" })
	want(t, "the write", marksOf(streamOut.Write(r.ctx, batchOf("1", "2"))), "outage outage")
	_, err := core.Read(r.ctx, 1)
	wantOutage(t, err, "")
	_, err = stream.Read(r.ctx, 1)
	wantOutage(t, err, "")
	r.Kill()
}

func TestTemporaryConsumersOnTwoServersKeepTheirOwnPlaces(t *testing.T) {
	r := newRig(t, servers.NATSOptions{})
	other, err := servers.StartNATS(servers.NATSOptions{})
	must(t, err)
	t.Cleanup(other.Close)
	must(t, errors.Join(r.CreateStream("s"), other.CreateStream("s")))
	r.fill("s", "old")
	r.connect(r.streamReader("subject: s, deliver: new"))
	r.connect(r.streamReader("subject: s, deliver: new, urls: ['" + other.URL + "']"))
	r.fill("s", "1")
	successor := r.streamReader("subject: s, deliver: new")
	r.connect(successor)
	r.wantRead(successor, 1, 1)
}
