package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

func init() { systems["nats"] = (*bench).nats }

// natsBench is a server with its streams on disk, and the messages of every case.
type natsBench struct {
	*bench
	server   *servers.NATS
	messages [][]byte
}

func (b *bench) nats() {
	// So many fit in what a subscriber keeps, however slow it is.
	n := natsBench{bench: b, server: must(servers.StartNATS(servers.NATSOptions{})), messages: orders(sizes[0].bytes, min(b.count(150_000), 150_000))}
	defer n.server.Close()
	check(n.server.CreateStream("in"))
	check(n.server.Fill("in", n.messages))

	mask := pipelineOf("mapping", mappings[0].text)
	file := b.fileConfig(b.writeLines("in", n.messages), mask)
	with := func(config object, section, kind, subject string) object {
		config = maps.Clone(config)
		config[section] = object{kind: object{"urls": []string{n.server.URL}, "subject": subject}}
		return config
	}
	toFile := func(argv []string) trial { return b.untilLines(len(n.messages), argv) }
	toEnd := func(argv []string) trial { return b.program("", argv...)() }
	for _, c := range []connectorCase{
		{name: "JetStream to file", config: with(file, "input", "nats_jetstream", "in"), run: toFile, bare: n.timed(n.consume)},
		{
			name: "file to JetStream", config: with(file, "output", "nats_jetstream", "out"),
			run:  func(argv []string) trial { return n.stored(func() trial { return toEnd(argv) }) },
			bare: func() trial { return n.stored(n.timed(func() { check(n.server.Fill("out", n.messages)) })) },
		},
		{
			name: "core NATS to file", config: with(file, "input", "nats", "core"),
			run: func(argv []string) trial {
				go n.publishOnceHeard()
				return toFile(argv)
			},
			bare: n.timed(func() { n.heard(n.timed(func() { n.publish(n.messages) })) }),
		},
		{
			name: "file to core NATS", config: with(file, "output", "nats", "core"),
			run:  func(argv []string) trial { return n.heard(func() trial { return toEnd(argv) }) },
			bare: func() trial { return n.heard(n.timed(func() { n.publish(n.messages) })) },
		},
	} {
		c.name, c.messages = c.name+", mask mapping, 100 B", len(n.messages)
		b.compareConnector(c)
	}
	n.dedupe()
}

// dedupe adds a key to a bucket for each message.
func (n natsBench) dedupe() {
	ctx, few := context.Background(), n.messages[:max(1, len(n.messages)/10)]
	config := n.fileConfig(n.writeLines("few", few), object{"processors": []any{
		object{"dedupe": object{"cache": "seen", "key": "${! this.id }"}}, object{"mapping": mappings[0].text},
	}})
	config["cache_resources"] = []any{object{"label": "seen", "nats_kv": object{"urls": []string{n.server.URL}, "bucket": "seen"}}}
	inBucket := func(run func(jetstream.KeyValue) trial) trial {
		defer func() { check(n.server.JetStream.DeleteKeyValue(ctx, "seen")) }()
		return run(must(n.server.JetStream.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "seen"})))
	}
	n.compareConnector(connectorCase{
		name: "file to file, dedupe on nats_kv, mask mapping, 100 B", messages: len(few), config: config,
		run: func(argv []string) trial {
			return inBucket(func(jetstream.KeyValue) trial { return n.program("", argv...)() })
		},
		bare: func() trial {
			return inBucket(func(kv jetstream.KeyValue) trial {
				return n.timed(func() {
					for i := range few {
						must(kv.Create(ctx, strconv.Itoa(i), []byte("t")))
					}
				})()
			})
		},
	})
}

func (natsBench) timed(work func()) func() trial {
	return func() trial {
		start := time.Now()
		work()
		return trial{wall: time.Since(start)}
	}
}

func (n natsBench) consume() {
	consumer := must(n.server.JetStream.CreateConsumer(context.Background(), "in", jetstream.ConsumerConfig{MaxAckPending: 1024}))
	messages := must(consumer.Messages())
	defer messages.Stop()
	for range n.messages {
		check(must(messages.Next()).Ack())
	}
}

func (n natsBench) publish(messages [][]byte) {
	for _, body := range messages {
		check(n.server.Conn.Publish("core", body))
	}
	check(n.server.Conn.Flush())
}

// publishOnceHeard sends the first message as a request, until somebody has subscribed.
func (n natsBench) publishOnceHeard() {
	for {
		_, err := n.server.Conn.Request("core", n.messages[0], time.Minute)
		if !errors.Is(err, nats.ErrNoResponders) {
			check(err)
			n.publish(n.messages[1:])
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// stored sums up what run puts in a new stream.
func (n natsBench) stored(run func() trial) trial {
	check(n.server.CreateStream("out"))
	t := run()
	var d digest
	for _, msg := range must(n.server.Stored("out")) {
		d.add(msg.Data())
	}
	check(n.server.JetStream.DeleteStream(context.Background(), "out"))
	t.output = d.String()
	return t
}

// heard sums up what run publishes. The subscriber's CPU time is counted with it.
func (n natsBench) heard(run func() trial) trial {
	var d digest
	all := make(chan struct{})
	sub := must(n.server.Conn.Subscribe("core", func(msg *nats.Msg) {
		d.add(msg.Data)
		if d.count.Load() == uint64(len(n.messages)) {
			close(all)
		}
	}))
	check(n.server.Conn.Flush())
	t := run()
	select {
	case <-all:
	case <-time.After(10 * time.Second):
		log.Panicf("only %s arrived", &d)
	}
	check(errors.Join(sub.Unsubscribe(), n.server.Conn.Flush()))
	t.output = d.String()
	return t
}
