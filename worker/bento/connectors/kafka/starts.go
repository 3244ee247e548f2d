package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// atEnd is the protocol's name for the offset after a partition's last record.
const atEnd = -1

// startsOfListed returns where each listed partition begins.
func (r *reader) startsOfListed(ctx context.Context) (byTopic[kgo.Offset], error) {
	starts := byTopic[kgo.Offset]{}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = r.group
	for topic, partitions := range r.listed {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: slices.Collect(maps.Keys(partitions))})
		for number, offset := range partitions {
			start := r.start
			if offset != noOffset {
				start = kgo.NewOffset().At(offset)
			}
			put(starts, place{topic, number}, start)
		}
	}
	if r.group == "" {
		return starts, nil
	}
	response, err := request.RequestWith(ctx, r.client)
	if err == nil && response.ErrorCode != kerr.GroupIDNotFound.Code {
		err = kerr.ErrorForCode(response.ErrorCode)
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
				if p.Offset >= 0 {
					put(starts, place{topic.Topic, p.Partition}, kgo.NewOffset().At(p.Offset).WithEpoch(p.LeaderEpoch))
				}
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the offsets of consumer group %s: %w", r.group, err)
	}
	return r.fixStarts(ctx, starts)
}

// fixStarts commits the ends of the partitions that begin there. Otherwise whoever
// took one over before its first commit would begin at a later end, and skip records.
func (r *reader) fixStarts(ctx context.Context, starts byTopic[kgo.Offset]) (byTopic[kgo.Offset], error) {
	var fresh []place
	for topic, partitions := range starts {
		for number, start := range partitions {
			if start.EpochOffset().Offset == atEnd {
				fresh = append(fresh, place{topic, number})
			}
		}
	}
	ends, err := endsOf(ctx, r.client, fresh)
	if err == nil {
		err = r.commit(ctx, ends)
	}
	for topic, partitions := range ends {
		for number, end := range partitions {
			starts[topic][number] = kgo.NewOffset().At(end.Offset)
		}
	}
	return starts, err
}

// endsOf asks the partitions' leaders.
func endsOf(ctx context.Context, client *kgo.Client, places []place) (byTopic[kgo.EpochOffset], error) {
	if len(places) == 0 {
		return nil, nil
	}
	asked := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, at := range places {
		asked[at.topic] = append(asked[at.topic], kmsg.ListOffsetsRequestTopicPartition{Partition: at.number, CurrentLeaderEpoch: noEpoch, Timestamp: atEnd, MaxNumOffsets: 1})
	}
	request := kmsg.NewPtrListOffsetsRequest()
	for topic, partitions := range asked {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("a partition's leader does not answer: %w", err)
	}
	ends := byTopic[kgo.EpochOffset]{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			at := place{topic.Topic, p.Partition}
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("%v: %w", at, err)
			}
			put(ends, at, kgo.EpochOffset{Epoch: noEpoch, Offset: p.Offset})
		}
	}
	return ends, nil
}
