package sql

import (
	"context"
	stdsql "database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

type limits struct {
	idleTime, lifeTime time.Duration
	idle, open         int
}

func limitsOf(f *connector.Fields) limits {
	return limits{
		idleTime: connector.Optional(f, f.FieldDuration, "conn_max_idle_time"),
		lifeTime: connector.Optional(f, f.FieldDuration, "conn_max_life_time"),
		idle:     connector.Get(f, f.FieldInt, "conn_max_idle"),
		open:     connector.Optional(f, f.FieldInt, "conn_max_open"),
	}
}

// A pool lends sessions. It uses database/sql for the limits alone, since that cannot send many statements at once.
type pool struct{ db *stdsql.DB }

func newPool(s server, l limits) *pool {
	db := stdsql.OpenDB(dialer{s})
	db.SetConnMaxIdleTime(l.idleTime)
	db.SetConnMaxLifetime(l.lifeTime)
	db.SetMaxIdleConns(l.idle)
	db.SetMaxOpenConns(l.open)
	return &pool{db: db}
}

// with calls use if it gets a session, and closes that if use returns an error.
func (p *pool) with(ctx context.Context, use func(session) error) error {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		lent := raw.(*pooled)
		err := use(lent.session)
		lent.usedAt, lent.spoilt = time.Now(), err != nil
		return err
	})
}

func (p *pool) close() error { return p.db.Close() }

type dialer struct{ server server }

func (dialer) Driver() driver.Driver { return nil }

func (d dialer) Connect(ctx context.Context) (driver.Conn, error) {
	s, err := d.server.dial(ctx)
	if err != nil {
		return nil, err
	}
	return &pooled{session: s}, nil
}

type pooled struct {
	session
	usedAt time.Time
	spoilt bool
}

func (*pooled) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (*pooled) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
func (p *pooled) IsValid() bool                     { return !p.spoilt && p.reset() }

// ResetSession tries one that has lain idle. That a server has closed it meanwhile is no outage.
func (p *pooled) ResetSession(ctx context.Context) error {
	if time.Since(p.usedAt) < time.Second {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, doubtTime)
	defer cancel()
	if p.ping(ctx) != nil {
		return driver.ErrBadConn
	}
	return nil
}
