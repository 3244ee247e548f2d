package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

func init() { systems["kafka"] = (*bench).kafka }

const kafkaPartitions = 4

// kafkaBench has a broker whose topic "in" holds the messages.
type kafkaBench struct {
	*bench
	broker   *servers.Kafka
	admin    *kgo.Client
	messages [][]byte
}

func (b *bench) kafka() {
	broker := must(servers.StartKafka(servers.KafkaOptions{}, map[string]int32{"in": kafkaPartitions}))
	defer broker.Close()
	k := kafkaBench{bench: b, broker: broker, admin: must(broker.Client()), messages: orders(sizes[0].bytes, b.count(sizes[0].count/2))}
	defer k.admin.Close()
	records := make([]*kgo.Record, len(k.messages))
	for i, body := range k.messages {
		records[i] = &kgo.Record{Topic: "in", Partition: int32(i % kafkaPartitions), Key: []byte(strconv.Itoa(i)), Value: body}
	}
	check(broker.Produce(context.Background(), records...))
	in := b.writeLines("in", k.messages)

	for _, c := range []struct{ name, brokers string }{{"kafka", "addresses"}, {"kafka_franz", "seed_brokers"}} {
		input := object{c.name: object{c.brokers: []string{broker.Address}, "topics": []string{"in"}, "consumer_group": "bench"}}
		output := object{c.name: object{c.brokers: []string{broker.Address}, "topic": "out"}}
		for _, way := range []struct {
			name          string
			reads, writes bool
		}{{"%s to file", true, false}, {"file to %s", false, true}, {"%[1]s to %[1]s", true, true}} {
			config := b.fileConfig(in, pipelineOf("mapping", mappings[0].text))
			if way.reads {
				config["input"] = input
			}
			if way.writes {
				config["output"] = output
			}
			b.compareConnector(connectorCase{
				name: fmt.Sprintf(way.name, c.name) + ", mask mapping, 100 B", messages: len(k.messages), config: config,
				run:  func(argv []string) trial { return k.run(argv, way.reads, way.writes) },
				bare: func() trial { return k.bare(way.reads, way.writes) },
			})
		}
	}
}

// reset forgets the group's offsets, and empties the topic "out".
func (k kafkaBench) reset() {
	ctx := context.Background()
	must((&kmsg.DeleteGroupsRequest{Groups: []string{"bench"}}).RequestWith(ctx, k.admin))
	must((&kmsg.DeleteTopicsRequest{TopicNames: []string{"out"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("out")}}}).RequestWith(ctx, k.admin))
	must((&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "out", NumPartitions: kafkaPartitions, ReplicationFactor: 1}}}).RequestWith(ctx, k.admin))
}

func (k kafkaBench) run(argv []string, reads, writes bool) (t trial) {
	k.reset()
	switch {
	case !writes:
		return k.untilLines(len(k.messages), argv)
	case reads:
		t = k.untilWritten(argv)
	default:
		t = k.program("", argv...)()
	}
	var written digest
	for _, record := range must(k.broker.Records(context.Background(), "out")) {
		written.add(record.Value)
	}
	t.output = written.String()
	return t
}

// untilWritten times a program that does not end by itself, until the topic "out" has all the messages.
func (k kafkaBench) untilWritten(argv []string) trial {
	cmd := exec.Command(argv[0], argv[1:]...)
	var said bytes.Buffer // Both tell of being stopped.
	cmd.Stderr = &said
	start, cpu := time.Now(), cpuUsed()
	check(cmd.Start())
	for time.Since(start) < time.Minute && must(k.broker.Count(context.Background(), k.admin, "out")) < int64(len(k.messages)) {
		time.Sleep(10 * time.Millisecond)
	}
	wall := time.Since(start)
	check(cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil {
		log.Panicf("%s: %v\n%s", argv[0], err, &said)
	}
	return trial{wall: wall, cpu: cpuUsed() - cpu}
}

func (k kafkaBench) bare(reads, writes bool) trial {
	k.reset()
	ctx, start := context.Background(), time.Now()
	var options []kgo.Opt
	if reads {
		options = append(options, kgo.ConsumerGroup("bench"), kgo.ConsumeTopics("in"))
	}
	client := must(k.broker.Client(options...))
	defer client.Close()
	write := func(body []byte) {
		if writes {
			client.Produce(ctx, &kgo.Record{Topic: "out", Value: body}, func(_ *kgo.Record, err error) { check(err) })
		}
	}
	for read := 0; reads && read < len(k.messages); {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { write(record.Value) })
		read += fetches.NumRecords()
	}
	if !reads {
		for _, body := range k.messages {
			write(body)
		}
	}
	check(client.Flush(ctx))
	return trial{wall: time.Since(start)}
}
