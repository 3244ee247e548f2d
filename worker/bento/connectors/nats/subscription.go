package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// The statuses of the messages that a server makes itself.
const (
	statusControl      = "100"
	statusNoMessages   = "404"
	statusExpired      = "408"
	statusConflict     = "409"
	statusNoResponders = "503"
)

func statusOf(msg *nats.Msg) string { return msg.Header.Get("Status") }

// The answers to a message that JetStream has delivered.
const (
	answerDone       = "+ACK"
	answerInProgress = "+WPI"
	answerRefused    = "-NAK"
)

func refusedFor(delay time.Duration) string {
	if delay <= 0 {
		return answerRefused
	}
	return fmt.Sprintf(`%s {"delay": %d}`, answerRefused, delay)
}

// subscribe leaves it to handle, which must not block, to bound what is kept. The client then drops nothing on its own.
func subscribe(conn *nats.Conn, subject, queue string, handle nats.MsgHandler) (*nats.Subscription, error) {
	sub, err := conn.QueueSubscribe(subject, queue, handle)
	if err != nil {
		return nil, err
	}
	return sub, sub.SetPendingLimits(-1, -1)
}

// A subscription is one that the server has accepted.
type subscription struct {
	*nats.Subscription
	link *link
	conn *nats.Conn
}

// subscribe returns an Outage unless the server accepts.
func (l *link) subscribe(ctx context.Context, s *session, subject, queue string, handle nats.MsgHandler) (*subscription, error) {
	earlier := s.LastError()
	inner, err := subscribe(s.Conn, subject, queue, handle)
	if err != nil {
		return nil, l.away(err)
	}
	sub := &subscription{Subscription: inner, link: l, conn: s.Conn}
	err = l.flush(ctx, s.Conn)
	if last := s.LastError(); err == nil && !errors.Is(last, earlier) {
		if denies(last, subject) {
			err = denied(last)
		} else if errors.Is(last, nats.ErrMaxSubscriptionsExceeded) {
			err = connector.Outage(last)
		}
	}
	if err != nil {
		_ = sub.Drain() // If that fails, it has ended already.
		return nil, err
	}
	return sub, nil
}

// isOn reports whether s, which may be nil, was made on that session's connection.
func (s *subscription) isOn(session *session) bool { return s != nil && s.conn == session.Conn }

// drain stops the server sending, and returns once all that it had sent is handled. s may be nil.
func (s *subscription) drain(ctx context.Context) {
	if s == nil {
		return
	}
	if _, err := s.link.current(); err != nil {
		go s.Drain() //nolint:errcheck // Nothing can be on its way, and this waits for a handshake.
		return
	}
	if s.Drain() != nil {
		return
	}
	_ = s.link.flush(ctx, s.conn) // Then no more will come either.
	handled := make(chan struct{})
	if s.conn.Barrier(func() { close(handled) }) == nil {
		<-handled
	}
}
