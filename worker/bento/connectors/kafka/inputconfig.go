package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// usualFetch bounds what one broker sends at once, which takes some twenty times as much once it is
	// unpacked. A broker sends one batch of records whatever its size.
	usualFetch, largestFetch = 1 << 20, 100 << 20
	// franzSession is how long the group waits for a kafka_franz input that has vanished. No field sets it.
	franzSession = 10 * time.Second
)

type inputConfig struct {
	options []kgo.Opt
	selection
	// patterns stand in the place of the selection, if the topics are regular expressions.
	patterns []string
	group    string
	// start is where a partition begins that has no commit. needsCommit is set if it does not begin at all.
	start       kgo.Offset
	needsCommit bool
	// limit is how many records of a partition may be out beyond its last settled one.
	limit        int
	commitPeriod time.Duration
	// handOverTime is how long a rebalance waits for what is unsettled.
	handOverTime time.Duration
	policy       service.BatchPolicy
	metadata     metadataStyle
}

// isMember reports whether the group shares the partitions out. With listed ones it only stores offsets.
func (c *inputConfig) isMember() bool { return c.group != "" && len(c.listed) == 0 }

func inputFields(commitPeriod string) []*service.ConfigField {
	return []*service.ConfigField{
		service.NewStringListField("topics"),
		service.NewStringField("consumer_group").Default(""),
		service.NewBoolField("start_from_oldest").Default(true),
		service.NewIntField("checkpoint_limit").Default(1024),
		service.NewDurationField("commit_period").Default(commitPeriod),
		service.NewBoolField("multi_header").Default(false),
		service.NewBoolField("auto_replay_nacks").Default(true),
	}
}

func classicInputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Summary("Reads Kafka topics.").Fields(classicClientFields()...).Fields(inputFields("1s")...).Fields(
		service.NewObjectField("group",
			service.NewDurationField("session_timeout").Default("10s"),
			service.NewDurationField("heartbeat_interval").Default("3s"),
			service.NewDurationField("rebalance_timeout").Default("60s")),
		service.NewDurationField("max_processing_period").Default("100ms"),
		service.NewIntField("fetch_buffer_cap").Default(256),
		service.NewBoolField("debug").Default(false))
}

func franzInputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Summary("Reads Kafka topics.").Fields(franzClientFields()...).Fields(inputFields("5s")...).Fields(
		service.NewBoolField("regexp_topics").Default(false),
		service.NewStringField("auto_offset_reset").Optional(),
		service.NewStringListField("group_balancers").Default([]any{"cooperative_sticky"}),
		service.NewStringField("fetch_max_bytes").Default("1MiB"),
		service.NewStringField("fetch_max_partition_bytes").Default("1MiB"),
		service.NewDurationField("fetch_max_wait").Default("5s"),
		service.NewIntField("preferring_lag").Optional(),
		service.NewBoolField("reconnect_on_unknown_topic_or_partition").Default(false))
}

func sharedInput(f *connector.Fields, client []kgo.Opt) inputConfig {
	c := inputConfig{
		options: client, group: f.Text("consumer_group"), start: kgo.NewOffset().AtEnd(), limit: f.Number("checkpoint_limit"),
		commitPeriod: f.Duration("commit_period"), handOverTime: 5 * time.Second,
		policy: connector.Get(f, f.FieldBatchPolicy, "batching"), metadata: metadataStyle{lists: f.Flag("multi_header")},
	}
	if f.Flag("start_from_oldest") {
		c.start = kgo.NewOffset().AtStart()
	}
	if c.limit < 1 {
		f.Fail(errors.New("checkpoint_limit has to be at least 1"))
	}
	if c.commitPeriod <= 0 {
		f.Fail(errors.New("commit_period has to be more than 0"))
	}
	return c
}

func selectionIn(f *connector.Fields) selection {
	s, err := parseTopics(listIn(f, "topics"))
	f.Fail(err)
	return s
}

func classicInput(f *connector.Fields) inputConfig {
	c := sharedInput(f, classicClient(f))
	c.selection, c.metadata.hasLag = selectionIn(f), true
	switch {
	case c.whole != nil && len(c.listed) > 0:
		f.Fail(hint.New("topics has both whole topics and single partitions", "give each sort an input of its own, in a broker"))
	case c.whole != nil && c.group == "":
		f.Fail(hint.New("whole topics need a consumer_group", "name one, or list the partitions, as in "+c.whole[0]+":0-3"))
	}
	for topic, partitions := range c.listed {
		for _, offset := range partitions {
			if offset != noOffset {
				f.Fail(hint.New(fmt.Sprintf("topics gives an offset for %s, which this input does not take", topic), "use kafka_franz"))
				break
			}
		}
	}
	rebalance := f.Duration("group", "rebalance_timeout")
	c.handOverTime = min(c.handOverTime, rebalance/4)
	c.options = append(c.options, kgo.Balancers(kgo.RangeBalancer()), kgo.FetchMaxBytes(usualFetch), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.SessionTimeout(f.Duration("group", "session_timeout")), kgo.HeartbeatInterval(f.Duration("group", "heartbeat_interval")),
		kgo.RebalanceTimeout(rebalance))
	return c
}

func franzInput(f *connector.Fields) inputConfig {
	c := sharedInput(f, franzClient(f))
	c.metadata.headersWin = true
	if f.Flag("regexp_topics") {
		c.patterns = listIn(f, "topics")
	} else {
		c.selection = selectionIn(f)
	}
	if c.group != "" && len(c.listed) > 0 {
		f.Fail(hint.New("topics lists partitions, so this input takes no consumer_group", "remove it, or use kafka, which stores their offsets in the group"))
	}
	reset := f.Text("auto_offset_reset")
	c.needsCommit = reset == "none"
	c.start = choose(f, "auto_offset_reset", reset, map[string]kgo.Offset{
		"": c.start, "earliest": kgo.NewOffset().AtStart(), "latest": kgo.NewOffset().AtEnd(), "none": kgo.NewOffset().AtCommitted(),
	})
	var balancers []kgo.GroupBalancer
	for _, name := range listIn(f, "group_balancers") {
		balancers = append(balancers, choose(f, "group_balancers", name, map[string]kgo.GroupBalancer{
			"cooperative_sticky": kgo.CooperativeStickyBalancer(), "sticky": kgo.StickyBalancer(),
			"range": kgo.RangeBalancer(), "round_robin": kgo.RoundRobinBalancer(),
		}))
	}
	fetch := min(sizeIn(f, "fetch_max_bytes"), largestFetch)
	c.options = append(c.options, kgo.Balancers(balancers...), kgo.SessionTimeout(franzSession), kgo.FetchMaxBytes(fetch),
		kgo.FetchMaxPartitionBytes(min(sizeIn(f, "fetch_max_partition_bytes"), fetch)),
		kgo.FetchMaxWait(cmp.Or(f.Duration("fetch_max_wait"), 10*time.Millisecond)))
	return c
}
