package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const grouped = "topics: [t], consumer_group: g"

// The expected values are what Bento v1.18.1 gives.
func TestMetadata(t *testing.T) {
	const times = `"kafka_timestamp_unix":7, "kafka_timestamp_unix_ms":7008, "kafka_tombstone_message":true, "kafka_topic":"t"}`
	r := newRig(t, 1)
	headers := []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h", Value: []byte("2")}, {Key: "kafka_key", Value: []byte("header")}}
	must(t, r.broker.Produce(r.ctx, &kgo.Record{Topic: "t", Key: []byte("k\xff"), Headers: headers, Timestamp: time.UnixMilli(7008)}, &kgo.Record{Topic: "t"}))
	for _, c := range []struct{ kind, config, want string }{
		{"kafka", "", `{"h":"2", "kafka_key":"k\xff", "kafka_lag":1, `},
		{"kafka", "multi_header: true", `{"h":[]interface {}{"1", "2"}, "kafka_key":"k\xff", "kafka_lag":1, `},
		{"kafka_franz", "", `{"h":"2", "kafka_key":"header", `},
	} {
		meta := map[string]any{}
		must(t, r.input(c.kind, "topics: ['t:0'], "+c.config).read(1).Batch[0].MetaWalkMut(func(key string, value any) error {
			meta[key] = value
			return nil
		}))
		if got := fmt.Sprintf("%#v", meta); got != "map[string]interface {}"+c.want+`"kafka_offset":0, "kafka_partition":0, `+times {
			t.Errorf("%s {%s} gives %s", c.kind, c.config, got)
		}
	}
}

func TestCommitStopsAtWhatIsUnsettledOrRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ kind, topics string }{
		"kafka": {"kafka", "t"}, "kafka_franz": {"kafka_franz", "t"}, "listed partitions": {"kafka", "t:0"},
	} {
		t.Run(name, func(t *testing.T) {
			r, config := newRig(t, 1), "consumer_group: g, commit_period: 10ms, topics: ['"+c.topics+"']"
			r.produce(0, "a b c d e f")
			in := r.input(c.kind, config)
			in.want("a")
			r.eventually("a commit", func() bool { return r.committed()[0] == 1 })
			in.read(1)
			in.want("c d")
			in.close()

			in = r.input(c.kind, config)
			in.want("b")
			in.read(3).Settle([]bool{false, true, false})
			in.want("f")
			in.close()

			in = r.input(c.kind, config)
			in.want("d e f")
			in.close()
			if got := r.committed()[0]; got != 6 {
				t.Errorf("the commit is %d", got)
			}
		})
	}
}

func TestRebalanceCommitsWhatIsSettledAndNoMore(t *testing.T) {
	eachKind(t, func(t *testing.T, kind string) {
		r, config := newRig(t, 2), grouped+", commit_period: 1h, checkpoint_limit: 2"
		r.produce(0, "a b c")
		r.produce(1, "a b c")
		first := r.input(kind, config)
		var unsettled []connector.Messages
		for len(unsettled) < 4 {
			read := first.read(1)
			if bodiesOf(read.Batch) == "a" {
				read.Settle(nil)
			} else {
				unsettled = append(unsettled, read)
			}
		}
		second := r.input(kind, config)
		read := second.read(1)
		moved, _ := read.Batch[0].MetaGetMut("kafka_partition")
		if got := bodiesOf(read.Batch); got != "b" {
			t.Fatalf("the new owner began with %s", got)
		}
		for _, late := range unsettled {
			late.Settle(nil)
		}
		first.close()
		if got := r.committed()[int32(moved.(int64))]; got != 1 {
			t.Errorf("the old owner has committed %d", got)
		}
	})
}

func TestMemberStaysWhileItIsNotRead(t *testing.T) {
	r := newRig(t, 1)
	r.produce(0, "a b")
	in := r.input("kafka", grouped+", group: {heartbeat_interval: 10ms}")
	in.want("a")
	joins := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup, kmsg.LeaveGroup}, Observe: true, Count: -1})
	beats := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Observe: true, Count: -1})
	r.eventually("heartbeats", func() bool { return beats.Hits() > 20 })
	if joins.Hits() > 0 {
		t.Error("it has left the group")
	}
	in.want("b")
}

func TestFailedCommitIsMadeAgain(t *testing.T) {
	r := newRig(t, 1)
	r.produce(0, "a")
	refusals := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	in := r.input("kafka", grouped+", commit_period: 10ms")
	in.want("a")
	if _, err := in.Read(r.ctx, 1); !connector.IsOutage(err) || !errors.Is(err, kerr.GroupAuthorizationFailed) {
		t.Fatalf("it says %v", err)
	}
	refusals.Remove()
	r.eventually("the commit", func() bool { return r.committed()[0] == 1 })
}

func TestStartAtTheEndHoldsForTheNextOwner(t *testing.T) {
	t.Parallel()
	for _, topics := range []string{"t", "t:0"} {
		t.Run(topics, func(t *testing.T) {
			r, config := newRig(t, 1), "consumer_group: g, start_from_oldest: false, topics: ['"+topics+"']"
			r.produce(0, "old")
			in := r.input("kafka", config)
			r.eventually("its start", func() bool { return r.committed()[0] == 1 })
			in.close()
			r.produce(0, "new")
			r.input("kafka", config).want("new")
		})
	}
}

func TestTopicsWithoutAGroup(t *testing.T) {
	r := newRig(t, 2)
	r.produce(1, "a b c")
	r.input("kafka_franz", "topics: [t]").want("a b c")
	r.input("kafka_franz", "topics: ['t:0-1:2']").want("c")
	r.input("kafka_franz", "topics: ['^[s-u]$'], regexp_topics: true").want("a b c")
	in := r.input("kafka_franz", grouped+", auto_offset_reset: none")
	for range 2 {
		if _, err := in.Read(r.ctx, 1); !connector.IsOutage(err) {
			t.Fatalf("with no commit it says %v", err)
		}
	}
}

func TestCheckpointLimitOfOneIsLockStep(t *testing.T) {
	r := newRig(t, 2)
	r.produce(0, "a b")
	in := r.input("kafka", grouped+", checkpoint_limit: 1")
	first := in.read(9)
	r.produce(1, "x y")
	in.want("x y")
	first.Settle(nil)
	in.want("b")
}

func TestMissingTopicIsAnOutageUntilItIsThere(t *testing.T) {
	eachKind(t, func(t *testing.T, kind string) {
		r := newRig(t, 1)
		if err := r.unconnected(kind, "topics: [u], consumer_group: h").Connect(r.ctx); !connector.IsOutage(err) {
			t.Fatalf("it says %v", err)
		}
		r.produce(0, "a")
		in := r.input(kind, "topics: ['t,u'], consumer_group: g")
		in.want("a")
		if _, err := in.Read(r.ctx, 1); !connector.IsOutage(err) || !errors.Is(err, kerr.UnknownTopicOrPartition) {
			t.Fatalf("it says %v", err)
		}
		must(t, r.CreateTopic("u", 1, nil))
		must(t, r.broker.Produce(r.ctx, &kgo.Record{Topic: "u", Value: []byte("b")}))
		in.want("b")
	})
}

func TestEachPartitionHasItsOwnBatches(t *testing.T) {
	r := newRig(t, 2)
	r.produce(0, "a b c d. e")
	r.produce(1, "v w. skip.")
	in := r.input("kafka_franz", grouped+`, batching: {count: 3, check: 'content().has_suffix(".")', processors: [
		{archive: {format: concatenate}}, {mapping: 'root = if content() == "skip." { deleted() }'}]}`)
	got := map[string]bool{}
	for range 3 {
		read := in.read(1)
		got[bodiesOf(read.Batch)] = read.Joined
		read.Settle(nil)
	}
	if fmt.Sprint(got) != "map[abc:true d.:true vw.:true]" {
		t.Errorf("the batches are %v", got)
	}
	r.produce(1, "x y z")
	in.read(1).Settle([]bool{true})
	in.close()
	if got := fmt.Sprint(r.committed()); got != "map[0:4 1:3]" {
		t.Errorf("the commits are %s", got)
	}
	r.input("kafka", "topics: ['t:0'], consumer_group: g, batching: {count: 3, period: 10ms}").want("e")
}

func TestBatchThatIsCutShortIsNotCommitted(t *testing.T) {
	r := newRig(t, 1)
	r.produce(0, "a b")
	in := r.input("kafka", grouped+", batching: {count: 2, processors: [{sleep: {duration: 1h}}]}")
	ctx, cancel := context.WithCancel(r.ctx)
	go func() {
		defer cancel()
		own := in.Reader.(*reader)
		for isOut := false; !isOut && r.ctx.Err() == nil; time.Sleep(time.Millisecond) {
			own.change(func() { isOut = len(own.intake.uncommitted()) > 0 })
		}
	}()
	if _, err := in.Read(ctx, 1); err == nil {
		t.Fatal("it has read")
	}
	in.close()
	if got := r.committed()[0]; got != 0 {
		t.Errorf("the commit is %d", got)
	}
}

func TestMistakesInAnInputAreNamed(t *testing.T) {
	for config, want := range map[string]string{
		"kafka topics: [t]":                                        "need a consumer_group",
		"kafka topics: [t, 'u:0'], consumer_group: g":              "both whole topics",
		"kafka topics: ['t:0:5']":                                  "use kafka_franz",
		"kafka topics: [' ,']":                                     "topics is empty",
		"kafka topics: ['t:0'], checkpoint_limit: 0":               "at least 1",
		"kafka topics: ['t:0'], commit_period: 0s":                 "more than 0",
		"kafka topics: ['t:0'], sasl: {mechanism: OAUTHBEARER}":    "supervise.engine",
		"kafka topics: ['t:0'], batching: {period: soon}":          "soon",
		"kafka topics: ['t:0'], batching: {check: 'this.('}":       "check",
		"kafka_franz topics: ['t:0'], consumer_group: g":           "takes no consumer_group",
		"kafka_franz topics: ['('], regexp_topics: true":           "regular expression",
		"kafka_franz topics: [t], group_balancers: [fair]":         "cooperative_sticky, range",
		"kafka_franz topics: [t], fetch_max_bytes: much":           "give a size",
		"kafka_franz topics: [t], sasl: [{mechanism: SCRAM-MD-5}]": "SCRAM-SHA-256",
	} {
		kind, config, _ := strings.Cut(config, " ")
		if _, err := buildReader(kind, "127.0.0.1:1", config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s {%s} gives %v", kind, config, err)
		}
	}
}

func TestInputGoesOnWithATopicThatIsMadeAnew(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"member":            "kafka topics: [t, u], consumer_group: g, group: {heartbeat_interval: 100ms}",
		"cooperative":       "kafka_franz topics: [t, u], consumer_group: g, fetch_max_wait: 100ms",
		"listed partitions": "kafka topics: ['t:0', 'u:0'], consumer_group: g",
		"no group":          "kafka_franz topics: [t, u], fetch_max_wait: 100ms",
		"pattern":           "kafka_franz topics: ['^[tu]$'], regexp_topics: true, fetch_max_wait: 100ms",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			must(t, r.CreateTopic("u", 1, nil))
			must(t, r.broker.Produce(r.ctx, &kgo.Record{Topic: "u", Value: []byte("other")}))
			kind, config, _ := strings.Cut(config, " ")
			in := r.input(kind, config+", commit_period: 10ms")
			in.want("other")
			r.produce(0, "a b c")
			in.want("a b")
			late := in.read(1)
			if strings.Contains(config, "consumer_group") {
				r.eventually("a commit", func() bool { return r.committed()[0] == 2 })
			}
			must(t, r.DeleteTopic("t"))
			must(t, r.CreateTopic("t", 1, nil))
			r.produce(0, "v w x y z")
			in.want("v")
			late.Settle(nil)
			in.close()
			if got := r.committed()[0]; strings.Contains(config, "consumer_group") && got != 1 {
				t.Errorf("the commit is %d", got)
			}
		})
	}
}

func TestFetchThatIsRefusedIsMadeAgainAfterAPause(t *testing.T) {
	r, began := newRig(t, 1), time.Now()
	r.produce(0, "a")
	refusals := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	in := r.input("kafka", "topics: ['t:0']")
	r.eventually("some fetches", func() bool { return refusals.Hits() >= 10 })
	if hits, most := refusals.Hits(), 3+int(time.Since(began)/refetchPause); hits > most {
		t.Errorf("it has fetched %d times, where %d fit", hits, most)
	}
	refusals.Remove()
	in.want("a")
}
