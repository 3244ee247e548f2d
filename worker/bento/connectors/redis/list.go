package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func listInputSpec() *service.ConfigSpec {
	return specOf("Pops messages from a list, each at most once.",
		service.NewStringField("key").Description("The list."),
		replayField(),
		service.NewIntField("max_in_flight").Default(0).Advanced().Description("If above 0, the most messages that one request pops."),
		service.NewDurationField("timeout").Default("5s").Advanced().Description("How long one request waits for a message, up to a second."),
		service.NewStringEnumField("command", "blpop", "brpop").Default("blpop").Advanced().Description("Whether to pop from the head or from the tail."),
	)
}

// mostPopped is small, since a pop cannot be broken off, and a worker that dies takes it along.
const mostPopped = 64

// A listEnd has the words for the head or the tail.
type listEnd struct{ name, pop, push string }

type listReader struct {
	*client
	key    string
	end    listEnd
	block  time.Duration
	stride connector.Stride
	limit  int
	// settleLast is for the latest pop, which an engine that stops may drop without a word.
	settleLast func(refused []bool)
	lastCount  int
}

func newListReader(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
	f := &connector.Fields{ParsedConfig: conf}
	r := &listReader{
		client: newClient(f, host),
		key:    f.Text("key"),
		end:    listEnd{name: "left", pop: "lpop", push: "lpush"},
		stride: connector.Stride{Pace: pace},
		limit:  mostPopped,
	}
	if f.Text("command") == "brpop" {
		r.end = listEnd{name: "right", pop: "rpop", push: "rpush"}
	}
	if most := f.Number("max_in_flight"); most > 0 {
		r.limit = min(most, mostPopped)
	}
	r.block = r.blockTime(f)
	return r, f.Err
}

func (r *listReader) Connect(ctx context.Context) error {
	return connector.Outage(r.send(ctx, goredis.NewCmd(ctx, "llen", r.key)))
}

func (r *listReader) Read(ctx context.Context, most int) (connector.Messages, error) {
	if r.host.Reading().Err() != nil {
		return connector.Messages{}, service.ErrEndOfInput
	}
	command := goredis.NewStringSliceCmd(ctx, r.end.pop, r.key, r.stride.Next(time.Now(), min(most, r.limit)))
	err := r.send(ctx, command)
	if errors.Is(err, goredis.Nil) {
		return connector.Messages{}, r.awaitElement(ctx)
	}
	if mayHaveRun(err) {
		r.host.Warn("the server left a pop unanswered, so what that may have taken is lost")
	}
	if err != nil {
		return connector.Messages{}, connector.Outage(err)
	}
	popped, size := command.Val(), 0
	batch := make(service.MessageBatch, len(popped))
	for i, body := range popped {
		batch[i], size = service.NewMessage([]byte(body)), size+len(body)
	}
	r.stride.Took(time.Now(), len(popped), size)
	var settled sync.Once
	r.settleLast, r.lastCount = func(refused []bool) { settled.Do(func() { r.giveBack(popped, refused) }) }, len(popped)
	return connector.Messages{Batch: batch, Settle: r.settleLast}, nil
}

// awaitElement waits by moving the next element to where it is. Unlike a blocking pop, that can be given up with no loss.
func (r *listReader) awaitElement(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.host.Reading(), cancel)()
	err := r.await(ctx, goredis.NewCmd(ctx, "blmove", r.key, r.key, r.end.name, r.end.name, r.block.Seconds()))
	switch {
	case errors.Is(err, goredis.Nil), r.host.Reading().Err() != nil:
		return nil
	case codeOf(err) == "OOM": // A full server still lets us pop, and needs us to.
		select {
		case <-time.After(r.block / 10):
		case <-ctx.Done():
		}
		return nil
	}
	return connector.Outage(err)
}

// giveBack returns to the list what the gear has not taken.
func (r *listReader) giveBack(popped []string, refused []bool) {
	args := []any{r.end.push, r.key}
	for i, isRefused := range slices.Backward(refused) {
		if isRefused {
			args = append(args, popped[i])
		}
	}
	if len(args) == 2 {
		return
	}
	if err := r.send(context.Background(), goredis.NewCmd(context.Background(), args...)); err != nil {
		r.host.PassOver(fmt.Errorf("%d messages that were popped from %s and not taken could not be put back: %w", len(args)-2, r.key, err))
	}
}

func (r *listReader) Close(ctx context.Context) error {
	if r.settleLast != nil {
		r.settleLast(slices.Repeat([]bool{true}, r.lastCount))
	}
	return r.client.Close(ctx)
}
