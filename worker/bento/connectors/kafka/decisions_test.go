package kafka

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

func isFinal(err error) bool { return errors.As(err, new(linked.FinalError)) }

// A tenure is a model of one partition, from when it is given to when it is taken away.
type tenure struct {
	fetched []int64
	given   int
	done    map[int64]bool
}

func TestMarkIsTheFirstRecordThatIsNotDone(t *testing.T) {
	type read struct {
		shares  []share
		offsets []int64
		of      []*tenure
	}
	rapid.Check(t, func(t *rapid.T) {
		in := intake{limit: rapid.IntRange(1, 8).Draw(t, "limit"), owned: map[place]*partition{}}
		count := rapid.IntRange(0, 3).Draw(t, "batch")
		in.batching, _ = newBatching(service.BatchPolicy{Count: count, Period: map[bool]string{true: "1s"}[count > 0]}, service.MockResources())
		tenures, now := map[*partition]*tenure{}, time.Unix(0, 0)
		var out []read
		pick := func(t *rapid.T) *partition { return in.own(place{"t", rapid.Int32Range(0, 2).Draw(t, "partition")}) }
		t.Repeat(map[string]func(*rapid.T){
			"fetch": func(t *rapid.T) {
				p := pick(t)
				if tenures[p] == nil {
					tenures[p] = &tenure{done: map[int64]bool{}}
				}
				for range rapid.IntRange(1, 6).Draw(t, "records") {
					m := tenures[p]
					offset := int64(3*len(m.fetched)) + rapid.Int64Range(0, 2).Draw(t, "gap")
					m.fetched = append(m.fetched, offset)
					in.add(p, []*kgo.Record{{Topic: "t", Partition: p.number, Offset: offset}})
				}
			},
			"revoke": func(t *rapid.T) { in.disown(pick(t)) },
			"wait":   func(*rapid.T) { now = now.Add(600 * time.Millisecond) },
			"read": func(t *rapid.T) {
				var r read
				var batch service.MessageBatch
				most := rapid.IntRange(1, 8).Draw(t, "most")
				if in.batching == nil {
					batch, r.shares = in.takeRecords(most)
				} else {
					batch, r.shares, _ = in.takeBatch(now)
					most = count
				}
				if len(batch) > most || (in.batching != nil && len(r.shares) > 1) {
					t.Fatalf("it read %d of %d partitions", len(batch), len(r.shares))
				}
				for _, msg := range batch {
					number, _ := msg.MetaGetMut("kafka_partition")
					offset, _ := msg.MetaGetMut("kafka_offset")
					m := tenures[in.owned[place{"t", int32(number.(int64))}]]
					if offset != m.fetched[m.given] {
						t.Fatalf("it read %d after %v", offset, m.fetched[:m.given])
					}
					m.given++
					r.offsets, r.of = append(r.offsets, offset.(int64)), append(r.of, m)
				}
				if batch != nil {
					out = append(out, r)
				}
			},
			"settle": func(t *rapid.T) {
				if len(out) == 0 {
					return
				}
				i := rapid.IntRange(0, len(out)-1).Draw(t, "read")
				r := out[i]
				out = slices.Delete(out, i, i+1)
				var refused []bool
				if rapid.IntRange(0, 5).Draw(t, "luck") == 5 {
					refused = rapid.SliceOfN(rapid.Bool(), len(r.offsets), len(r.offsets)).Draw(t, "refused")
				}
				in.settle(r.shares, refused)
				for i, offset := range r.offsets {
					r.of[i].done[offset] = refused == nil || (in.batching == nil && !refused[i])
				}
			},
			"": func(t *rapid.T) {
				waiting := 0
				for _, p := range in.ring {
					waiting += 128 * len(p.waiting)
					if p.ledger.out > in.limit+max(0, count-1) {
						t.Fatalf("%d are out", p.ledger.out)
					}
				}
				if waiting != in.waitingSize {
					t.Fatalf("%d bytes wait, and it counts %d", waiting, in.waitingSize)
				}
				for p, mark := range in.uncommitted() {
					m := tenures[p]
					first := slices.IndexFunc(m.fetched[:m.given], func(offset int64) bool { return !m.done[offset] })
					switch {
					case first < 0 && mark.Offset != m.fetched[m.given-1]+1:
						t.Fatalf("all of %v are done, and the mark is %d", m.fetched[:m.given], mark.Offset)
					case first >= 0 && mark.Offset > m.fetched[first]:
						t.Fatalf("the mark %d has passed %d", mark.Offset, m.fetched[first])
					}
				}
			},
		})
	})
}

func TestOpenBatchesAreBoundedInBytes(t *testing.T) {
	in := intake{limit: 1, owned: map[place]*partition{}}
	in.batching, _ = newBatching(service.BatchPolicy{Count: 1000}, service.MockResources())
	body, closed := make([]byte, 1<<20), 0
	for i := range int32(40) {
		in.add(in.own(place{"t", i}), []*kgo.Record{{Value: body}})
		batch, _, _ := in.takeBatch(time.Time{})
		closed += len(batch)
	}
	if in.openSize > openBytes || closed != 25 {
		t.Errorf("%d bytes are open, and %d records were closed", in.openSize, closed)
	}
}

func TestBadRecordsFailAloneAndNothingOvertakes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.SliceOfN(rapid.IntRange(0, 2), 1, 40).Draw(t, "partitions")
		bad := rapid.SliceOf(rapid.IntRange(0, 60)).Draw(t, "bad")
		calm := rapid.IntRange(0, 30).Draw(t, "requests before an outage")
		var stored, indexes []int
		for i := range partitions {
			indexes = append(indexes, i)
		}
		errs := make([]error, len(indexes))
		outage := deliver(func(sent []int) []error {
			results := make([]error, len(sent))
			for partition := range 3 {
				isOwn := func(index int) bool { return partitions[index] == partition }
				var err error
				calm--
				if calm == -1 {
					err = io.EOF
				} else if slices.ContainsFunc(sent, func(index int) bool { return isOwn(index) && slices.Contains(bad, index) }) {
					err = kerr.InvalidRecord
				}
				for i, index := range sent {
					if isOwn(index) && err == nil {
						stored = append(stored, index)
					} else if isOwn(index) {
						results[i] = err
					}
				}
			}
			return results
		}, indexes, errs)
		for i, err := range errs {
			isBad := slices.Contains(bad, i)
			if (err == nil) != slices.Contains(stored, i) || (isFinal(err) && !isBad) || (outage == nil && isFinal(err) != isBad) {
				t.Fatalf("record %d got %v, and %v are stored", i, err, stored)
			}
			overtakes := func(later int) bool { return later > i && partitions[later] == partitions[i] }
			if connector.IsOutage(err) && slices.ContainsFunc(stored, overtakes) {
				t.Fatalf("record %d is to be retried, and %v are stored", i, stored)
			}
			if at := slices.Index(stored, i); at >= 0 && (slices.ContainsFunc(stored[:at], overtakes) || slices.Contains(stored[at+1:], i)) {
				t.Fatalf("they are stored as %v", stored)
			}
		}
	})
}

func TestErrorsAreSortedByCodeAndNotByText(t *testing.T) {
	for err, want := range map[error]bool{
		fmt.Errorf("%w (bytes=9)", kerr.MessageTooLarge): true, kerr.InvalidRecord: true, errNoPartition: true,
		errors.New(kerr.MessageTooLarge.Error()): false, kerr.UnknownTopicOrPartition: false, kerr.TopicAuthorizationFailed: false,
		kerr.SaslAuthenticationFailed: false, kerr.NotEnoughReplicas: false, kgo.ErrRecordTimeout: false, context.Canceled: false,
	} {
		if isOfData(err) != want {
			t.Errorf("%v is sorted wrongly", err)
		}
	}
}

func TestTopicsNamePartitionsAndOffsets(t *testing.T) {
	s, err := parseTopics([]string{"a", "b:1-2:7", "b:0-1", "c:3"})
	if got := fmt.Sprint(s, err); got != "{[a] map[b:map[0:-1 1:7 2:7] c:map[3:-1]]} <nil>" {
		t.Error(got)
	}
	for _, items := range []string{":1", "a:", "a:x", "a:2-1", "a:-1", "a:1:", "a:1:-1", "a:1:2:3", "a:0-999999999", "a/b", "a a:0"} {
		if _, err := parseTopics(strings.Fields(items)); err == nil {
			t.Errorf("it takes %q", items)
		}
	}
}

func FuzzParseTopics(f *testing.F) {
	for _, seed := range []string{"a", "a:0-5", "a:1:10", "a:2147483647"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, item string) {
		s, err := parseTopics([]string{item})
		if err == nil && len(s.whole)+len(s.listed) != 1 {
			t.Errorf("it gives %v", s)
		}
	})
}
