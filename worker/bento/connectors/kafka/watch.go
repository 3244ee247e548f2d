package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// watchPeriod is shorter than the quiet after which an outage counts as over.
const watchPeriod = 2 * time.Second

// watch finds out why no records come. The client only tries again, and says nothing.
func (r *reader) watch() {
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-r.running.Done():
			return
		}
		r.mu.Lock()
		isQuiet := !r.hasFetched
		r.hasFetched = false
		r.mu.Unlock()
		var err error
		if isQuiet {
			err = r.probe()
		}
		r.change(func() {
			r.trouble = cmp.Or(err, r.joinErr, r.commitErr)
			for _, p := range r.intake.ring {
				r.trouble = cmp.Or(r.trouble, p.stuck)
			}
		})
	}
}

func (r *reader) probe() error {
	if err := ping(r.running, r.client); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.running, answerTime)
	defer cancel()
	places, err := r.findPartitions(ctx)
	if err != nil || r.wasMissing {
		r.client.ForceMetadataRefresh() // The client would look for a missing topic only every few minutes.
	}
	r.wasMissing = err != nil
	if err != nil {
		return err
	}
	if r.isMember() {
		r.mu.Lock()
		places = slices.Collect(maps.Keys(r.intake.owned))
		r.mu.Unlock()
	}
	_, err = endsOf(ctx, r.client, places)
	return err
}

// findPartitions returns those of the selection that the cluster has, and an error if it lacks any.
func (r *reader) findPartitions(ctx context.Context) (found []place, err error) {
	topics, err := describe(ctx, r.client, slices.AppendSeq(slices.Clone(r.whole), maps.Keys(r.listed))...)
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		topic := topics[name]
		count := int32(len(topic.Partitions))
		if failure := kerr.ErrorForCode(topic.ErrorCode); failure != nil {
			err = cmp.Or(err, fmt.Errorf("topic %s: %w", name, failure))
			continue
		}
		for number := range count {
			if _, isListed := r.listed[name][number]; isListed || r.listed[name] == nil {
				found = append(found, place{name, number})
			}
		}
		for number := range r.listed[name] {
			if number >= count {
				err = cmp.Or(err, fmt.Errorf("%v: %w", place{name, number}, errNoPartition))
			}
		}
	}
	return found, err
}

// renewTopics goes over to each topic that has been deleted and made anew, which the client would refuse for ever.
// It is called between two polls, so no record of the one is booked as the other's.
func (r *reader) renewTopics(fetches kgo.Fetches) {
	unknown := map[string][16]byte{}
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			if slices.ContainsFunc(topic.Partitions, func(p kgo.FetchPartition) bool { return errors.Is(p.Err, kerr.UnknownTopicID) }) {
				unknown[topic.Topic] = topic.TopicID
			}
		}
	}
	topics, _ := describe(r.running, r.client, slices.Collect(maps.Keys(unknown))...) // The next fetch fails too.
	for name, topic := range topics {
		if old := unknown[name]; topic.ErrorCode == 0 && old != [16]byte{} && topic.TopicID != old {
			r.renew(name)
		}
	}
}

func (r *reader) renew(topic string) {
	r.host.Warn("topic " + topic + " has been deleted and made anew, so what was not read of the old one is lost")
	r.forget(func(at place) bool { return at.topic == topic })
	r.client.PurgeTopicsFromClient(topic)
	if r.listed[topic] == nil {
		r.client.AddConsumeTopics(topic) // A pattern finds it by itself.
	} else {
		starts := byTopic[kgo.Offset]{}
		for number := range r.listed[topic] {
			put(starts, place{topic, number}, kgo.NewOffset().AtStart())
		}
		r.client.AddConsumePartitions(starts)
	}
	r.client.ForceMetadataRefresh()
}
