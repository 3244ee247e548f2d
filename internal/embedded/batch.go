package embedded

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	// maxBatchCount is the limit of a server that sets none.
	maxBatchCount = 1000
	// maxBatchBytes bounds memory: the server holds a whole batch to commit it.
	maxBatchBytes = 8 << 20
	// minBatchCount is where a batch begins to pay for the syncs of staging it.
	minBatchCount = 8
)

// ErrTooLarge means that a message is over MaxRecord; a retry cannot help.
var ErrTooLarge = errors.New("too large for the store")

// UnconfirmedError means that a cluster knows some messages' ids, and has not stored those messages.
// Its leader notes an id as the message arrives, and keeps it though the message is then refused, or lost for want of a quorum.
type UnconfirmedError struct {
	// Indexes are places among the messages that were given to Publish.
	Indexes []int
}

func (*UnconfirmedError) Error() string {
	return "the NATS cluster has seen the message and has not stored it, as happens without a quorum"
}

// Publisher stores messages, and learns from a server's refusals which batches it takes.
// The zero value works, and is safe for concurrent use.
type Publisher struct {
	// batchLimit is 0 until a batch has been too long.
	batchLimit atomic.Int64
	// noBatches is set for a server that takes no Nats-Msg-Id in a batch, as 2.12.0 does not.
	noBatches atomic.Bool
}

// Forget drops what was learnt, for the server may now be another.
func (p *Publisher) Forget() {
	p.batchLimit.Store(0)
	p.noBatches.Store(false)
}

// Publish stores msgs, which must all belong to one stream, in order, and
// returns how many of the first are stored for certain. A message counts as
// stored if the server names the sequence of an earlier one with its Nats-Msg-Id.
//
// With batches, which needs AllowAtomicPublish on the stream, a server that syncs
// does so once for each batch, and no message overtakes one that is refused.
// Otherwise the messages are sent without waiting for each other.
func (p *Publisher) Publish(ctx context.Context, js jetstream.JetStream, msgs []*nats.Msg, batches bool) (stored int, err error) {
	for _, msg := range msgs {
		if msg.Size() > MaxRecord {
			return 0, fmt.Errorf("a message of %d bytes is %w, which takes %d", msg.Size(), ErrTooLarge, MaxRecord)
		}
	}
	batches = batches && !p.noBatches.Load()
	most := maxBatchCount
	if limit := p.batchLimit.Load(); limit > 0 {
		most = int(limit)
	}
	for stored < len(msgs) && err == nil {
		end := stored + batchLength(msgs[stored:], most)
		if batches && end-stored < minBatchCount {
			end = stored + 1
		} else if batches {
			_, err = jetstreamext.PublishMsgBatch(ctx, js, msgs[stored:end])
			switch {
			case err == nil:
				stored = end
				continue
			case IsStreamFull(err):
				most, err = (end-stored)/2, nil // It may have room for the first few.
				continue
			case IsRefusal(err, server.JSAtomicPublishTooLargeBatchErrF):
				most, err = (end-stored)/2, nil
				p.batchLimit.Store(int64(most))
				continue
			case IsRefusal(err, server.JSAtomicPublishUnsupportedHeaderBatchErr):
				batches = false
				p.noBatches.Store(true)
			case !refusedAsBatch(err):
				return stored, err
			}
		}
		stored, err = publishEach(ctx, js, msgs[:end], stored)
	}
	return stored, err
}

// batchLength returns how many of the first messages make a batch: at least one.
func batchLength(msgs []*nats.Msg, most int) int {
	n, size := 1, msgs[0].Size()
	for ; n < min(len(msgs), most) && size+msgs[n].Size() <= maxBatchBytes; n++ {
		size += msgs[n].Size()
	}
	return n
}

// IsStreamFull reports whether a stream refused a message because of its own limits.
func IsStreamFull(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (refusal.Description == server.ErrMaxBytes.Error() || refusal.Description == server.ErrMaxMsgs.Error() ||
		refusal.Description == server.ErrMaxMsgsPerSubject.Error())
}

// IsRefusal reports whether err is a server's answer with one of the codes.
func IsRefusal(err error, codes ...server.ErrorIdentifier) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, server.ErrorIdentifier(refusal.ErrorCode))
}

// refusedAsBatch reports whether the messages would be taken one by one.
func refusedAsBatch(err error) bool {
	return IsRefusal(err, server.JSAtomicPublishDisabledErr, server.JSAtomicPublishContainsDuplicateMessageErr,
		server.JSAtomicPublishTooManyInflight, server.JSAtomicPublishIncompleteBatchErr)
}

// publishEach sends the messages from first on, and returns the index of the earliest that may not be stored.
func publishEach(ctx context.Context, js jetstream.JetStream, msgs []*nats.Msg, first int) (stored int, err error) {
	if len(msgs)-first == 1 {
		ack, err := js.PublishMsg(ctx, msgs[first])
		if isUnconfirmed(ack, err) {
			return first, &UnconfirmedError{Indexes: []int{first}}
		} else if err != nil {
			return first, err
		}
		return len(msgs), nil
	}
	futures := make([]jetstream.PubAckFuture, 0, len(msgs)-first)
	for i := first; i < len(msgs) && err == nil; i++ {
		// The client's own retries would reorder them, and it writes a reply subject into what it is given.
		msg := &nats.Msg{Subject: msgs[i].Subject, Header: msgs[i].Header, Data: msgs[i].Data}
		var future jetstream.PubAckFuture
		future, err = js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0))
		if err == nil {
			futures = append(futures, future)
		}
	}
	var unconfirmed []int
	for i, future := range futures {
		ack, err := awaitAck(ctx, future)
		if isUnconfirmed(ack, err) {
			unconfirmed = append(unconfirmed, first+i)
		} else if err != nil && unconfirmed == nil {
			return first + i, err
		}
	}
	if unconfirmed != nil {
		return unconfirmed[0], &UnconfirmedError{Indexes: unconfirmed}
	}
	return first + len(futures), err
}

func awaitAck(ctx context.Context, future jetstream.PubAckFuture) (*jetstream.PubAck, error) {
	select {
	case ack := <-future.Ok():
		return ack, nil
	case err := <-future.Err():
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// isUnconfirmed knows both forms of the answer: NATS 2.10 calls it a duplicate of sequence 0, and later versions an error.
func isUnconfirmed(ack *jetstream.PubAck, err error) bool {
	return (err == nil && ack.Sequence == 0) || IsRefusal(err, server.JSStreamDuplicateMessageConflict)
}
