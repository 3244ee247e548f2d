package sql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A postgresSession sends a group as a pipeline with a statement for each call. One statement of many rows would
// not do: it cannot update a row twice, and its triggers and foreign keys would see rows that come later.
// It names no prepared statement, so a pooler may stand in between.
type postgresSession struct {
	conn *pgconn.PgConn
	// paramTypes is kept for one batch only, since a table may be altered.
	paramTypes map[string][]uint32
	// noDeferral is set once the server has refused SET CONSTRAINTS, as some that speak the protocol do.
	noDeferral bool
	params     postgresParams
	rows       postgresRows
}

func (s *postgresSession) run(ctx context.Context, calls []*call) (failedAt int, err error) {
	for i, c := range calls {
		if err := s.describe(ctx, c); err != nil {
			return i, err
		}
	}
	if len(calls) == 1 && len(calls[0].args) == 0 {
		return 0, s.runScript(ctx, calls[0].text, calls[0].rows)
	}
	if len(calls) > 1 && calls[0].kind == writing {
		return s.runAsOne(ctx, calls)
	}
	err = s.runApart(ctx, calls)
	if err == nil && len(calls) == 1 {
		err = calls[0].err
	}
	return nowhere, err
}

// runScript takes any number of statements.
func (s *postgresSession) runScript(ctx context.Context, text string, rows receiver) error {
	results := s.conn.Exec(ctx, text)
	for results.NextResult() {
		result := results.ResultReader()
		hasColumns := result.FieldDescriptions() != nil
		_ = s.rows.read(result, rows) // Close returns it too.
		if hasColumns {
			rows = nil
		}
	}
	err := results.Close()
	if err != nil && !s.conn.IsClosed() && s.conn.TxStatus() != idleStatus {
		_ = s.conn.Exec(ctx, "ROLLBACK").Close() // The next call meets a broken connection too.
	}
	return err
}

// describe learns the types of a call's parameters. It refuses what the server would take for a breach of its protocol.
func (s *postgresSession) describe(ctx context.Context, c *call) error {
	types, known := s.paramTypes[c.text]
	if !known {
		if strings.ContainsRune(c.text, 0) {
			return fmt.Errorf("%w: it has a NUL", errUnsendable)
		}
		if !c.mayTakeArgs("$1") {
			return nil
		}
		description, err := s.conn.Prepare(ctx, "", c.text, nil)
		if err != nil {
			return err
		}
		types = description.ParamOIDs
		s.paramTypes[c.text] = types
	}
	return checkArgCount(c, len(types))
}

// runAsOne commits in a round trip of its own, so that a group which has been given up cannot take effect later.
func (s *postgresSession) runAsOne(ctx context.Context, calls []*call) (failedAt int, err error) {
	pipeline := s.conn.StartPipeline(ctx)
	opening := []string{"BEGIN", "SET CONSTRAINTS ALL IMMEDIATE"} // Or a later call could mend an earlier one's violation.
	if s.noDeferral {
		opening = opening[:1]
	}
	for _, text := range opening {
		pipeline.SendQueryParams(text, nil, nil, nil, nil)
	}
	for i, c := range calls {
		s.send(pipeline, c, i == 0 || c.text != calls[i-1].text)
	}
	err = pipeline.Sync()
	for i := 0; i < len(opening) && err == nil; i++ {
		err = s.receive(pipeline, nil)
		s.noDeferral = s.noDeferral || i == 1 && isReply(err)
	}
	failedAt = nowhere
	for i := 0; i < len(calls) && err == nil; i++ {
		failedAt, err = i, s.receive(pipeline, calls[i].rows)
	}
	err = cmp.Or(err, pipeline.Close())
	if err != nil {
		_ = s.conn.Exec(ctx, "ROLLBACK").Close() // The next call meets a broken connection too.
		return failedAt, err
	}
	return nowhere, s.conn.Exec(ctx, "COMMIT").Close()
}

// runApart gives each call a transaction of its own, and its own err.
func (s *postgresSession) runApart(ctx context.Context, calls []*call) error {
	pipeline := s.conn.StartPipeline(ctx)
	for i, c := range calls {
		// What could not be described may not parse, and then leaves no statement for the next call.
		s.send(pipeline, c, i == 0 || c.text != calls[i-1].text || len(c.args) == 0)
		pipeline.SendPipelineSync()
	}
	err := pipeline.Flush()
	for i := 0; i < len(calls) && err == nil; i++ {
		c := calls[i]
		c.err = s.receive(pipeline, c.rows)
		if s.conn.IsClosed() {
			err = c.err
			break
		}
		_, err = pipeline.GetResults()
		if isReply(err) && !s.conn.IsClosed() { // The commit has failed.
			c.err = err
			_, err = pipeline.GetResults()
		}
	}
	return cmp.Or(err, pipeline.Close())
}

func (s *postgresSession) send(pipeline *pgconn.Pipeline, c *call, parse bool) {
	types := s.paramTypes[c.text]
	if parse {
		pipeline.SendPrepare("", c.text, types)
	}
	s.params.encode(c.args, types)
	pipeline.SendQueryPrepared("", s.params.values, s.params.formats, nil)
}

var errOutOfStep = errors.New("the server's replies are out of step")

// receive reads the result of one statement.
func (s *postgresSession) receive(pipeline *pgconn.Pipeline, rows receiver) error {
	for {
		reply, err := pipeline.GetResults()
		if err != nil {
			return err
		}
		switch reply := reply.(type) {
		case *pgconn.StatementDescription:
		case *pgconn.ResultReader:
			return s.rows.read(reply, rows)
		default:
			return errOutOfStep
		}
	}
}

// idleStatus is that of a connection in no transaction.
const idleStatus = 'I'

func (s *postgresSession) reset() bool {
	clear(s.paramTypes)
	s.params = postgresParams{}
	return !s.conn.IsClosed() && s.conn.TxStatus() == idleStatus
}

func (*postgresSession) allowPauses(context.Context) error { return nil }

func (s *postgresSession) ping(ctx context.Context) error { return s.conn.Ping(ctx) }

func (s *postgresSession) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return s.conn.Close(ctx)
}
