package sql

import (
	"context"
	"fmt"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// A reader hands a result over as it arrives. Rows have no order that it could go on from, so one that is cut off starts again.
type reader struct {
	*database
	// query is made once: arguments that follow the clock would leave rows out the second time.
	query  *call
	stream *stream
	atHand service.MessageBatch
	ended  bool
}

func readerOf(readText textReader) func(*service.ParsedConfig, *connector.Host) (connector.Reader, error) {
	return func(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
		d, err := databaseOf(conf, host, readText)
		return &reader{database: d}, err
	}
}

func (r *reader) Connect(ctx context.Context) error {
	if r.stream != nil || r.ended {
		return nil
	}
	if r.query == nil {
		r.query = &r.template.calls(service.MessageBatch{service.NewMessage(nil)})[0]
	}
	if r.query.err != nil {
		r.end(r.query.err)
		return nil
	}
	if err := r.start(ctx); err != nil {
		return err
	}
	// A missing table shows at once, and then the gear is not ready. A slow query does not keep it from being so.
	briefly, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := r.await(briefly); connector.IsOutage(err) {
		return err
	}
	return nil
}

func (r *reader) start(ctx context.Context) error {
	ctx, stop := r.watch(ctx)
	defer stop()
	s, err := r.server.dial(ctx)
	if err != nil {
		return connector.Outage(causeOf(ctx, err))
	}
	err = r.setUp(ctx, s)
	if err == nil {
		err = s.allowPauses(ctx)
	}
	if err != nil && r.server.faultOf(err) == ofConnection {
		_ = s.Close() // It is broken.
		return connector.Outage(causeOf(ctx, err))
	}
	r.stream = startStream(s, *r.query)
	return nil
}

func (r *reader) Read(ctx context.Context, most int) (connector.Messages, error) {
	for len(r.atHand) == 0 {
		if r.ended {
			return connector.Messages{}, service.ErrEndOfInput
		}
		if err := r.await(ctx); err != nil {
			return connector.Messages{}, err
		}
	}
	count := min(most, len(r.atHand))
	batch := r.atHand[:count:count]
	r.atHand = r.atHand[count:]
	return connector.Messages{Batch: batch}, nil
}

// await waits for more rows, or their end.
func (r *reader) await(ctx context.Context) error {
	if r.stream == nil {
		return service.ErrNotConnected
	}
	watched, stop := r.watch(ctx)
	defer stop()
	var err error
	select {
	case r.atHand = <-r.stream.chunks:
		if r.atHand != nil {
			return nil
		}
		err = r.stream.err
	case <-watched.Done():
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = context.Cause(watched)
	}
	r.stopStream()
	if err != nil {
		err = r.server.faultOf(err).mark(err, false)
	}
	if connector.IsOutage(err) {
		return err
	}
	r.end(err)
	return nil
}

// end is also for an error that would come again, after the same rows.
func (r *reader) end(err error) {
	r.ended = true
	if err != nil {
		r.host.PassOver(fmt.Errorf("the query failed, and the rest of its rows are not read: %w", withoutValues(err)))
	}
}

// withoutValues gives only the code of an error whose text may quote a row.
func withoutValues(err error) error {
	if reply := postgresReply(err); reply != nil && postgresFault(reply) == ofData {
		return fmt.Errorf("the server refused a value (SQLSTATE %s)", reply.Code)
	}
	if reply := mysqlReply(err); reply != nil && mysqlFault(reply) == ofData {
		return fmt.Errorf("the server refused a value (error %d)", reply.Number)
	}
	return err
}

func (r *reader) stopStream() {
	if r.stream != nil {
		r.stream.stop()
		r.stream = nil
	}
}

func (r *reader) Close(ctx context.Context) error {
	r.stopStream()
	return r.database.Close(ctx)
}
