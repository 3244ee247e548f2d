package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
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
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range slices.AppendSeq(slices.Clone(r.whole), maps.Keys(r.listed)) {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	if request.Topics == nil {
		return nil, nil // A pattern may match nothing.
	}
	response, err := request.RequestWith(ctx, r.client)
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		if topic.Topic == nil {
			continue
		}
		name, count := *topic.Topic, int32(len(topic.Partitions))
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
