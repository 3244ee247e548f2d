package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A layout says how a message becomes a record. All but topic may be unset.
type layout struct {
	topic, key, partition *service.InterpolatedString
	// omitsEmptyKey takes an empty key for none, which is not hashed.
	omitsEmptyKey bool
	walkHeaders   func(*service.Message, func(key, value string) error) error
	static        []kgo.RecordHeader
}

func (l *layout) addStatic(headers map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(headers)) {
		l.static = append(l.static, kgo.RecordHeader{Key: key, Value: []byte(headers[key])})
	}
}

// records returns one for each message, or why it has none.
func (l *layout) records(batch service.MessageBatch) ([]kgo.Record, []error) {
	records, errs := make([]kgo.Record, len(batch)), make([]error, len(batch))
	topic, key, partition := connector.Interpolate(batch, l.topic), connector.Interpolate(batch, l.key), connector.Interpolate(batch, l.partition)
	var headers []kgo.RecordHeader
	addHeader := func(key, value string) error {
		headers = append(headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
		return nil
	}
	for i, msg := range batch {
		record := &records[i]
		if errs[i] = l.address(record, i, topic, key, partition); errs[i] != nil {
			continue
		}
		record.Value, errs[i] = valueOf(msg)
		headers = make([]kgo.RecordHeader, 0, len(headers)) // The last message's number is a good guess.
		if l.walkHeaders != nil {
			_ = l.walkHeaders(msg, addHeader) // Only addHeader could fail.
		}
		headers = append(headers, l.static...)
		record.Headers = headers
	}
	return records, errs
}

func (l *layout) address(record *kgo.Record, index int, topic, key, partition connector.Texts) (err error) {
	if record.Topic, err = topic(index); err != nil {
		return fmt.Errorf("topic: %w", err)
	}
	if key != nil {
		text, err := key(index)
		if err != nil {
			return fmt.Errorf("key: %w", err)
		}
		if text != "" || !l.omitsEmptyKey {
			record.Key = []byte(text)
		}
	}
	if partition != nil {
		text, err := partition(index)
		if err != nil {
			return fmt.Errorf("partition: %w", err)
		}
		number, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return errors.New("the partition has to be a whole number, 0 or more")
		}
		record.Partition = int32(number)
	}
	return checkTopic(record.Topic)
}

// valueOf returns nil for a tombstone. A wire does not tell no body from an empty one, so the metadata has to.
func valueOf(msg *service.Message) ([]byte, error) {
	body, err := msg.AsBytes()
	if err != nil || len(body) > 0 {
		return body, err
	}
	if isTombstone, _ := msg.MetaGet(tombstoneKey); isTombstone == "true" {
		return nil, nil
	}
	return []byte{}, nil
}

// lacksPartition is a key in the context of a record whose topic has fewer partitions than it asks for.
type lacksPartition struct{}

// manualPartitioner marks such a record, since the client's error for it has no type.
func manualPartitioner() kgo.Partitioner {
	return kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
		return func(record *kgo.Record, count int) int {
			if int(record.Partition) >= count {
				record.Context = context.WithValue(record.Context, lacksPartition{}, true)
			}
			return int(record.Partition)
		}
	})
}
