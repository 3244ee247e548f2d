package kafka

import (
	"hash/fnv"
	"math/rand/v2"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

type outputConfig struct {
	options []kgo.Opt
	layout  layout
	timeout time.Duration
	// newTopic, if set, is what a topic is created as, but for its name.
	newTopic *kmsg.CreateTopicsRequestTopic
}

func classicOutputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Summary("Writes to Kafka topics.").Fields(classicClientFields()...).Fields(
		service.NewInterpolatedStringField("topic"),
		service.NewInterpolatedStringField("key").Default(""),
		service.NewStringField("partitioner").Default("fnv1a_hash"),
		service.NewInterpolatedStringField("partition").Default(""),
		service.NewObjectField("custom_topic_creation",
			service.NewBoolField("enabled").Default(false),
			service.NewIntField("partitions").Default(-1),
			service.NewIntField("replication_factor").Default(-1)),
		service.NewStringField("compression").Default("none"),
		service.NewStringMapField("static_headers").Optional(),
		service.NewMetadataExcludeFilterField("metadata"),
		service.NewOutputMaxInFlightField(),
		service.NewBoolField("idempotent_write").Default(false),
		service.NewBoolField("ack_replicas").Default(false),
		service.NewIntField("max_msg_bytes").Default(1_000_000),
		service.NewDurationField("timeout").Default("5s"),
		service.NewBoolField("retry_as_batch").Default(false),
		service.NewIntField("max_retries").Default(0),
		service.NewObjectField("backoff",
			service.NewStringField("initial_interval").Default("3s"),
			service.NewStringField("max_interval").Default("10s"),
			service.NewStringField("max_elapsed_time").Default("30s")))
}

func franzOutputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Summary("Writes to Kafka topics.").Fields(franzClientFields()...).Fields(
		service.NewInterpolatedStringField("topic"),
		service.NewInterpolatedStringField("key").Optional(),
		service.NewStringField("partitioner").Optional(),
		service.NewInterpolatedStringField("partition").Optional(),
		service.NewObjectField("uniform_bytes_options",
			service.NewStringField("bytes").Default("1MB"),
			service.NewBoolField("adaptive").Default(false),
			service.NewBoolField("keys").Default(false)),
		service.NewStringField("compression").Optional(),
		service.NewMetadataFilterField("metadata").Optional(),
		service.NewOutputMaxInFlightField().Default(10),
		service.NewBoolField("idempotent_write").Default(true),
		service.NewStringField("max_message_bytes").Default("1MB"),
		service.NewIntField("max_buffered_records").Default(10_000),
		service.NewDurationField("timeout").Default("10s"))
}

func sharedOutput(f *connector.Fields, client []kgo.Opt, partitioners map[string]kgo.Partitioner, largest int32) outputConfig {
	c := outputConfig{timeout: f.Duration("timeout"), layout: layout{
		topic: connector.Get(f, f.FieldInterpolatedString, "topic"),
		key:   connector.Optional(f, f.FieldInterpolatedString, "key"),
	}}
	if c.layout.topic != nil {
		if name, isFixed := c.layout.topic.Static(); isFixed {
			f.Fail(checkTopic(name))
		}
	}
	partitioner := f.Text("partitioner")
	switch hasPartition := f.Text("partition") != ""; {
	case hasPartition != (partitioner == "manual"):
		f.Fail(hint.New("partition and partitioner: manual go together", "set both, or neither"))
	case hasPartition:
		c.layout.partition = connector.Get(f, f.FieldInterpolatedString, "partition")
	}
	partitioners["manual"], partitioners["round_robin"] = manualPartitioner(), kgo.RoundRobinPartitioner()
	partitioners["murmur2_hash"] = kgo.StickyKeyPartitioner(nil)
	codec := choose(f, "compression", f.Text("compression"), map[string]kgo.CompressionCodec{
		"": kgo.SnappyCompression(), "none": kgo.NoCompression(), "snappy": kgo.SnappyCompression(),
		"gzip": kgo.GzipCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	})
	c.options = append(client, kgo.RecordPartitioner(choose(f, "partitioner", partitioner, partitioners)), kgo.ProducerBatchCompression(codec, kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(largest), kgo.BrokerMaxWriteBytes(min(max(100<<20, largest+1<<20), largestSize)))
	if !f.Flag("idempotent_write") {
		c.options = append(c.options, kgo.DisableIdempotentWrite()) // It then has one request under way to each broker, which keeps the order.
	}
	return c
}

func classicOutput(f *connector.Fields) outputConfig {
	c := sharedOutput(f, classicClient(f), map[string]kgo.Partitioner{
		"fnv1a_hash": kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(fnv1a)),
		"random": kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
			return func(_ *kgo.Record, count int) int { return rand.IntN(count) }
		}),
	}, int32(min(max(0, f.Number("max_msg_bytes")), largestSize)))
	c.layout.omitsEmptyKey = true
	if filter := connector.Get(f, f.FieldMetadataExcludeFilter, "metadata"); filter != nil {
		c.layout.walkHeaders = filter.Walk
	}
	c.layout.addStatic(connector.Optional(f, f.FieldStringMap, "static_headers"))
	if !f.Flag("ack_replicas") && !f.Flag("idempotent_write") {
		c.options = append(c.options, kgo.RequiredAcks(kgo.LeaderAck()))
	}
	if !f.Flag("custom_topic_creation", "enabled") {
		c.options = append(c.options, kgo.AllowAutoTopicCreation())
		return c
	}
	partitions, replicas := f.Number("custom_topic_creation", "partitions"), f.Number("custom_topic_creation", "replication_factor")
	if partitions == 0 || partitions < -1 || partitions > mostPartitions || replicas == 0 || replicas < -1 || replicas > 1<<10 {
		f.Fail(hint.New("custom_topic_creation has a number of partitions or replicas that no topic can have", "give 1 or more, or -1 for the broker's default"))
	}
	c.newTopic = &kmsg.CreateTopicsRequestTopic{NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	return c
}

func franzOutput(f *connector.Fields) outputConfig {
	const uniform = "uniform_bytes_options"
	c := sharedOutput(f, append(franzClient(f), kgo.AllowAutoTopicCreation()), map[string]kgo.Partitioner{
		"":              kgo.UniformBytesPartitioner(64<<10, true, true, nil),
		"least_backup":  kgo.LeastBackupPartitioner(),
		"uniform_bytes": kgo.UniformBytesPartitioner(int(sizeIn(f, uniform, "bytes")), f.Flag(uniform, "adaptive"), f.Flag(uniform, "keys"), nil),
	}, sizeIn(f, "max_message_bytes"))
	if filter := connector.Optional(f, f.FieldMetadataFilter, "metadata"); filter != nil && !filter.IsEmpty() {
		c.layout.walkHeaders = filter.Walk
	}
	return c
}

func fnv1a(key []byte) uint32 {
	hash := fnv.New32a()
	_, _ = hash.Write(key) // It has no errors.
	return hash.Sum32()
}
