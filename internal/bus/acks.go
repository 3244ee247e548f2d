package bus

import (
	"context"
	"errors"
	"time"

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
			r.eachHeld(jetstream.Msg.InProgress)
		case <-ctx.Done():
			r.sendOutcomes()
			if !r.bus.IsEmbedded() {
				r.eachHeld(jetstream.Msg.Nak)
			}
			return
		}
	}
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
			err = msg.Ack()
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgAlreadyAckd) {
			break // The connection is down. These are sent when it is back.
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range outcomes[:sent] {
		delete(r.held, d.at)
	}
	r.outcome = append(r.outcome, outcomes[sent:]...)
}

func (r *Reader) eachHeld(tell func(jetstream.Msg) error) {
	var messages []jetstream.Msg
	r.mu.Lock()
	for _, d := range r.held {
		if msg := r.messageOf(d); msg != nil {
			messages = append(messages, msg)
		}
	}
	r.mu.Unlock()
	for _, msg := range messages {
		_ = tell(msg) // If this is lost, the message comes again and is known by its position.
	}
}

// Backlog asks the server how many messages on the wire are not yet settled.
func (r *Reader) Backlog(ctx context.Context) (backlog uint64, err error) {
	r.mu.Lock()
	stream := r.stream
	r.mu.Unlock()
	err = r.bus.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		consumer, err := js.Consumer(ctx, messageStream, r.consumer)
		if err != nil {
			return err
		}
		info := consumer.CachedInfo()
		backlog = info.NumPending + uint64(info.NumAckPending)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.backlog = backlog; stream.Equal(r.stream) {
			r.floor = info.AckFloor.Stream
		}
		return nil
	})
	return backlog, err
}

// Forget deletes the wire's consumer, for a wire that is no more.
func (r *Reader) Forget(ctx context.Context) error {
	return r.bus.do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		return js.DeleteConsumer(ctx, messageStream, r.consumer)
	})
}
