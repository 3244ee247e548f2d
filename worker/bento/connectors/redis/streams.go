package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func streamsInputSpec() *service.ConfigSpec {
	return specOf("Reads streams as a member of a consumer group, and acknowledges each entry once it is settled.",
		service.NewStringField("body_key").Default("body").Description("The field that is the message. The others are its metadata."),
		service.NewStringListField("streams").Description("The streams to read."),
		replayField(),
		service.NewIntField("limit").Optional().Description("The most entries that one request takes from a stream. Without it that starts at 10, and follows the gear's pace."),
		service.NewStringField("client_id").Default("").Description("This consumer's name in the group."),
		service.NewStringField("consumer_group").Default("").Description("The group, which is made if it is missing."),
		service.NewBoolField("create_streams").Default(true).Advanced().Description("Whether a missing stream is made, or waited for."),
		service.NewBoolField("start_from_oldest").Default(true).Advanced().Description("Whether a new group starts at the first entry, or after the last."),
		service.NewDurationField("commit_period").Default("1s").Advanced().Description(noEffect),
		service.NewDurationField("timeout").Default("1s").Advanced().Description("How long one request waits for entries, up to a second."),
	)
}

const (
	firstEntries, mostEntries = 10, 512
	// longestReply is where a read of several entries is broken off. They are pending by then, and are fetched in smaller helpings.
	longestReply = 8 * roundBytes
	// rereadPause is how long a refused entry stays pending before it is read again.
	rereadPause = 2 * time.Second
	// The IDs with which XREADGROUP gives new entries, all that are pending, and none.
	idNew, idStart, idEnd = ">", "0", "9223372036854775807-0"
)

type streamsReader struct {
	*client
	streams                  []string
	group, consumer, bodyKey string
	makesStreams, fromOldest bool
	block                    time.Duration
	stride                   connector.Stride
	limit                    int
	meter                    *meter
	ledger                   *ledger

	// behind has the streams whose pending entries are yet to be gone through, and after is the place in the first.
	behind []string
	after  string
	// caughtUp is when the last of them was done.
	caughtUp time.Time
	// ready and readyIDs are what has been read and not yet returned.
	ready    service.MessageBatch
	readyIDs []entryID
}

func newStreamsReader(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
	f := &connector.Fields{ParsedConfig: conf}
	r := &streamsReader{
		client:       newClient(f, host),
		streams:      slices.Compact(slices.Sorted(slices.Values(connector.Get(f, f.FieldStringList, "streams")))),
		group:        f.Text("consumer_group"),
		consumer:     f.Text("client_id"),
		bodyKey:      f.Text("body_key"),
		makesStreams: f.Flag("create_streams"),
		fromOldest:   f.Flag("start_from_oldest"),
		stride:       connector.Stride{Pace: pace, Count: firstEntries},
		limit:        mostEntries,
	}
	if limit := connector.Optional(f, f.FieldInt, "limit"); limit > 0 {
		r.limit = min(limit, mostEntries)
	}
	if len(r.streams) == 0 {
		f.Fail(hint.New("streams is empty", "name a stream to read"))
	}
	r.block, r.meter, r.ledger = r.blockTime(f), meterOn(r.options), newLedger(r.acknowledge)
	return r, f.Err
}

func (r *streamsReader) Connect(ctx context.Context) error {
	// Looking first spares a server that is out of memory, or a user who may only read, a command that it would refuse.
	err := r.send(ctx, r.readCommand(ctx, r.streams, idEnd, 1))
	if codeOf(err) == "NOGROUP" {
		err = r.makeGroups(ctx)
	}
	if err == nil {
		err = r.ledger.flush()
	}
	r.rewind() // An earlier worker may have died, or a reply been lost.
	return connector.Outage(err)
}

func (r *streamsReader) makeGroups(ctx context.Context) error {
	for _, stream := range r.streams {
		args := []any{"xgroup", "create", stream, r.group, "$"}
		if r.fromOldest {
			args[4] = idStart
		}
		if r.makesStreams {
			args = append(args, "mkstream")
		}
		command := goredis.NewCmd(ctx, args...)
		command.SetFirstKeyPos(2)
		if err := r.send(ctx, command); err != nil && codeOf(err) != "BUSYGROUP" {
			return fmt.Errorf("stream %s: %w", stream, err)
		}
	}
	return nil
}

func (r *streamsReader) rewind() { r.behind, r.after = r.streams, idStart }

func (r *streamsReader) readCommand(ctx context.Context, streams []string, id string, count int) *goredis.XStreamSliceCmd {
	args := []any{"xreadgroup", "group", r.group, r.consumer, "count", count}
	if id == idNew {
		args = append(args, "block", r.block.Milliseconds())
	}
	args = append(args, "streams")
	firstKey := len(args)
	for _, stream := range streams {
		args = append(args, stream)
	}
	command := goredis.NewXStreamSliceCmd(ctx, append(args, slices.Repeat([]any{id}, len(streams))...)...)
	command.SetFirstKeyPos(int8(firstKey))
	return command
}

func (r *streamsReader) Read(ctx context.Context, most int) (connector.Messages, error) {
	if len(r.ready) == 0 {
		if err := r.fill(ctx); err != nil {
			return connector.Messages{}, connector.Outage(err)
		}
	}
	count := min(most, len(r.ready))
	batch, ids := r.ready[:count:count], r.readyIDs[:count:count]
	r.ready, r.readyIDs = r.ready[count:], r.readyIDs[count:]
	return connector.Messages{Batch: batch, Settle: func(refused []bool) { r.ledger.settle(ids, refused) }}, nil
}

// fill makes one request, which may bring nothing.
func (r *streamsReader) fill(ctx context.Context) error {
	if err := errors.Join(ctx.Err(), r.ledger.trouble()); err != nil {
		return err
	}
	if len(r.behind) == 0 && time.Since(r.caughtUp) >= rereadPause && r.ledger.takeRefusal() {
		r.rewind()
	}
	var err error
	if len(r.behind) > 0 {
		r.ledger.whileStill(func() { err = r.readPending(ctx) })
	} else {
		err = r.readNew(ctx)
	}
	if errors.Is(err, errTooLong) {
		r.stride.Count = 1
		if len(r.behind) == 0 {
			r.rewind()
		}
		return nil
	}
	return err
}

func (r *streamsReader) readNew(ctx context.Context) error {
	streams, err := r.fetch(ctx, r.streams, idNew)
	for _, stream := range streams {
		r.take(stream.Stream, stream.Messages)
	}
	return err
}

func (r *streamsReader) readPending(ctx context.Context) error {
	name := r.behind[0]
	streams, err := r.fetch(ctx, r.behind[:1], r.after)
	if err != nil {
		return err
	}
	if len(streams) == 0 || len(streams[0].Messages) == 0 {
		r.behind, r.after, r.caughtUp = r.behind[1:], idStart, time.Now()
		return nil
	}
	entries := streams[0].Messages
	r.after = entries[len(entries)-1].ID
	r.take(name, slices.DeleteFunc(entries, func(entry goredis.XMessage) bool { return r.ledger.holds(entryID{name, entry.ID}) }))
	return nil
}

func (r *streamsReader) fetch(ctx context.Context, streams []string, id string) ([]goredis.XStream, error) {
	count := r.stride.Next(time.Now(), r.limit)
	if count > 1 || id == idNew && len(streams) > 1 {
		r.meter.allow(longestReply)
		defer r.meter.lift()
	}
	command := r.readCommand(ctx, streams, id, count)
	if err := r.await(ctx, command); errors.Is(err, goredis.Nil) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	longest, size := 0, 0
	for _, stream := range command.Val() {
		longest = max(longest, len(stream.Messages))
		for _, entry := range stream.Messages {
			for key, value := range entry.Values {
				text, _ := value.(string)
				size += len(key) + len(text)
			}
		}
	}
	r.stride.Took(time.Now(), longest, size)
	return command.Val(), nil
}

// take makes entries ready.
func (r *streamsReader) take(stream string, entries []goredis.XMessage) {
	r.ready, r.readyIDs = slices.Grow(r.ready, len(entries)), slices.Grow(r.readyIDs, len(entries))
	first := len(r.readyIDs)
	var gone []entryID
	for _, entry := range entries {
		if entry.Values == nil {
			gone = append(gone, entryID{stream, entry.ID})
		} else {
			r.ready, r.readyIDs = append(r.ready, r.messageOf(entry)), append(r.readyIDs, entryID{stream, entry.ID})
		}
	}
	r.ledger.open(r.readyIDs[first:])
	if gone != nil {
		r.host.PassOver(fmt.Errorf("%d pending entries of stream %s, from %s on, were removed before they could be read again", len(gone), stream, gone[0].id))
		r.ledger.open(gone)
		r.ledger.settle(gone, nil)
	}
}

func (r *streamsReader) messageOf(entry goredis.XMessage) *service.Message {
	body, hasBody := entry.Values[r.bodyKey].(string)
	msg := service.NewMessage([]byte(body))
	msg.MetaSetMut("redis_stream", entry.ID)
	for key, value := range entry.Values {
		if key != r.bodyKey {
			msg.MetaSetMut(key, value)
		}
	}
	if !hasBody {
		msg.SetError(fmt.Errorf("the stream's entry has no field %q, which body_key names", r.bodyKey))
	}
	return msg
}

func (r *streamsReader) acknowledge(ids []entryID) error {
	ctx := context.Background()
	var commands []goredis.Cmder
	for len(ids) > 0 {
		stream := ids[0].stream
		args := append(make([]any, 0, 3+min(len(ids), mostEntries)), "xack", stream, r.group)
		for ; len(ids) > 0 && ids[0].stream == stream && len(args) < cap(args); ids = ids[1:] {
			args = append(args, ids[0].id)
		}
		commands = append(commands, goredis.NewCmd(ctx, args...))
	}
	return r.send(ctx, commands...)
}

func (r *streamsReader) Close(ctx context.Context) error {
	err := r.ledger.close()
	if err != nil {
		err = fmt.Errorf("some entries are not acknowledged, and will be read again: %w", err)
	}
	return errors.Join(err, r.client.Close(ctx))
}
