package servers

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kafkaEnv makes any program that imports this package serve as a broker. It holds a kafkaStart.
const kafkaEnv = "GEARBOX_TEST_KAFKA"

// KafkaOptions are those of a broker. The zero value keeps its records in memory, and asks for no login.
type KafkaOptions struct {
	// Persist keeps topics, records and commits across a kill.
	Persist bool
	// Mechanism, if set, is the SASL mechanism by which User has to log in.
	Mechanism, User, Password string
	// CertFile and KeyFile turn TLS on.
	CertFile, KeyFile string
}

type kafkaStart struct {
	KafkaOptions
	Address, Dir string
	Topics       map[string]int32
	Parent       int
}

// Kafka is one broker of franz-go's kfake, in a process of its own.
type Kafka struct{ *Process }

// StartKafka starts a broker that has these topics, each with so many partitions.
func StartKafka(options KafkaOptions, topics map[string]int32) (*Kafka, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p, err := New()
	if err != nil {
		return nil, err
	}
	start, err := json.Marshal(kafkaStart{KafkaOptions: options, Address: p.Address, Dir: p.Dir, Topics: topics, Parent: os.Getpid()})
	if err != nil {
		return nil, err
	}
	p.Command = func() *exec.Cmd {
		_ = os.Remove(filepath.Join(p.Dir, "ready")) // The first start has none.
		cmd := exec.Command(self)
		cmd.Env = append(os.Environ(), kafkaEnv+"="+string(start))
		return cmd
	}
	p.Ready = func() error {
		_, err := os.Stat(filepath.Join(p.Dir, "ready"))
		return err
	}
	if err := p.Start(); err != nil {
		p.Close()
		return nil, err
	}
	return &Kafka{p}, nil
}

func init() {
	if start := os.Getenv(kafkaEnv); start != "" {
		log.Fatal(serveKafka(start))
	}
}

func serveKafka(encoded string) error {
	var start kafkaStart
	if err := json.Unmarshal([]byte(encoded), &start); err != nil {
		return err
	}
	options := []kfake.Opt{kfake.NumBrokers(1), kfake.WithLogger(kfake.BasicLogger(os.Stderr, kfake.LogLevelWarn)),
		kfake.GroupMinSessionTimeout(time.Second),
		kfake.ListenFn(func(network, _ string) (net.Listener, error) { return net.Listen(network, start.Address) })}
	if start.Persist {
		options = append(options, kfake.DataDir(filepath.Join(start.Dir, "data")), kfake.SyncWrites())
	}
	if start.Mechanism != "" {
		options = append(options, kfake.EnableSASL(), kfake.Superuser(start.Mechanism, start.User, start.Password))
	}
	if start.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(start.CertFile, start.KeyFile)
		if err != nil {
			return err
		}
		options = append(options, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{pair}}))
	}
	for topic, partitions := range start.Topics {
		options = append(options, kfake.SeedTopics(partitions, topic))
	}
	if _, err := kfake.NewCluster(options...); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(start.Dir, "ready"), nil, 0o600); err != nil {
		return err
	}
	for os.Getppid() == start.Parent {
		time.Sleep(time.Second)
	}
	return errors.New("the program that started this broker has gone")
}

// Client returns a client of the broker, for the caller to close.
func (k *Kafka) Client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(k.Address))...)
}

// Produce writes records, each to the topic and the partition that it names.
func (k *Kafka) Produce(ctx context.Context, records ...*kgo.Record) error {
	client, err := k.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(128<<10))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(ctx, records...).FirstErr()
}

// Count returns how many records a topic has.
func (k *Kafka) Count(ctx context.Context, client *kgo.Client, topic string) (count int64, err error) {
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(ctx, client)
	if err != nil {
		return 0, err
	}
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, p := range metadata.Topics[0].Partitions {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	ends, err := (&kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}}).RequestWith(ctx, client)
	if err != nil {
		return 0, err
	}
	for _, listed := range ends.Topics {
		for _, p := range listed.Partitions {
			count += max(0, p.Offset)
		}
	}
	return count, nil
}

// Records returns what a topic has now, in order within each partition.
func (k *Kafka) Records(ctx context.Context, topic string) (records []*kgo.Record, err error) {
	client, err := k.Client(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	count, err := k.Count(ctx, client, topic)
	for err == nil && int64(len(records)) < count {
		fetches := client.PollFetches(ctx)
		records, err = append(records, fetches.Records()...), cmp.Or(fetches.Err(), ctx.Err())
	}
	return records, err
}

// Committed returns a group's offsets in a topic, by partition.
func (k *Kafka) Committed(ctx context.Context, group, topic string) (map[int32]int64, error) {
	client, err := k.Client()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	fetched, err := (&kmsg.OffsetFetchRequest{Group: group}).RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for _, t := range fetched.Topics {
		for _, p := range t.Partitions {
			if t.Topic == topic && p.Offset >= 0 {
				offsets[p.Partition] = p.Offset
			}
		}
	}
	return offsets, nil
}
