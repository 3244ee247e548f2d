package kafka

import (
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"
)

const tombstoneKey = "kafka_tombstone_message"

// A metadataStyle says how a record becomes a message.
type metadataStyle struct {
	hasLag bool
	// lists makes each header a list of all its values. Otherwise the last one counts.
	lists bool
	// headersWin lets a header replace the metadata of the same name.
	headersWin bool
}

// message takes the offset after the partition's last record as end.
func (s metadataStyle) message(record *kgo.Record, end int64) *service.Message {
	msg := service.NewMessage(record.Value)
	if !s.headersWin {
		s.addHeaders(msg, record.Headers)
	}
	msg.MetaSetMut("kafka_key", string(record.Key))
	msg.MetaSetMut("kafka_topic", record.Topic)
	msg.MetaSetMut("kafka_partition", int64(record.Partition))
	msg.MetaSetMut("kafka_offset", record.Offset)
	msg.MetaSetMut("kafka_timestamp_unix", record.Timestamp.Unix())
	msg.MetaSetMut("kafka_timestamp_unix_ms", record.Timestamp.UnixMilli())
	msg.MetaSetMut(tombstoneKey, record.Value == nil)
	if s.hasLag {
		msg.MetaSetMut("kafka_lag", max(0, end-record.Offset-1))
	}
	if s.headersWin {
		s.addHeaders(msg, record.Headers)
	}
	return msg
}

func (s metadataStyle) addHeaders(msg *service.Message, headers []kgo.RecordHeader) {
	if !s.lists {
		for _, header := range headers {
			msg.MetaSetMut(header.Key, string(header.Value))
		}
		return
	}
	lists := make(map[string][]any, len(headers))
	for _, header := range headers {
		lists[header.Key] = append(lists[header.Key], string(header.Value))
	}
	for key, values := range lists {
		msg.MetaSetMut(key, values)
	}
}

// sizeOf is about what a record takes in memory.
func sizeOf(record *kgo.Record) int {
	size := 128 + len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += 40 + len(header.Key) + len(header.Value)
	}
	return size
}
