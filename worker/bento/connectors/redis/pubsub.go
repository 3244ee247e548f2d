package redis

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func pubsubInputSpec() *service.ConfigSpec {
	return specOf("Subscribes to channels, and gets each message at most once.",
		service.NewStringListField("channels").Description("The channels to subscribe to."),
		service.NewBoolField("use_patterns").Default(false).Description("Whether `channels` are globs."),
		replayField(),
	)
}

// mostReceived bounds, with roundBytes, what waits in a subscription. The rest waits in the server.
const mostReceived = 512

type pubsubReader struct {
	*client
	channels    []string
	arePatterns bool
	current     *subscription
}

func newPubsubReader(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
	f := &connector.Fields{ParsedConfig: conf}
	r := &pubsubReader{
		client:      newClient(f, host),
		channels:    connector.Get(f, f.FieldStringList, "channels"),
		arePatterns: f.Flag("use_patterns"),
	}
	if len(r.channels) == 0 {
		f.Fail(hint.New("channels is empty", "name a channel to subscribe to"))
	}
	return r, f.Err
}

func (r *pubsubReader) Connect(ctx context.Context) error {
	conn := r.library().Subscribe(ctx)
	subscribe, unsubscribe := conn.Subscribe, conn.Unsubscribe
	if r.arePatterns {
		subscribe, unsubscribe = conn.PSubscribe, conn.PUnsubscribe
	}
	err := subscribe(ctx, r.channels...)
	if err == nil { // It takes all of the channels or none.
		_, err = conn.ReceiveTimeout(ctx, r.options.ReadTimeout)
	}
	if err != nil {
		_ = conn.Close() // It is of no more use.
		return connector.Outage(err)
	}
	r.current = &subscription{conn: conn, received: make(chan []byte, mostReceived), room: make(chan struct{}, 1), closed: make(chan struct{})}
	// If this fails, so does the receiving.
	r.current.forgetDrain = context.AfterFunc(r.host.Reading(), func() { _ = unsubscribe(context.Background()) })
	go r.current.receive(r.host.Reading())
	return nil
}

func (r *pubsubReader) Read(ctx context.Context, most int) (connector.Messages, error) {
	batch, err := r.current.take(ctx, most, r.options.ReadTimeout)
	if err == nil || errors.Is(err, service.ErrEndOfInput) {
		return connector.Messages{Batch: batch}, err
	}
	r.current.close()
	if ctx.Err() == nil {
		r.host.Warn("the subscription has broken off, so what is published until it is back is lost")
	}
	return connector.Messages{}, connector.Outage(err)
}

func (r *pubsubReader) Close(ctx context.Context) error {
	if r.current != nil {
		r.current.close()
	}
	return r.client.Close(ctx)
}

// A subscription lasts as long as one connection.
type subscription struct {
	conn        *goredis.PubSub
	forgetDrain func() bool
	// received is closed after the last message, and then ended says why.
	received chan []byte
	ended    error
	// size is the bytes in received, and room tells that it has fallen.
	size atomic.Int64
	room chan struct{}
	// heard is set by all that the server sends.
	heard   atomic.Bool
	closed  chan struct{}
	closing sync.Once
}

func (s *subscription) receive(reading context.Context) {
	defer close(s.received)
	for s.ended == nil {
		// With a timeout, the library would go on in the middle of a message.
		got, err := s.conn.Receive(context.Background())
		s.heard.Store(true)
		switch got := got.(type) {
		case *goredis.Message:
			s.ended = s.put([]byte(got.Payload))
		case *goredis.Subscription:
			if got.Count == 0 {
				s.ended = service.ErrEndOfInput
			}
		default:
			// A ping that is forbidden is answered too. At a drain it may be the unsubscribing that is.
			if codeOf(err) != "NOPERM" || reading.Err() != nil {
				s.ended = err
			}
		}
	}
	_ = s.conn.Close() // Or the library would subscribe again, with nobody to receive.
}

func (s *subscription) put(body []byte) error {
	for s.size.Load() >= roundBytes {
		select {
		case <-s.room:
		case <-s.closed:
			return goredis.ErrClosed
		}
	}
	s.size.Add(int64(len(body)))
	select {
	case s.received <- body:
		return nil
	case <-s.closed:
		return goredis.ErrClosed
	}
}

// take waits for a message, and returns it with those behind it.
func (s *subscription) take(ctx context.Context, most int, patience time.Duration) (service.MessageBatch, error) {
	body, err := s.first(ctx, patience)
	if err != nil {
		return nil, err
	}
	count, size := min(most, 1+len(s.received)), len(body)
	batch := append(make(service.MessageBatch, 0, count), service.NewMessage(body))
	for len(batch) < count {
		body = <-s.received
		batch, size = append(batch, service.NewMessage(body)), size+len(body)
	}
	s.size.Add(int64(-size))
	select {
	case s.room <- struct{}{}:
	default:
	}
	return batch, nil
}

// first pings a server that is quiet, and gives up on one that stays so.
func (s *subscription) first(ctx context.Context, patience time.Duration) ([]byte, error) {
	for wait, pinged := longestBlock, false; ; {
		select {
		case body, ok := <-s.received:
			if !ok {
				return nil, s.ended
			}
			return body, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
		}
		if heard := s.heard.Swap(false); pinged && !heard {
			return nil, errors.New("the server does not answer")
		}
		_ = s.conn.Ping(ctx) // If this fails, so does the receiving.
		wait, pinged = patience, true
	}
}

func (s *subscription) close() {
	s.closing.Do(func() {
		s.forgetDrain()
		close(s.closed)
		_ = s.conn.Close() // It may be closed already.
	})
}
