package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// closeTime is how long the last commit may take, and then leaving the group.
	closeTime = 3 * time.Second
	// refetchPause follows a poll that has only errors. A broker gives those at once, and the client would ask again at once.
	refetchPause = 100 * time.Millisecond
)

// A reader keeps one client through all outages, and so its places. The client's own goroutines
// keep it in its group, however long Read is not called.
type reader struct {
	inputConfig
	host *connector.Host
	// client is nil until the first Connect.
	client     *kgo.Client
	membership membership
	stride     connector.Stride
	// hasStarts is set once the listed partitions have been given to the client.
	hasStarts bool
	// wasMissing is set if the last probe did not find every partition.
	wasMissing bool
	// stop ends the goroutines, and abort whatever the client still waits for.
	running     context.Context
	stop, abort context.CancelFunc
	goroutines  sync.WaitGroup
	// committing keeps commits in order, and a partition from being given up during one.
	committing sync.Mutex

	mu     sync.Mutex
	intake intake
	// changed is closed and replaced at each change of what mu guards.
	changed chan struct{}
	// trouble is for the next Read that finds no records. The other two last until their causes end.
	trouble, joinErr, commitErr error
	// hasFetched is set if records have come since the last look at the cluster.
	hasFetched bool
}

func newReader(config inputConfig, host *connector.Host) (connector.Reader, error) {
	r := &reader{inputConfig: config, host: host, changed: make(chan struct{}), membership: membership{host: host, group: config.group}}
	r.stride = connector.Stride{Pace: 100 * time.Millisecond, Least: 4}
	r.running, r.stop = context.WithCancel(context.Background())
	r.intake = intake{limit: config.limit, metadata: config.metadata, owned: map[place]*partition{}}
	r.options = slices.Concat(config.options, r.consumerOptions())
	err := kgo.ValidateOpts(r.options...)
	if err == nil {
		r.intake.batching, err = newBatching(config.policy, host.Resources)
	}
	return r, err
}

func (r *reader) consumerOptions() []kgo.Opt {
	largestBatch := min(max(64<<20, 2*r.host.MaxMessage()), largestSize)
	options := []kgo.Opt{
		kgo.WithHooks(clientHooks{r}), kgo.ConsumeStartOffset(r.start), kgo.ConsumeResetOffset(r.start),
		kgo.MaxDecompressBatchBytes(largestBatch), kgo.BrokerMaxReadBytes(int32(min(2*largestBatch, largestSize))),
	}
	if r.patterns != nil {
		options = append(options, kgo.ConsumeRegex(), kgo.ConsumeTopics(r.patterns...))
	} else if r.whole != nil {
		options = append(options, kgo.ConsumeTopics(r.whole...))
	}
	if r.isMember() {
		return append(options, kgo.ConsumerGroup(r.group), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
			kgo.OnPartitionsAssigned(r.assigned), kgo.OnPartitionsRevoked(r.revoked), kgo.OnPartitionsLost(r.lost), kgo.AdjustFetchOffsetsFn(r.fixStarts))
	}
	// Later versions name topics by their ids, which the client looks up only for a member's commits.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.OffsetCommit), 9)
	return append(options, kgo.MaxVersions(versions))
}

// clientHooks are the client's calls on its reader.
type clientHooks struct{ r *reader }

// OnNewClient comes before the client begins to join its group, which kgo.NewClient's return does not.
func (h clientHooks) OnNewClient(client *kgo.Client) { h.r.client = client }

// OnBrokerWrite sees the request by which the client joins, whose answer may take as long as a rebalance.
func (h clientHooks) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == int16(kmsg.JoinGroup) || key == int16(kmsg.SyncGroup) {
		go h.r.membership.record(h.r.client)
	}
}

// Connect fails only if nothing can be read. Read tells of the topics that are missing beside others.
func (r *reader) Connect(ctx context.Context) error {
	if r.client == nil {
		life, abort := context.WithCancel(context.Background())
		r.abort = abort
		if _, err := kgo.NewClient(append(r.options, kgo.WithContext(life))...); err != nil {
			return err
		}
		r.goroutines.Go(r.fetch)
		r.goroutines.Go(r.watch)
		if r.group != "" {
			r.goroutines.Go(r.commitRegularly)
		}
	}
	if err := ping(ctx, r.client); err != nil {
		return connector.Outage(err)
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	if r.isMember() {
		r.membership.removeEarlier(ctx, r.client)
	}
	found, err := r.findPartitions(ctx)
	if err != nil && found == nil {
		return connector.Outage(err)
	}
	r.change(func() { r.trouble = nil })
	if len(r.listed) == 0 || r.hasStarts {
		return nil
	}
	starts, err := r.startsOfListed(ctx)
	if err == nil {
		r.client.AddConsumePartitions(starts)
		r.hasStarts = true
	}
	return connector.Outage(err)
}

// change runs with the lock, and wakes all who wait.
func (r *reader) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
	r.wake()
}

func (r *reader) wake() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// await returns once holds, which runs with the lock, or when ctx ends.
func (r *reader) await(ctx context.Context, holds func() bool) {
	for ctx.Err() == nil {
		r.mu.Lock()
		done, changed := holds(), r.changed
		r.mu.Unlock()
		if done {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// fetch moves records from the client to the intake. No partition changes hands between a poll and its booking.
func (r *reader) fetch() {
	for r.running.Err() == nil {
		fetches := r.client.PollFetches(r.running)
		if r.running.Err() == nil {
			r.change(func() { fetches.EachPartition(r.book) })
		}
		r.client.AllowRebalance()
		r.renewTopics(fetches)
		if fetches.Err() != nil && fetches.Empty() {
			select {
			case <-time.After(refetchPause):
			case <-r.running.Done():
			}
		}
		r.await(r.running, func() bool { return r.intake.waitingSize < readBytes })
	}
}

func (r *reader) book(fetched kgo.FetchTopicPartition) {
	at, err := place{fetched.Topic, fetched.Partition}, fetched.Err
	if len(fetched.Records) > 0 {
		p := r.intake.own(at)
		p.end, p.stuck, r.hasFetched = fetched.HighWatermark, nil, true
		r.intake.add(p, fetched.Records)
	}
	switch {
	case err == nil:
	case errors.As(err, new(*kgo.ErrDataLoss)):
		r.host.Logger().Warnf("The broker has lost records: %v", err)
	case errors.As(err, new(*kgo.ErrGroupSession)):
		r.joinErr = fmt.Errorf("consumer group %s: %w", r.group, err)
	default:
		r.trouble = fmt.Errorf("%v: %w", at, err)
		if at.number >= 0 && (r.needsCommit || errors.As(err, new(*kgo.ErrDecompressTooLarge))) {
			r.intake.own(at).stuck = r.trouble
		}
	}
}

func (r *reader) Read(ctx context.Context, most int) (connector.Messages, error) {
	most = r.stride.Next(time.Now(), most)
	for {
		read, shares, err := r.next(ctx, most)
		if err == nil && read.Joined {
			read.Batch, err = r.intake.batching.process(ctx, read.Batch)
		}
		switch {
		case err != nil && shares != nil:
			r.settle(shares, []bool{true})
			return connector.Messages{}, err
		case err != nil:
			return connector.Messages{}, err
		case len(read.Batch) > 0:
			r.stride.Took(time.Now(), len(read.Batch), 0)
			read.Settle = func(refused []bool) { r.settle(shares, refused) }
			return read, nil
		}
		r.settle(shares, nil) // The policy's processors have filtered it.
	}
}

// next waits for records or a batch, or for trouble.
func (r *reader) next(ctx context.Context, most int) (read connector.Messages, shares []share, err error) {
	read.Joined = r.intake.batching != nil
	for ctx.Err() == nil {
		var due time.Time
		r.mu.Lock()
		before := r.intake.waitingSize
		if read.Joined {
			read.Batch, shares, due = r.intake.takeBatch(time.Now())
		} else {
			read.Batch, shares = r.intake.takeRecords(most)
		}
		if before >= readBytes && r.intake.waitingSize < readBytes {
			r.wake()
		}
		if shares == nil {
			err, r.trouble = r.trouble, nil
		}
		changed := r.changed
		r.mu.Unlock()
		if shares != nil || err != nil {
			return read, shares, connector.Outage(err)
		}
		var periodEnds <-chan time.Time
		if !due.IsZero() {
			periodEnds = time.After(time.Until(due))
		}
		select {
		case <-changed:
		case <-periodEnds:
		case <-ctx.Done():
		}
	}
	return read, nil, ctx.Err()
}

func (r *reader) settle(shares []share, refused []bool) {
	r.change(func() {
		for _, p := range r.intake.settle(shares, refused) {
			if r.group != "" {
				r.host.Logger().Warnf("A record was refused, so commits of %v stay at offset %d. Whoever reads it next begins there", p.place, p.ledger.mark.Offset)
			}
		}
	})
}

func (r *reader) Close(ctx context.Context) (err error) {
	r.stop()
	if r.client != nil {
		r.commitWithin(ctx, closeTime)
		leaving, cancel := context.WithTimeout(ctx, closeTime)
		defer cancel()
		if r.isMember() && r.client.LeaveGroupContext(leaving) == nil {
			r.membership.forget()
		}
		r.abort()
		r.client.CloseAllowingRebalance()
		r.goroutines.Wait()
	}
	if r.intake.batching != nil {
		err = r.intake.batching.processors.Close(ctx)
	}
	return err
}
