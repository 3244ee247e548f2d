package nats

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	reconnectWait = 250 * time.Millisecond
	// A server that leaves so many pings unanswered is taken to be away.
	pingInterval, pingsUnanswered = 3 * time.Second, 3
	// redialPatience is how long a caller waits for a dial when the last one has failed.
	redialPatience = 250 * time.Millisecond
)

// A link is one component's connection. It dials when it is first needed, and the client then reconnects by itself.
type link struct {
	login login
	name  string
	// complaints has what the server objects to without hanging up.
	complaints complaints

	mu   sync.Mutex
	conn *nats.Conn
	// session is nil while the server is away, and failure then says why.
	session *session
	failure error
	// dialed is closed when the dial that is under way ends.
	dialed chan struct{}
	closed bool
}

// A session lasts from a handshake until the connection breaks. Subscriptions outlive it, but requests do not.
type session struct {
	*nats.Conn
	lost chan struct{}
}

func (s *session) isLost() bool {
	select {
	case <-s.lost:
		return true
	default:
		return false
	}
}

func newLink(f *connector.Fields, host *connector.Host) *link {
	return &link{login: loginOf(f), name: host.Label()}
}

// open returns the session, or an Outage.
func (l *link) open(ctx context.Context) (*session, error) {
	l.mu.Lock()
	if l.conn == nil && l.dialed == nil && !l.closed {
		l.dialed = make(chan struct{})
		go l.dial(l.dialed)
	}
	dialed, failedBefore := l.dialed, l.failure != nil
	l.mu.Unlock()
	if dialed != nil {
		wait := patience
		if failedBefore {
			wait = redialPatience
		}
		select {
		case <-dialed:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return l.current()
}

// current is open that neither dials nor waits.
func (l *link) current() (*session, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == nil {
		return nil, l.away(cmp.Or(l.failure, nats.ErrTimeout))
	}
	return l.session, nil
}

func (l *link) away(cause error) error {
	return connector.Outage(fmt.Errorf("no connection to %s: %w", strings.Join(l.login.hosts, ", "), cause))
}

// broken is the error of work that a session's end has cut short.
func (l *link) broken() error {
	if _, err := l.current(); err != nil {
		return err
	}
	return l.away(nats.ErrDisconnected)
}

func (l *link) dial(dialed chan struct{}) {
	defer close(dialed)
	// The client calls its handlers in order, and may do so before it has returned the connection.
	change := func(apply func()) {
		<-dialed
		l.mu.Lock()
		defer l.mu.Unlock()
		apply()
	}
	fail := func(conn *nats.Conn, err error) {
		change(func() {
			if conn == l.conn {
				l.end(err)
			}
		})
	}
	conn, err := l.login.connect(
		nats.Name(l.name), nats.Timeout(patience), nats.FlusherTimeout(patience), nats.SetCustomDialer(dialer{}),
		nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(pingsUnanswered),
		nats.MaxReconnects(-1), nats.ReconnectWait(reconnectWait), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1), // What cannot be sent now has to fail now.
		nats.DisconnectErrHandler(fail), nats.ReconnectErrHandler(fail),
		nats.ReconnectHandler(func(conn *nats.Conn) { change(func() { l.begin(conn) }) }),
		nats.ClosedHandler(func(conn *nats.Conn) {
			cause := conn.LastError()
			change(func() {
				if conn == l.conn {
					l.conn = nil
					l.end(cause)
				}
			})
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			l.complaints.tell(err)
			change(func() { l.failure = err })
		}),
	)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dialed = nil
	switch {
	case err != nil:
		l.failure = err
	case l.closed:
		go conn.Close()
	default:
		l.conn = conn
		l.begin(conn)
	}
}

func (l *link) begin(conn *nats.Conn) {
	if conn == l.conn {
		l.end(nil)
		l.session, l.failure = &session{Conn: conn, lost: make(chan struct{})}, nil
	}
}

func (l *link) end(cause error) {
	l.failure = cmp.Or(cause, l.failure, nats.ErrDisconnected)
	if l.session != nil {
		close(l.session.lost)
		l.session = nil
	}
}

// Ping reports whether the server answers.
func (l *link) Ping(ctx context.Context) error {
	s, err := l.open(ctx)
	if err != nil {
		return err
	}
	return l.flush(ctx, s.Conn)
}

// flush returns nil once the server has read all that was sent.
func (l *link) flush(ctx context.Context, conn *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if !conn.IsConnected() {
		return l.broken()
	}
	if err := conn.FlushWithContext(ctx); err != nil {
		return l.away(worded(err))
	}
	return nil
}

// Close hangs up.
func (l *link) Close(context.Context) error {
	l.mu.Lock()
	conn, connected := l.conn, l.session != nil
	l.conn, l.closed = nil, true
	l.end(nats.ErrConnectionClosed)
	l.mu.Unlock()
	if connected {
		conn.Close()
	} else {
		go conn.Close() // It waits for a handshake that is under way.
	}
	return nil
}

// dialer makes connections that end at a failed write. After one that timed out, the client would go on in the middle of a message.
type dialer struct{}

func (dialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return nil, err
	}
	return brittleConn{conn}, nil
}

type brittleConn struct{ net.Conn }

func (c brittleConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if err != nil {
		_ = c.Close() // err is the one that matters.
	}
	return n, err
}
