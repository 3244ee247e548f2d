package redis

import (
	"context"
	"errors"
	"math"
	"net"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
)

var errTooLong = errors.New("the reply is too long")

// A meter breaks off a client's reading after so many bytes.
type meter struct{ left atomic.Int64 }

// meterOn has to be called before the client is made.
func meterOn(options *goredis.UniversalOptions) *meter {
	m := new(meter)
	m.lift()
	dial := goredis.NewDialer(&goredis.Options{DialTimeout: options.DialTimeout, TLSConfig: options.TLSConfig})
	options.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return meteredConn{Conn: conn, meter: m}, nil
	}
	return m
}

func (m *meter) allow(bytes int64) { m.left.Store(bytes) }
func (m *meter) lift()             { m.allow(math.MaxInt64) }

type meteredConn struct {
	net.Conn
	meter *meter
}

func (c meteredConn) Read(p []byte) (int, error) {
	if c.meter.left.Load() <= 0 {
		return 0, errTooLong
	}
	n, err := c.Conn.Read(p)
	c.meter.left.Add(int64(-n))
	return n, err
}
