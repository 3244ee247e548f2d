// Package generate is the generate input. It makes the engine's messages, and hands them over many at a time.
package generate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

const (
	// firstPause and longestPause bound the wait after a round that gave nothing.
	firstPause, longestPause = 100 * time.Millisecond, time.Second
	// gatherTime is the longest that a message waits for others to be made.
	gatherTime = 2 * time.Millisecond
)

// Leaf is one generate input.
type Leaf struct {
	feed *feed.Feed
	log  zerolog.Logger

	mapping          *bloblang.Executor
	onBlank          *service.MessageBatchBloblangExecutor
	interval         time.Duration
	count, batchSize int
	// keepsState and readsBatch say what the mapping may do.
	keepsState, readsBatch bool

	// key is that of its progress among the kept values, and identity all of the config which that depends on.
	key, identity string
	progress
	encoder note.Encoder
}

// New returns the input at c, or nil if it has to be left to the engine, which also says what is wrong with one.
func New(b *benthos.Builder, c tree.Component, key string, to *feed.Feed, log zerolog.Logger) *Leaf {
	conf, err := b.Fields(c.Path+".generate", c.Fields,
		service.NewBloblangField("mapping"), service.NewStringField("interval").Default("1s"),
		service.NewIntField("count").Default(0), service.NewIntField("batch_size").Default(1), service.NewAutoRetryNacksToggleField())
	if err != nil {
		return nil
	}
	mapping, mappingErr := conf.FieldBloblang("mapping")
	count, countErr := conf.FieldInt("count")
	batchSize, sizeErr := conf.FieldInt("batch_size")
	interval, intervalErr := Interval(c)
	if errors.Join(mappingErr, countErr, sizeErr, intervalErr) != nil || batchSize < 1 {
		return nil
	}
	text := tree.Text(c.Fields, "mapping")
	facts, sum := blobl.Mapping(text), sha256.Sum256(fmt.Appendf(nil, "%d %d %s", count, batchSize, text))
	return &Leaf{
		feed: to, log: log, mapping: mapping, interval: interval, count: count, batchSize: batchSize,
		onBlank:    service.MessageBatch{service.NewMessage(nil)}.BloblangExecutor(mapping),
		keepsState: keepsState(facts), readsBatch: facts.UsesBatch(),
		key: key, identity: fmt.Sprintf("%x", sum[:8]), encoder: note.Encoder{Route: to.Route},
	}
}

// Interval returns that of the generate input at c. A cron expression is an error.
func Interval(c tree.Component) (time.Duration, error) {
	switch interval := tree.Get(c.Fields, "interval"); {
	case interval == nil:
		return time.Second, nil
	case interval.Value == "":
		return 0, nil
	default:
		return time.ParseDuration(interval.Value)
	}
}

// Run makes messages until it has made them all, which it reports, or the session's reading ends.
func (l *Leaf) Run() (finished bool) {
	ctx := l.feed.Member.Reading(l.feed.Session)
	l.resume(ctx)
	var ticks <-chan time.Time
	if l.interval > 0 {
		ticker := time.NewTicker(l.interval)
		defer ticker.Stop()
		ticks = ticker.C
	}
	var items []proto.Item
	for pause := firstPause; !l.isDone(); {
		credit, err := l.feed.Credit(ctx)
		if err != nil {
			return false
		}
		var fruitless bool
		items, fruitless = l.gather(items[:0], credit)
		if len(items) > 0 {
			_ = l.feed.Emit(context.Background(), items, l.toKeep(), nil) // Only its context can make it fail.
			pause = firstPause
		}
		if fruitless && !l.isDone() {
			wait(ctx, time.After(pause))
			pause = min(pause*3/2, longestPause)
		}
		if ticks != nil && !l.isDone() {
			wait(ctx, ticks)
		}
	}
	return true
}

func wait(ctx context.Context, until <-chan time.Time) {
	select {
	case <-until:
	case <-ctx.Done():
	}
}

func (l *Leaf) isDone() bool { return l.count > 0 && l.made >= int64(l.count) }

// gather appends the batches that are due, up to about limit messages. It reports whether the last round gave none.
func (l *Leaf) gather(items []proto.Item, limit int) (_ []proto.Item, fruitless bool) {
	var batch service.MessageBatch
	for size, began := 0, time.Now(); ; {
		var err error
		batch, err = l.round(batch[:0])
		if err != nil {
			l.log.Error().Msg("Failed to read message") // The error may quote what was generated.
		}
		if err != nil || len(batch) == 0 {
			return items, true
		}
		for i, msg := range batch {
			item := l.encoder.Item(msg)
			item.Joins = i > 0
			items, size = append(items, item), size+len(item.Body)
		}
		isLate := l.rounds%8 == 0 && time.Since(began) > gatherTime
		if l.interval > 0 || l.isDone() || len(items) >= limit || size >= proto.BatchBytes || isLate {
			return items, false
		}
	}
}

// round makes one batch. As in the engine, the mapping runs on the batch so far, and an error spoils all of it.
func (l *Leaf) round(batch service.MessageBatch) (service.MessageBatch, error) {
	size := l.batchSize
	if l.count > 0 {
		size = min(size, l.count-int(l.made))
	}
	l.rounds++
	for range size {
		msg, err := l.executorFor(batch).Query(0)
		if err != nil {
			return batch, err
		}
		if msg != nil {
			batch = append(batch, msg)
			l.made++
		}
	}
	return batch, nil
}

// executorFor leaves out what the mapping cannot see, since an executor copies its batch.
func (l *Leaf) executorFor(batch service.MessageBatch) *service.MessageBatchBloblangExecutor {
	switch {
	case l.readsBatch:
		return batch.BloblangExecutor(l.mapping)
	case len(batch) > 0:
		return batch[:1].BloblangExecutor(l.mapping)
	}
	return l.onBlank
}

// Stop does nothing: the end of the session's reading stops it.
func (*Leaf) Stop(context.Context) {}

// Wait does nothing: there is nobody to acknowledge.
func (*Leaf) Wait() {}
