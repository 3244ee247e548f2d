package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/supervisor"
)

// lanes compares a guaranteed hop between two gears with a loop that moves one
// message at a time. Both run in this process, and so does the server.
func (b *bench) lanes() {
	for _, size := range sizes[:2] {
		messages := orders(size.bytes, b.count(size.count/4+20_000))
		plain := b.fileConfig(b.writeLines("in", messages), nil)
		scenario := b.writeConfig("scenario.yaml", object{
			"gears": []any{
				object{"name": "read", "type": "bento", "config": object{"bento": object{"input": plain["input"]}}},
				object{"name": "write", "type": "bento", "config": object{"bento": object{"output": plain["output"]}}},
			},
			"wires": []any{object{"from": "read.out", "to": "write.in", "lane": "guaranteed"}},
		})
		const loop, hop = "nats.go, one message at a time", "gearbox, file to file"
		b.compare("a guaranteed hop, embedded server, synced, "+size.name, len(messages),
			contender{name: loop, peer: true, run: func() trial {
				store := embedded.New(b.freshDir("state"), embedded.Options{})
				defer store.Close()
				return oneAtATime(must(store.JetStream(context.Background())), messages)
			}},
			contender{name: hop, run: func() trial { return b.hop(scenario, "") }},
		)
		b.compare("a guaranteed hop, server on loopback, its default sync, "+size.name, len(messages),
			contender{name: loop, peer: true, run: b.onOutsideServer(func(url string) trial {
				conn := must(nats.Connect(url))
				defer conn.Close()
				return oneAtATime(must(jetstream.New(conn)), messages)
			})},
			contender{name: hop, run: b.onOutsideServer(func(url string) trial { return b.hop(scenario, url) })},
		)
	}
}

func (b *bench) freshDir(name string) string {
	check(os.RemoveAll(b.path(name)))
	return b.path(name)
}

func (b *bench) onOutsideServer(run func(url string) trial) func() trial {
	return func() trial {
		s := must(server.NewServer(&server.Options{
			Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: b.freshDir("nats"),
		}))
		defer s.WaitForShutdown()
		defer s.Shutdown()
		if s.Start(); !s.ReadyForConnections(time.Minute) {
			log.Panic("the NATS server did not start")
		}
		return run(s.ClientURL())
	}
}

// hop times a whole run, the start of its workers included.
func (b *bench) hop(scenario, url string) trial {
	options := supervisor.Options{Engine: b.engine, StateDir: b.freshDir("state"), NATS: supervisor.NATS{URL: url}}
	out := b.freshDir("out")
	start, cpu := time.Now(), cpuUsed()
	sup := must(supervisor.New(must(supervisor.Load(scenario)), options))
	check(sup.Run(context.Background()))
	check(sup.Close())
	return trial{wall: time.Since(start), cpu: cpuUsed() - cpu, output: digestOfLines(out)}
}

// oneAtATime does as a Rack does: it publishes each message and waits, while a
// consumer beside it takes each one and acknowledges it. It has no gears or files to serve.
func oneAtATime(js jetstream.JetStream, bodies [][]byte) trial {
	ctx := context.Background()
	const subject = "flux.msg.bench.read.out"
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "flux-msg", Subjects: []string{"flux.msg.>"}, MaxBytes: 1 << 30}))
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{FilterSubject: subject, AckPolicy: jetstream.AckExplicitPolicy}))
	var output digest
	done := make(chan struct{})
	defer must(consumer.Consume(func(msg jetstream.Msg) {
		output.add(must(proto.ParseEnvelope(msg.Data())).Raw)
		if check(msg.Ack()); output.count.Load() == uint64(len(bodies)) {
			close(done)
		}
	})).Stop()

	start, cpu := time.Now(), cpuUsed()
	for _, body := range bodies {
		now := time.Now()
		envelope := proto.Envelope{ID: proto.NewUUID(now), Raw: body, TS: now.UnixNano()}
		must(js.Publish(ctx, subject, must(envelope.Marshal()), jetstream.WithMsgID(envelope.ID.String())))
	}
	<-done
	return trial{wall: time.Since(start), cpu: cpuUsed() - cpu, output: output.String()}
}
