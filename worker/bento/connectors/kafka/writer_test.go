package kafka

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// The hashed partitions are those to which Bento v1.18.1 sends the keys key-1 to key-24.
func TestKeysReachTheSamePartitionsAsWithBento(t *testing.T) {
	const fnv, murmur = "135502446460235616150244", "544545342332221026553013"
	t.Parallel()
	for config, want := range map[string]string{
		"kafka ": fnv, "kafka partitioner: murmur2_hash": murmur, "kafka_franz ": murmur, "kafka_franz partitioner: murmur2_hash": murmur,
		"kafka_franz partitioner: uniform_bytes, uniform_bytes_options: {keys: true}": murmur,
		"kafka partitioner: round_robin":                                              strings.Repeat("0123456", 4)[:24],
		"kafka_franz partitioner: manual, partition: '${! content().length() }'":      strings.Repeat("5", 9) + strings.Repeat("6", 15),
		"kafka partitioner: random":                                                   "", "kafka_franz partitioner: least_backup": "",
	} {
		t.Run(config, func(t *testing.T) {
			r, keys := newRig(t, 7), counted("key-", 24)
			kind, config, _ := strings.Cut(config, " ")
			r.write(r.output(kind, "topic: t, key: '${! content() }', "+config), batchOf(keys...))
			got := make([]string, len(keys))
			for _, record := range r.records() {
				got[slices.Index(keys, string(record.Key))] = strconv.Itoa(int(record.Partition))
			}
			if got := strings.Join(got, ""); len(got) != len(keys) || (want != "" && got != want) {
				t.Errorf("the partitions are %s, want %s", got, want)
			}
		})
	}
}

func TestKeysHeadersAndTombstones(t *testing.T) {
	r := newRig(t, 1)
	batch := batchOf("", "")
	batch[0].MetaSetMut("list", []any{"a", 1})
	batch[1].MetaSetMut(tombstoneKey, true)
	r.write(r.output("kafka", "topic: t, static_headers: {s: x}, metadata: {exclude_prefixes: [kafka_]}"), batch)
	r.write(r.output("kafka_franz", "topic: t, key: '', metadata: {include_prefixes: [kafka_]}"), batch)
	r.write(r.output("kafka_franz", "topic: t"), batch[:1])
	var got []string
	for _, record := range r.records() {
		got = append(got, fmt.Sprintf("%t %t %s", record.Key != nil, record.Value != nil, record.Headers))
	}
	want := []string{`false true [{list ["a",1]} {s x}]`, "false false [{s x}]", "true true []", "true false [{kafka_tombstone_message true}]", "false true []"}
	if !slices.Equal(got, want) {
		t.Errorf("the records are %q", got)
	}
}

func TestCompression(t *testing.T) {
	r, body := newRig(t, 1), strings.Repeat("x", 1000)
	r.write(r.output("kafka", "topic: t"), batchOf(body))
	r.write(r.output("kafka_franz", "topic: t"), batchOf(body))
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		r.write(r.output("kafka", "topic: t, compression: "+codec), batchOf(body))
	}
	r.wantStored(slices.Repeat([]string{body}, 7)...)
	var got []uint8
	for _, record := range r.records() {
		got = append(got, record.Attrs.CompressionType())
	}
	if !slices.Equal(got, []uint8{0, 2, 0, 1, 2, 3, 4}) {
		t.Errorf("the codecs are %v", got)
	}
}

func TestBadMessagesFailAlone(t *testing.T) {
	eachKind(t, func(t *testing.T, kind string) {
		r := newRig(t, 1, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "2000"}))
		w := r.output(kind, `compression: none, partitioner: manual, partition: '${! @p | 0 }', topic: '${! @t | "t" }', key: '${! (@k | "k").uppercase() }'`)
		bodies := counted(strings.Repeat("-", 100), 100)
		bodies[10], bodies[50] = strings.Repeat("x", 3000), strings.Repeat("x", 2_000_000)
		batch := batchOf(bodies...)
		batch[20].MetaSetMut("p", 1)
		batch[21].MetaSetMut("p", "first")
		batch[22].MetaSetMut("t", "no name")
		batch[23].MetaSetMut("k", false)
		var good []string
		for i, err := range w.Write(r.ctx, batch) {
			if isBad := slices.Contains([]int{10, 20, 21, 22, 23, 50}, i); isFinal(err) != isBad || (err != nil) != isBad {
				t.Errorf("message %d got %v", i, err)
			} else if !isBad {
				good = append(good, bodies[i])
			}
		}
		r.wantStored(good...)
	})
}

func TestOrderHoldsThroughRetries(t *testing.T) {
	eachKind(t, func(t *testing.T, kind string) {
		r, bodies := newRig(t, 1), counted(strings.Repeat("-", 100), 200)
		w := r.output(kind, "topic: t, "+map[string]string{"kafka": "max_msg_bytes: 1000", "kafka_franz": "max_message_bytes: 1KB"}[kind])
		requests := 0
		for nth, err := range map[int]*kerr.Error{3: kerr.NotLeaderForPartition, 9: kerr.TopicAuthorizationFailed, 20: kerr.NotEnoughReplicas} {
			r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, When: func(kmsg.Request) bool { return requests == nth }})
		}
		r.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
			requests++
			return nil, nil, false
		})
		writes := 0
		for left := batchOf(bodies...); len(left) > 0 && r.ctx.Err() == nil; writes++ {
			errs := w.Write(r.ctx, left)
			first := slices.IndexFunc(errs, connector.IsOutage)
			if first < 0 {
				first = len(left)
			}
			left = left[first:]
		}
		r.wantStored(bodies...)
		if writes < 2 {
			t.Error("no write has failed")
		}
	})
}

func TestMissingTopicIsAnOutageUnlessItIsCreated(t *testing.T) {
	r := newRig(t, 1)
	errs := r.output("kafka_franz", "topic: u").Write(r.ctx, batchOf("a"))
	if err := errors.Join(errs...); !connector.IsOutage(err) || !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("it says %v", err)
	}
	for range 2 {
		r.write(r.output("kafka", "topic: u, custom_topic_creation: {enabled: true, partitions: 5}"), batchOf("a"))
	}
	if got := len(r.PartitionInfos("u")); got != 5 {
		t.Errorf("it has %d partitions", got)
	}
}

func TestSilentBrokerIsAnOutageAndKeepsNothingBack(t *testing.T) {
	eachKind(t, func(t *testing.T, kind string) {
		r := newRig(t, 1)
		w := r.output(kind, "topic: t, timeout: 1s")
		r.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, nil, true })
		r.eventually("an outage", func() bool { return connector.IsOutage(errors.Join(w.Write(r.ctx, batchOf("lost"))...)) })
		r.eventually("a write", func() bool { return w.Ping(r.ctx) == nil && w.Write(r.ctx, batchOf("next")) == nil })
		for _, record := range r.records() {
			if string(record.Value) != "next" {
				t.Errorf("the topic has %s", record.Value)
			}
		}
	})
}

func TestMistakesInAnOutputAreNamed(t *testing.T) {
	for config, want := range map[string]string{
		"kafka topic: 'a b'":                                                    "a topic's name",
		"kafka topic: t, partition: '1'":                                        "go together",
		"kafka topic: t, partitioner: least_backup":                             "fnv1a_hash, manual",
		"kafka topic: t, custom_topic_creation: {enabled: true, partitions: 0}": "1 or more",
		"kafka_franz topic: t, partitioner: manual":                             "go together",
		"kafka_franz topic: t, compression: zip":                                "gzip, lz4",
	} {
		kind, config, _ := strings.Cut(config, " ")
		if _, err := buildWriter(kind, "127.0.0.1:1", config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s {%s} gives %v", kind, config, err)
		}
	}
}

func TestOutputGoesOnWithATopicThatIsMadeAnew(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"by another": "kafka_franz ", "by itself": "kafka custom_topic_creation: {enabled: true, partitions: 1}",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			kind, config, _ := strings.Cut(config, " ")
			w := r.output(kind, "topic: t, timeout: 1s, "+config)
			r.write(w, batchOf("old"))
			must(t, r.DeleteTopic("t"))
			if config == "" {
				must(t, r.CreateTopic("t", 1, nil))
			}
			r.eventually("a write", func() bool { return w.Ping(r.ctx) == nil && w.Write(r.ctx, batchOf("new")) == nil })
			r.wantStored("new")
		})
	}
}

func TestPartitionThatWasAddedFailsNoMessage(t *testing.T) {
	r := newRig(t, 1)
	w := r.output("kafka_franz", "topic: t, partitioner: manual, partition: '${! content() }'")
	r.write(w, batchOf("0"))
	client, err := r.broker.Client()
	must(t, err)
	defer client.Close()
	_, err = (&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}}).RequestWith(r.ctx, client)
	must(t, err)
	r.eventually("a write", func() bool {
		errs := append(w.Write(r.ctx, batchOf("1", "2")), nil, nil)
		if isFinal(errs[0]) || !isFinal(errs[1]) {
			t.Fatalf("it says %v", errs)
		}
		return errs[0] == nil
	})
	if got := r.records(); len(got) != 2 {
		t.Errorf("the topic has %d records", len(got))
	}
}

func TestPingGetsPastASilentBroker(t *testing.T) {
	r := newRig(t, 1)
	silent, err := net.Listen("tcp", "127.0.0.1:0") // It takes connections, as a process that has frozen does.
	must(t, err)
	defer silent.Close()
	w, err := buildWriter("kafka", silent.Addr().String()+","+r.broker.Address, "topic: t")
	must(t, err)
	defer w.Close(r.ctx)
	must(t, w.Ping(r.ctx))
}
