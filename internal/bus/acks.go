package bus

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gearbox-project/gearbox/internal/pace"
)

// Acknowledge tells the server what has been settled, and that the rest is still
// being worked on, until ctx ends. It then hands back what is left.
func (r *Reader) Acknowledge(ctx context.Context) {
	renew := time.NewTicker(AckWait / 4)
	defer renew.Stop()
	for {
		select {
		case <-r.settled:
			r.sendOutcomes()
		case <-renew.C:
			r.sendOutcomes()
			for _, msg := range r.dueForRenewal() {
				_ = msg.InProgress() // If this is lost, the message comes again and is known by its position.
			}
		case <-ctx.Done():
			r.sendOutcomes()
			if !r.bus.IsEmbedded() {
				r.handBack()
			}
			r.confirm()
			return
		}
	}
}

// confirm waits until the server has acted on all that we have sent, which it does in order.
// An embedded one that is shut down sooner would deliver settled messages again.
func (r *Reader) confirm() {
	if r.lastAck == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	_ = r.bus.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.Conn().RequestWithContext(ctx, r.lastAck, server.AckProgress) // Of a settled message, it means nothing.
		return err
	})
}

// messageOf returns what to answer d through, or nil if its stream has gone: the same sequence now means another message.
func (r *Reader) messageOf(d *Delivery) jetstream.Msg {
	if !d.stream.Equal(r.stream) {
		return nil
	}
	return d.msg
}

func (r *Reader) sendOutcomes() {
	r.mu.Lock()
	outcomes := r.outcome
	messages := make([]jetstream.Msg, len(outcomes))
	for i, d := range outcomes {
		messages[i] = r.messageOf(d)
	}
	r.outcome = nil
	r.mu.Unlock()

	sent := 0
	for ; sent < len(outcomes); sent++ {
		var err error
		if d, msg := outcomes[sent], messages[sent]; msg != nil && d.refused {
			err = msg.NakWithDelay(pace.Delay(int(min(d.tries, 10)) + 3))
		} else if msg != nil {
			r.lastAck, err = msg.Reply(), msg.Ack()
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgAlreadyAckd) {
			break // The connection is down. These are sent when it is back.
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range outcomes[:sent] {
		if delete(r.held, d.at); !d.refused && !r.bus.IsEmbedded() && len(r.acked) < maxAcked {
			r.acked[d.at] = struct{}{}
		}
	}
	r.outcome = append(r.outcome, outcomes[sent:]...)
}

// dueForRenewal returns each held message at every second call, which is twice in an AckWait. Most are settled before that.
func (r *Reader) dueForRenewal() (due []jetstream.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range r.held {
		if msg := r.messageOf(d); msg != nil && d.aging {
			due = append(due, msg)
		}
		d.aging = !d.aging
	}
	return due
}

// handBack refuses all that is held, in order, for that is how it comes again.
func (r *Reader) handBack() {
	var messages []jetstream.Msg
	r.mu.Lock()
	for _, d := range slices.SortedFunc(maps.Values(r.held), func(a, b *Delivery) int { return cmp.Compare(a.at.sequence, b.at.sequence) }) {
		if msg := r.messageOf(d); msg != nil {
			messages = append(messages, msg)
		}
	}
	r.mu.Unlock()
	for _, msg := range messages {
		_ = msg.Nak() // If this is lost, the message comes again after AckWait.
	}
}

// Refresh asks the server how many messages on the wire are not yet settled, for State to tell.
func (r *Reader) Refresh(ctx context.Context) error {
	return r.bus.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		_, err := r.refresh(ctx, js)
		return err
	})
}

func (r *Reader) refresh(ctx context.Context, js jetstream.JetStream) (*jetstream.ConsumerInfo, error) {
	r.mu.Lock()
	stream := r.stream
	r.mu.Unlock()
	consumer, err := js.Consumer(ctx, messageStream, r.consumer)
	if err != nil {
		return nil, err
	}
	info := consumer.CachedInfo()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backlog = backlogOf(info)
	if stream.Equal(r.stream) {
		r.floor = info.AckFloor.Stream
		maps.DeleteFunc(r.acked, func(at position, _ struct{}) bool { return at.sequence <= r.floor })
	}
	return info, nil
}

// IsEmpty reports whether the server is known to have nothing unsettled of what was stored before the call.
func (r *Reader) IsEmpty(ctx context.Context) (empty bool) {
	_ = r.bus.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		info, err := r.refresh(ctx, js)
		if empty = err == nil && r.hasLeft(); empty || err != nil || info.NumPending > 0 || info.NumAckPending > 0 {
			return err
		}
		// A consumer hears of a message only some time after its publisher is told that it is stored.
		stream, err := js.Stream(ctx, messageStream)
		if err != nil {
			return err
		}
		last, err := stream.GetLastMsgForSubject(ctx, r.subject)
		empty = errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && last.Sequence <= info.Delivered.Stream
		return nil
	})
	return empty
}

// Forget deletes the wire's consumer, for a wire that is no more.
func (r *Reader) Forget(ctx context.Context) error {
	return r.bus.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		return js.DeleteConsumer(ctx, messageStream, r.consumer)
	})
}
