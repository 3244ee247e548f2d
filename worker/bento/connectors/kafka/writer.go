package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// graceTime lets the client give up first, since it knows why.
	graceTime = 2 * time.Second
	// mostTopics bounds the topics that one client has known. It keeps buffers for each, and asks about them all.
	mostTopics = 1000
)

var errClosed = errors.New("the output is closed")

// A writer sends one batch at a time, and nothing of it stays in the client once Write has returned.
// So no record can overtake one that is to be retried.
type writer struct {
	outputConfig
	// writing is held for a whole Write, and guards topics: those that the client has been given, and that exist if they are to be created.
	writing sync.Mutex
	topics  map[string]bool

	mu     sync.Mutex
	client *kgo.Client
	// down is set from a failure to reach any broker until a Ping does. Meanwhile writes fail at once, and a fallback has its full speed.
	down     error
	isClosed bool
}

func newWriter(config outputConfig) (connector.Writer, error) {
	config.options = append(config.options, kgo.ManualFlushing(), kgo.MaxBufferedRecords(math.MaxInt32), kgo.AllowIdempotentProduceCancellation(),
		kgo.ProduceRequestTimeout(config.timeout), kgo.RecordDeliveryTimeout(max(config.timeout, time.Second)))
	return &writer{outputConfig: config, topics: map[string]bool{}}, kgo.ValidateOpts(config.options...)
}

func (w *writer) connect() (_ *kgo.Client, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isClosed {
		return nil, errClosed
	}
	if w.client == nil {
		w.client, err = kgo.NewClient(w.options...)
	}
	return w.client, err
}

// disconnect fails whatever the client holds.
func (w *writer) disconnect() {
	w.mu.Lock()
	client := w.client
	w.client = nil
	w.mu.Unlock()
	if client != nil {
		client.Close()
	}
}

func (w *writer) setDown(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.down = err
}

func (w *writer) Ping(ctx context.Context) error {
	client, err := w.connect()
	if err == nil {
		err = ping(ctx, client)
	}
	if !errors.Is(err, kgo.ErrClientClosed) {
		w.setDown(err)
	}
	return connector.Outage(err)
}

func (w *writer) Write(ctx context.Context, batch service.MessageBatch) []error {
	w.writing.Lock()
	defer w.writing.Unlock()
	records, errs := w.layout.records(batch)
	indexes := make([]int, 0, len(batch))
	for i, err := range errs {
		if errs[i] = connector.Final(err); err == nil {
			indexes = append(indexes, i)
		}
	}
	_ = deliver(func(indexes []int) []error { return w.send(ctx, records, indexes) }, indexes, errs) // errs has it too.
	w.confirmPartitions(ctx, records, errs)
	if len(w.topics) > mostTopics || slices.ContainsFunc(errs, isOfLayout) {
		clear(w.topics)
		w.disconnect()
	}
	return connector.OrNil(errs)
}

// confirmPartitions lets a record fail for its partition only if the cluster lacks that now. The client may be minutes behind.
func (w *writer) confirmPartitions(ctx context.Context, records []kgo.Record, errs []error) {
	doubted := map[string][]int{}
	for i, err := range errs {
		if errors.Is(err, errNoPartition) {
			doubted[records[i].Topic] = append(doubted[records[i].Topic], i)
		}
	}
	if len(doubted) == 0 {
		return
	}
	var topics map[string]kmsg.MetadataResponseTopic
	client, err := w.connect()
	if err == nil {
		topics, err = describe(ctx, client, slices.Collect(maps.Keys(doubted))...)
	}
	for name, indexes := range doubted {
		failure := cmp.Or(err, kerr.ErrorForCode(topics[name].ErrorCode))
		for _, i := range indexes {
			if failure != nil || int(records[i].Partition) < len(topics[name].Partitions) {
				errs[i] = connector.Outage(fmt.Errorf("topic %q: %w", name, cmp.Or(failure, errNewPartition)))
			}
		}
	}
}

// send is a sender. The client holds the records until all are in it, so that a failure takes all later ones of its partition along.
func (w *writer) send(ctx context.Context, all []kgo.Record, indexes []int) []error {
	w.mu.Lock()
	down := w.down
	w.mu.Unlock()
	client, err := w.connect()
	if err := cmp.Or(down, err); err != nil {
		return connector.Each(len(indexes), err)
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer time.AfterFunc(w.timeout+graceTime, func() { giveUp(fmt.Errorf("no answer within %v", w.timeout)) }).Stop()
	defer time.AfterFunc(doubtTime, func() {
		if err := ping(ctx, client); err != nil {
			giveUp(err)
		}
	}).Stop()

	records := make([]kgo.Record, len(indexes)) // The client changes them, and they may have to go again.
	for i, index := range indexes {
		records[i] = all[index]
		if err := w.meet(ctx, client, records[i].Topic); err != nil {
			return connector.Each(len(indexes), err)
		}
	}
	errs := make([]error, len(records))
	var answered sync.WaitGroup
	answered.Add(len(records))
	for i := range records {
		client.Produce(context.Background(), &records[i], func(record *kgo.Record, err error) {
			errs[i] = explain(record, err)
			answered.Done()
		})
	}
	if client.Flush(ctx) == nil {
		answered.Wait()
		return errs
	}
	w.disconnect()
	answered.Wait()
	for i, err := range errs {
		if errors.Is(err, kgo.ErrClientClosed) {
			errs[i] = context.Cause(ctx)
			w.setDown(errs[i])
		}
	}
	return errs
}

func explain(record *kgo.Record, err error) error {
	if err == nil {
		return nil
	}
	if record.Context.Value(lacksPartition{}) != nil {
		err = errNoPartition
	}
	return fmt.Errorf("topic %q: %w", record.Topic, err)
}

// meet creates a topic when it is first written to, if the config asks for that.
func (w *writer) meet(ctx context.Context, client *kgo.Client, topic string) error {
	if w.topics[topic] {
		return nil
	}
	if w.newTopic != nil {
		if err := create(ctx, client, topic, *w.newTopic); err != nil {
			return fmt.Errorf("cannot create topic %q: %w", topic, err)
		}
	}
	w.topics[topic] = true
	return nil
}

func create(ctx context.Context, client *kgo.Client, name string, topic kmsg.CreateTopicsRequestTopic) error {
	// One who may not create topics is refused even those that exist.
	known, err := describe(ctx, client, name)
	if err != nil || len(known[name].Partitions) > 0 {
		return err
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	topic.Topic = name
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(ctx, client)
	if err != nil || len(response.Topics) == 0 || response.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

func (w *writer) Close(context.Context) error {
	w.mu.Lock()
	w.isClosed = true
	w.mu.Unlock()
	w.disconnect()
	return nil
}
