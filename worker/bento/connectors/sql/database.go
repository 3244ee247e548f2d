package sql

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func databaseFields() fields {
	return fields{
		service.NewStringField("driver"),
		service.NewStringField("dsn"),
		service.NewStringListField("init_files").Optional(),
		service.NewStringField("init_statement").Optional(),
		service.NewBoolField("init_verify_conn").Default(false),
		service.NewDurationField("conn_max_idle_time").Optional(),
		service.NewDurationField("conn_max_life_time").Optional(),
		service.NewIntField("conn_max_idle").Default(2),
		service.NewIntField("conn_max_open").Optional(),
	}
}

// A database is where one component runs its statement.
type database struct {
	host     *connector.Host
	server   server
	template template
	pool     *pool
	// spread is how many sessions one batch may use at once.
	spread int

	setupLock sync.Mutex
	// setup has the scripts that have yet to run.
	setup []script
}

type script struct{ name, text string }

func databaseOf(conf *service.ParsedConfig, host *connector.Host, readText textReader) (*database, error) {
	f := &connector.Fields{ParsedConfig: conf}
	server, err := serverAt(connector.Get(f, f.FieldString, "driver"), connector.Get(f, f.FieldString, "dsn"))
	if f.Err != nil {
		return nil, f.Err
	} else if err != nil {
		return nil, err
	}
	d := &database{host: host, server: server, template: readText(f, server), setup: setupOf(f, host.FS())}
	d.template.args = connector.Optional(f, f.FieldBloblang, "args_mapping")
	limits := limitsOf(f)
	if f.Err != nil {
		return nil, f.Err
	}
	d.pool, d.spread = newPool(server, limits), 1
	if d.template.onlyReads && !server.pipelines() {
		d.spread = max(1, limits.idle) // Any more would have to log in for each batch.
	}
	return d, nil
}

func setupOf(f *connector.Fields, files fs.FS) (setup []script) {
	paths, err := service.Globs(files, connector.Optional(f, f.FieldStringList, "init_files")...)
	for _, path := range paths {
		text, readErr := fs.ReadFile(files, path)
		setup, err = append(setup, script{name: path, text: string(text)}), errors.Join(err, readErr)
	}
	if err != nil {
		f.Err = errors.Join(f.Err, fmt.Errorf("init_files: %w", err))
	}
	if text := connector.Optional(f, f.FieldString, "init_statement"); text != "" {
		setup = append(setup, script{name: "init_statement", text: text})
	}
	return setup
}

// setUp runs the scripts, each until the server has answered it.
func (d *database) setUp(ctx context.Context, s session) error {
	d.setupLock.Lock()
	defer d.setupLock.Unlock()
	for ; len(d.setup) > 0; d.setup = d.setup[1:] {
		_, err := s.run(ctx, []*call{{statement: statement{text: d.setup[0].text}}})
		if err != nil && d.server.faultOf(err) == ofConnection {
			return err
		} else if err != nil {
			d.host.Warn(fmt.Sprintf("%s failed: %v", d.setup[0].name, d.host.Hide(err)))
		}
	}
	return nil
}

// run sets the err of each call.
func (d *database) run(ctx context.Context, calls []*call) {
	const fewestEach = 4
	var others sync.WaitGroup
	defer others.Wait()
	for sessions := min(d.spread, len(calls)/fewestEach); sessions > 1; sessions-- {
		share := calls[:len(calls)/sessions]
		calls = calls[len(share):]
		others.Go(func() { d.runOnOne(ctx, share) })
	}
	if len(calls) > 0 {
		d.runOnOne(ctx, calls)
	}
}

func (d *database) runOnOne(ctx context.Context, calls []*call) {
	ctx, stop := d.watch(ctx)
	defer stop()
	sent := false
	err := d.pool.with(ctx, func(s session) error {
		if err := d.setUp(ctx, s); err != nil {
			return err
		}
		sent = true
		// After a failover only a new connection finds the server that takes writes, so any outage closes this one.
		return runInOrder(calls, func(group []*call) (int, error) {
			failedAt, err := s.run(ctx, group)
			return failedAt, causeOf(ctx, err)
		}, d.server.faultOf, d.template.dynamic != nil)
	})
	if !sent {
		setErr(calls, connector.Outage(causeOf(ctx, err)))
	}
}

func (d *database) Ping(ctx context.Context) error {
	ctx, stop := d.watch(ctx)
	defer stop()
	return connector.Outage(causeOf(ctx, d.pool.with(ctx, func(s session) error {
		if err := s.ping(ctx); err != nil {
			return err
		}
		return d.setUp(ctx, s)
	})))
}

// doubtTime is how long a statement runs before it is asked whether the server is there, and the time between two such questions.
const doubtTime = 3 * time.Second

// watch returns a context that ends if the server stops answering. A deadline would also cut off a statement that is
// only slow or waits for a lock, and that again at each retry. So a second connection asks.
func (d *database) watch(ctx context.Context) (watched context.Context, stop func()) {
	watched, cancel := context.WithCancelCause(ctx)
	doubt := time.AfterFunc(doubtTime, func() {
		for watched.Err() == nil {
			s, err := d.server.dial(watched)
			if err == nil {
				_ = s.Close() // It has answered.
			} else if !isReply(err) {
				cancel(fmt.Errorf("the server does not answer: %w", err))
			}
			select {
			case <-time.After(doubtTime):
			case <-watched.Done():
			}
		}
	})
	return watched, func() {
		doubt.Stop()
		cancel(nil)
	}
}

// isReply reports whether err came from a server.
func isReply(err error) bool { return postgresReply(err) != nil || mysqlReply(err) != nil }

// causeOf returns why ctx has ended in place of the error that this led to.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (d *database) Close(context.Context) error { return d.pool.close() }
