package embedded

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	// maxBatchCount is the server's limit.
	maxBatchCount = 1000
	// maxBatchBytes bounds memory: the server holds a whole batch to commit it.
	maxBatchBytes = 8 << 20
	// minBatchCount is where a batch begins to pay for the syncs of staging it.
	minBatchCount = 8
)

// ErrTooLarge means that a message is over MaxRecord; a retry cannot help.
var ErrTooLarge = errors.New("too large for the store")

// PublishBatch stores msgs, which must all belong to one stream, in order.
// When it returns nil they are synced to disk; after an error some of the first
// may be stored. A message whose Nats-Msg-Id was seen before counts as stored.
//
// A stream with AllowAtomicPublish is synced per batch, any other per message.
func PublishBatch(ctx context.Context, js jetstream.JetStream, msgs []*nats.Msg) error {
	for _, msg := range msgs {
		if msg.Size() > MaxRecord {
			return fmt.Errorf("a message of %d bytes is %w, which takes %d", msg.Size(), ErrTooLarge, MaxRecord)
		}
	}
	for len(msgs) > 0 {
		n, size := 1, msgs[0].Size()
		for ; n < min(len(msgs), maxBatchCount) && size+msgs[n].Size() <= maxBatchBytes; n++ {
			size += msgs[n].Size()
		}
		if err := publish(ctx, js, msgs[:n]); err != nil {
			return err
		}
		msgs = msgs[n:]
	}
	return nil
}

func publish(ctx context.Context, js jetstream.JetStream, msgs []*nats.Msg) error {
	if len(msgs) >= minBatchCount {
		if _, err := jetstreamext.PublishMsgBatch(ctx, js, msgs); !refusedAsBatch(err) {
			return err
		}
	}
	for _, msg := range msgs {
		if _, err := js.PublishMsg(ctx, msg); err != nil {
			return err
		}
	}
	return nil
}

// refusedAsBatch reports whether the messages would be taken one by one.
func refusedAsBatch(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	if !ok {
		return false
	}
	code := server.ErrorIdentifier(refusal.ErrorCode)
	return code == server.JSAtomicPublishDisabledErr ||
		code == server.JSAtomicPublishContainsDuplicateMessageErr ||
		code == server.JSAtomicPublishTooManyInflight
}
