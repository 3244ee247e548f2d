package gateway

import (
	"bufio"
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// gearIdleTimeout is short because a worker that is leaving waits for us to hang up.
	// If it hung up itself, it could do so on a request that was just on its way.
	gearIdleTimeout = 100 * time.Millisecond
	// maxIdle is how many connections to one gear are kept.
	maxIdle = 256
)

// A gearConn is a connection to a gear, on which one request is made at a time.
type gearConn struct {
	net.Conn
	responses *bufio.Reader
	// beforeWait, if set, is called before each read from the socket.
	beforeWait func() error
	idleSince  time.Time
}

func (c *gearConn) Read(p []byte) (int, error) {
	if c.beforeWait != nil {
		if err := c.beforeWait(); err != nil {
			return 0, err
		}
	}
	return c.Conn.Read(p)
}

func (c *gearConn) hangUp() { _ = c.Close() }

// A pool keeps the idle connections to one gear.
type pool struct {
	dial func(context.Context) (net.Conn, error)

	mu sync.Mutex
	// idle has the oldest first. A sweep is due while sweeping is set.
	idle     []*gearConn
	sweeping bool
}

// take returns a connection, and whether it has been used before.
func (p *pool) take(ctx context.Context) (conn *gearConn, used bool, err error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		conn, p.idle[last] = p.idle[last], nil
		p.idle = p.idle[:last]
	}
	p.mu.Unlock()
	if conn != nil {
		return conn, true, nil
	}
	raw, err := p.dial(ctx)
	if err != nil {
		return nil, false, err
	}
	conn = &gearConn{Conn: raw}
	conn.responses = bufio.NewReader(conn)
	return conn, false, nil
}

func (p *pool) put(conn *gearConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) >= maxIdle {
		conn.hangUp()
		return
	}
	conn.idleSince = time.Now()
	p.idle = append(p.idle, conn)
	if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(gearIdleTimeout, p.sweep)
	}
}

func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	expired := 0
	for ; expired < len(p.idle) && time.Since(p.idle[expired].idleSince) >= gearIdleTimeout; expired++ {
		p.idle[expired].hangUp()
	}
	p.idle = slices.Delete(p.idle, 0, expired)
	p.sweeping = len(p.idle) > 0
	if p.sweeping {
		time.AfterFunc(gearIdleTimeout-time.Since(p.idle[0].idleSince), p.sweep)
	}
}
