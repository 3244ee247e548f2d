package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func streamInputSpec() *service.ConfigSpec {
	return specOf("Reads a JetStream stream, and acknowledges each message once it is settled.",
		service.NewStringField("subject").Optional(),
		service.NewStringField("stream").Optional(),
		service.NewStringField("durable").Optional(),
		service.NewStringField("queue").Optional(),
		service.NewBoolField("bind").Optional(),
		service.NewStringEnumField("deliver", slices.Sorted(maps.Keys(deliverPolicies))...).Default("all"),
		service.NewStringField("ack_wait").Default("30s").Advanced(),
		service.NewIntField("max_ack_pending").Default(1024).Advanced(),
	)
}

// A streamReader hands over what a consumer delivers. The talking to the server is in tend.go, and goes on while the gear is held up.
type streamReader struct {
	host gear
	link *link
	plan consumerPlan
	// placeKey is what the gear keeps a temporary consumer's place under.
	placeKey string
	// arrived wakes Read, and due wakes tend.
	arrived, due signal
	// stopTending is nil until the first Connect that succeeds.
	stopTending  context.CancelFunc
	tending      sync.WaitGroup
	subscription *subscription
	// lastDone is where the latest acknowledgement was sent.
	lastDone string

	mu       sync.Mutex
	ledger   ledger
	demand   demand
	consumer *consumer
	// conn is that of subscription, or nil if there is none. Pulls are answered on inbox.N.
	conn  *nats.Conn
	inbox string
	pull  *pull
	pulls uint64
	// fault stops the pulls until the next Connect.
	fault error
}

func newStreamReader(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
	f := &connector.Fields{ParsedConfig: conf}
	r := &streamReader{host: host, link: newLink(f, host), plan: planOf(f), arrived: newSignal(), due: newSignal()}
	r.placeKey = fmt.Sprintf("nats_jetstream %q %q %d", r.link.login.hosts, []string{host.Label(), r.plan.stream, r.plan.config.FilterSubject}, r.plan.config.DeliverPolicy)
	r.link.complaints.listen(func(complaint error) {
		if errors.Is(complaint, nats.ErrPermissionViolation) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.fail(denied(complaint))
		}
	})
	return r, f.Err
}

// fail needs the lock.
func (r *streamReader) fail(err error) {
	if r.fault == nil && r.consumer != nil {
		r.fault = connector.Outage(fmt.Errorf("consumer %s of stream %s: %w", r.consumer.Name, r.consumer.Stream, err))
		r.arrived.raise()
	}
}

func (r *streamReader) Connect(ctx context.Context) error {
	s, err := r.link.open(ctx)
	if err != nil {
		return err
	}
	r.unsubscribe(ctx)
	r.mu.Lock()
	earlier := r.consumer
	r.mu.Unlock()
	c, err := r.plan.attach(ctx, s.Conn, earlier, decodePlace(r.host.Kept()[r.placeKey]))
	if err != nil {
		return connector.Outage(err)
	}
	if c.PushBound && c.Config.DeliverGroup == "" {
		return connector.Outage(hint.Wrap(fmt.Errorf("push consumer %s has a reader already", c.Name),
			"stop the other reader, or use a consumer that pulls or has a queue"))
	}
	r.keepPlace(c)

	inbox := nats.NewInbox() + "."
	subject, queue := inbox+"*", ""
	if c.isPushed() {
		subject, queue = c.Config.DeliverSubject, c.Config.DeliverGroup
	}
	r.mu.Lock()
	if earlier != nil && !earlier.Created.Equal(c.Created) {
		r.ledger = ledger{}
	}
	r.consumer, r.inbox, r.fault = c, inbox, nil
	r.mu.Unlock()
	r.subscription, err = r.link.subscribe(ctx, s, subject, queue, r.receive)
	if err != nil {
		return err
	}
	r.mu.Lock()
	r.conn = s.Conn
	r.mu.Unlock()

	if r.stopTending == nil {
		var open context.Context
		open, r.stopTending = context.WithCancel(context.Background())
		r.tending.Go(func() { r.tend(open) })
		r.tending.Go(func() { r.inspect(open) })
	}
	r.due.raise()
	return nil
}

func (r *streamReader) keepPlace(c *consumer) {
	if r.plan.isTemporary() {
		r.host.Keep(r.placeKey, c.place().encode())
	}
}

func (r *streamReader) unsubscribe(ctx context.Context) {
	r.mu.Lock()
	r.conn, r.pull = nil, nil
	r.mu.Unlock()
	r.subscription.drain(ctx)
	r.subscription = nil
}

func (r *streamReader) receive(msg *nats.Msg) {
	stamp, isDelivery := parseStamp(msg.Reply)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case isDelivery:
		r.ledger.receive(msg, stamp, time.Now())
		r.arrived.raise()
		if r.pull == nil || !r.pull.count(msg) {
			return
		}
		r.pull = nil
	case statusOf(msg) == statusControl:
		// Flow control. The ledger has bounds of its own.
		for _, to := range []string{msg.Reply, msg.Header.Get("Nats-Consumer-Stalled")} {
			if to != "" {
				r.ledger.owed = append(r.ledger.owed, answer{to: to})
			}
		}
	case r.pull != nil && msg.Subject == r.pull.reply:
		if err := r.pull.endedBy(msg); err != nil {
			r.fail(err)
		}
		r.pull = nil
	}
	r.due.raise()
}

func (r *streamReader) Read(ctx context.Context, most int) (connector.Messages, error) {
	for {
		s, away := r.link.current()
		r.mu.Lock()
		taken, fault, conn := r.ledger.take(most), r.fault, r.conn
		r.demand.add(len(taken), time.Now())
		r.mu.Unlock()
		r.due.raise()
		switch {
		case len(taken) > 0:
			return r.messagesOf(ctx, taken), nil
		case away != nil:
			return connector.Messages{}, away
		case fault != nil:
			return connector.Messages{}, fault
		case s.Conn != conn:
			return connector.Messages{}, r.link.broken()
		}
		select {
		case <-r.arrived:
		case <-s.lost:
		case <-ctx.Done():
			return connector.Messages{}, ctx.Err()
		}
	}
}

func (r *streamReader) messagesOf(ctx context.Context, taken []arrival) connector.Messages {
	if last := &taken[len(taken)-1]; last.msg == nil {
		var err error
		if last.msg, err = r.fetch(ctx, last.stamp.sequence); err != nil {
			r.host.Logger().Debugf("Message %d will be delivered again: %v", last.stamp.sequence, r.host.Hide(err))
			r.settle([]*delivery{last.of}, []bool{true})
			taken = taken[:len(taken)-1]
		}
	}
	batch, deliveries := make(service.MessageBatch, len(taken)), make([]*delivery, len(taken))
	for i, a := range taken {
		batch[i], deliveries[i] = a.message(), a.of
	}
	return connector.Messages{Batch: batch, Settle: func(refused []bool) { r.settle(deliveries, refused) }}
}

// message has no metadata that would be empty.
func (a arrival) message() *service.Message {
	out := service.NewMessage(a.msg.Data)
	out.MetaSet("nats_subject", a.msg.Subject)
	out.MetaSet("nats_sequence_stream", a.stamp.streamSequence)
	out.MetaSet("nats_sequence_consumer", a.stamp.consumerSequence)
	out.MetaSet("nats_num_delivered", a.stamp.deliveries)
	out.MetaSet("nats_num_pending", a.stamp.pending)
	out.MetaSet("nats_domain", a.stamp.domain)
	out.MetaSet("nats_timestamp_unix_nano", a.stamp.storedAt)
	for name := range a.msg.Header {
		if value := a.msg.Header.Get(name); value != "" {
			out.MetaSet(name, value)
		}
	}
	return out
}

// fetch gets a message that a push consumer sent when there was no room. To ask the stream for it is no redelivery.
func (r *streamReader) fetch(ctx context.Context, sequence uint64) (*nats.Msg, error) {
	s, err := r.link.current()
	if err != nil {
		return nil, err
	}
	js, err := s.JetStream() // The newer API adds headers.
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	stream := r.consumer.Stream
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stored, err := js.GetMsg(stream, sequence, nats.Context(ctx))
	if err != nil {
		return nil, err
	}
	return &nats.Msg{Subject: stored.Subject, Header: stored.Header, Data: stored.Data}, nil
}

func (r *streamReader) settle(deliveries []*delivery, refused []bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, d := range deliveries {
		switch {
		case refused == nil || !refused[i]:
			r.ledger.settle(d, answerDone)
		case r.host.Reading().Err() == nil:
			r.ledger.settle(d, d.refusal())
		default: // Close hands it back, in order with those that were never read.
		}
	}
	r.due.raise()
}

func (r *streamReader) Close(ctx context.Context) error {
	if r.stopTending != nil {
		r.stopTending()
		r.tending.Wait()
		r.stopTending = nil
		r.unsubscribe(ctx)
		if err := r.takeLeave(ctx); err != nil {
			r.host.Logger().Warnf("The last messages may be delivered again: %v", r.host.Hide(err))
		}
	}
	return r.link.Close(ctx)
}

// takeLeave answers all that is left, and removes a temporary consumer.
func (r *streamReader) takeLeave(ctx context.Context) error {
	r.mu.Lock()
	r.ledger.handBack()
	c := r.consumer
	r.mu.Unlock()
	s, err := r.link.current()
	if err != nil {
		return err
	}
	if err := r.sendOwed(s); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if r.lastDone != "" {
		// The server takes acknowledgements in order, so its reply to one vouches for all.
		if _, err := s.RequestWithContext(ctx, r.lastDone, []byte(answerDone)); err != nil && !errors.Is(err, nats.ErrNoResponders) {
			return worded(err)
		}
	}
	if js, err := jetstream.New(s.Conn); err == nil && r.plan.isTemporary() {
		if info, err := lookUp(ctx, js, c.Stream, c.Name); err == nil {
			r.keepPlace(&consumer{ConsumerInfo: info, streamCreated: c.streamCreated})
		}
		_ = js.DeleteConsumer(ctx, c.Stream, c.Name) // Otherwise the server does so later.
	}
	return r.link.flush(ctx, s.Conn)
}
