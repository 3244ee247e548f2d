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

// PublishBatch is Publish for a stream that allows atomic batches, and a caller that starts over after an error.
func PublishBatch(ctx context.Context, js jetstream.JetStream, msgs []*nats.Msg) error {
	_, err := Publish(ctx, js, msgs, true)
	return err
}

// Publish stores msgs, which must all belong to one stream, in order, and
// returns how many of the first are stored for certain. A message whose
// Nats-Msg-Id was seen before counts as stored.
//
// With atomic, which needs AllowAtomicPublish on the stream, a server that syncs
// does so once for each batch, and no message overtakes one that is refused.
// Otherwise the messages are sent without waiting for each other.
func Publish(ctx context.Context, js jetstream.JetStream, msgs []*nats.Msg, atomic bool) (stored int, err error) {
	for _, msg := range msgs {
		if msg.Size() > MaxRecord {
			return 0, fmt.Errorf("a message of %d bytes is %w, which takes %d", msg.Size(), ErrTooLarge, MaxRecord)
		}
	}
	for most := maxBatchCount; stored < len(msgs) && err == nil; {
		rest := msgs[stored:]
		n, size := 1, rest[0].Size()
		for ; n < min(len(rest), most) && size+rest[n].Size() <= maxBatchBytes; n++ {
			size += rest[n].Size()
		}
		if atomic && n < minBatchCount {
			n = 1
		} else if atomic {
			if _, err = jetstreamext.PublishMsgBatch(ctx, js, rest[:n]); err == nil {
				stored += n
				continue
			} else if IsStreamFull(err) {
				most, err = n/2, nil // It may have room for the first few.
				continue
			} else if !refusedAsBatch(err) {
				break
			}
		}
		n, err = publishEach(ctx, js, rest[:n])
		stored += n
	}
	return stored, err
}

// IsStreamFull reports whether a stream refused a message because of its own limits.
func IsStreamFull(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (refusal.Description == server.ErrMaxBytes.Error() || refusal.Description == server.ErrMaxMsgs.Error() ||
		refusal.Description == server.ErrMaxMsgsPerSubject.Error())
}

func publishEach(ctx context.Context, js jetstream.JetStream, msgs []*nats.Msg) (stored int, err error) {
	if len(msgs) == 1 {
		if _, err := js.PublishMsg(ctx, msgs[0]); err != nil {
			return 0, err
		}
		return 1, nil
	}
	acks := make([]jetstream.PubAckFuture, 0, len(msgs))
	for i := 0; i < len(msgs) && err == nil; i++ {
		// The client's own retries would reorder them, and it writes a reply subject into what it is given.
		msg := &nats.Msg{Subject: msgs[i].Subject, Header: msgs[i].Header, Data: msgs[i].Data}
		var ack jetstream.PubAckFuture
		if ack, err = js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0)); err == nil {
			acks = append(acks, ack)
		}
	}
	for i, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return i, err
		case <-ctx.Done():
			return i, ctx.Err()
		}
	}
	return len(acks), err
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
