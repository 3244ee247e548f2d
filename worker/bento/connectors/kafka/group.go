package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (r *reader) assigned(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	r.change(func() {
		r.joinErr = nil
		for topic, numbers := range topics {
			for _, number := range numbers {
				r.intake.own(place{topic, number})
			}
		}
	})
}

// revoked gives what is under way a little time, so that the next owner need not repeat it.
func (r *reader) revoked(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
	var leaving []*partition
	r.change(func() {
		leaving = r.ownedOf(topics)
		for _, p := range leaving {
			r.intake.release(p)
		}
	})
	if leaving != nil && r.running.Err() == nil {
		patience, cancel := context.WithTimeout(r.running, r.handOverTime)
		defer cancel()
		r.await(patience, func() bool {
			return !slices.ContainsFunc(leaving, func(p *partition) bool { return p.ledger.out > 0 })
		})
		r.commitWithin(ctx, answerTime)
	}
	r.lost(ctx, client, topics)
}

func (r *reader) lost(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	r.forget(func(at place) bool { return slices.Contains(topics[at.topic], at.number) })
}

// forget disowns partitions. What is settled of them later moves no commit.
func (r *reader) forget(isGone func(place) bool) {
	r.change(func() {
		for at, p := range r.intake.owned {
			if isGone(at) {
				r.intake.disown(p)
			}
		}
	})
	r.committing.Lock() // A commit that has their marks is not to be sent after the next join.
	defer r.committing.Unlock()
}

func (r *reader) ownedOf(topics map[string][]int32) (owned []*partition) {
	for topic, numbers := range topics {
		for _, number := range numbers {
			if p := r.intake.owned[place{topic, number}]; p != nil {
				owned = append(owned, p)
			}
		}
	}
	return owned
}

func (r *reader) commitRegularly() {
	ticker := time.NewTicker(r.commitPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.commitWithin(r.running, answerTime)
		case <-r.running.Done():
			return
		}
	}
}

// commitWithin commits the marks that have moved. If that fails, the next commit has them, or their records come again.
func (r *reader) commitWithin(ctx context.Context, patience time.Duration) {
	if r.group == "" {
		return
	}
	r.committing.Lock()
	defer r.committing.Unlock()
	r.mu.Lock()
	marks := r.intake.uncommitted()
	r.mu.Unlock()
	offsets := byTopic[kgo.EpochOffset]{}
	for p, mark := range marks {
		put(offsets, p.place, mark)
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := r.commit(limited, offsets)

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.commitErr = nil
		for p, mark := range marks {
			p.committed = mark
		}
	case ctx.Err() == nil && !isOfRebalance(err):
		if r.commitErr == nil {
			r.host.Logger().Warnf("Settled records may be read again: %v", r.host.Hide(err))
		}
		r.commitErr = err
	}
}

func (r *reader) commit(ctx context.Context, offsets byTopic[kgo.EpochOffset]) (err error) {
	if len(offsets) == 0 {
		return nil
	}
	var response *kmsg.OffsetCommitResponse
	if r.isMember() {
		r.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, got *kmsg.OffsetCommitResponse, failure error) {
			response, err = got, failure
		})
	} else {
		response, err = outsidersCommit(r.group, offsets).RequestWith(ctx, r.client)
	}
	if err == nil {
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	if err != nil {
		return fmt.Errorf("cannot commit to consumer group %s: %w", r.group, err)
	}
	return nil
}

// outsidersCommit is that of a reader that is no member. A broker takes it only while the group has none.
func outsidersCommit(group string, offsets byTopic[kgo.EpochOffset]) *kmsg.OffsetCommitRequest {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	for name, partitions := range offsets {
		topic := kmsg.OffsetCommitRequestTopic{Topic: name}
		for number, mark := range partitions {
			p := kmsg.NewOffsetCommitRequestTopicPartition()
			p.Partition, p.Offset, p.LeaderEpoch = number, mark.Offset, mark.Epoch
			topic.Partitions = append(topic.Partitions, p)
		}
		request.Topics = append(request.Topics, topic)
	}
	return request
}
