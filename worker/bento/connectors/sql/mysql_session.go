package sql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"net"
	"strconv"
	"strings"
)

type mysqlConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.Validator
}

type mysqlPrepared interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// A mysqlSession cannot send a statement before the last is answered. It sends plain inserts as one statement of many rows,
// and lets other writes share a commit.
type mysqlSession struct {
	conn mysqlConn
	// socket is closed to interrupt a call. The driver's own way costs two goroutine switches for each statement.
	socket        net.Conn
	numbersAsText bool
	// mostBytes is the server's max_allowed_packet, and strict says that it refuses a value that does not fit.
	mostBytes  int
	strict     bool
	statements map[string]*mysqlStatement
	// wide is the last statement of many rows. Those are large, so no other is kept.
	wide mysqlStatement
	args []driver.NamedValue
}

type mysqlStatement struct {
	text     string
	prepared mysqlPrepared
	// insert is set, if the statement is one that may be widened, once examined is.
	insert   *plainInsert
	examined bool
}

// mostPrepared bounds the statements that a session keeps on the server.
const mostPrepared = 16

func (s *mysqlSession) interruptAt(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = s.socket.Close() }) // It may be closed already.
}

func (s *mysqlSession) open(ctx context.Context) error {
	defer s.interruptAt(ctx)()
	settings, err := s.ask("SELECT @@max_allowed_packet, @@sql_mode, @@autocommit")
	if err != nil {
		return err
	}
	s.mostBytes, err = strconv.Atoi(settings[0])
	s.strict = strings.Contains(settings[1], "STRICT_")
	if err == nil && settings[2] == "0" {
		err = s.exec("SET autocommit = 1")
	}
	return err
}

func (s *mysqlSession) run(ctx context.Context, calls []*call) (failedAt int, err error) {
	defer s.interruptAt(ctx)()
	if len(calls) == 1 {
		return 0, s.runOne(calls[0])
	}
	if calls[0].kind == reading {
		s.runApart(calls)
		return nowhere, nil
	}
	insert, err := s.insertOf(calls)
	if err != nil {
		return 0, err
	} else if insert != nil {
		return s.runWide(insert, calls)
	}
	failedAt = nowhere
	err = s.transact(func() error {
		for i, c := range calls {
			c.err = s.runOne(c)
			// Only of these is it sure that they undo their own statement and no more.
			if c.err != nil && (mysqlServer{}).faultOf(c.err) != ofData {
				failedAt = i
				return c.err
			}
		}
		return nil
	})
	return failedAt, err
}

func (s *mysqlSession) runApart(calls []*call) {
	for i, c := range calls {
		c.err = s.runOne(c)
		if c.err != nil && (mysqlServer{}).faultOf(c.err).passes() {
			setErr(calls[i:], c.err)
			return
		}
	}
}

func (s *mysqlSession) transact(work func() error) error {
	if err := s.exec("BEGIN"); err != nil {
		return err
	}
	if err := work(); err != nil {
		_ = s.exec("ROLLBACK") // The next call meets a broken connection too.
		return err
	}
	return s.exec("COMMIT")
}

func (s *mysqlSession) runOne(c *call) (err error) {
	// The server would just close the connection.
	if size := c.size(); size > s.mostBytes {
		return fmt.Errorf("%w: it is %d bytes, and the server's max_allowed_packet is %d", errUnsendable, size, s.mostBytes)
	}
	var statement *mysqlStatement
	if c.mayTakeArgs("?") {
		statement, err = s.prepare(c.text)
		if err != nil {
			return err
		}
		if err := checkArgCount(c, statement.prepared.NumInput()); err != nil {
			return err
		}
	}
	var rows driver.Rows
	if len(c.args) == 0 {
		rows, err = s.conn.QueryContext(context.Background(), c.text, nil)
	} else {
		rows, err = statement.prepared.QueryContext(context.Background(), s.argsOf(c))
	}
	if err != nil {
		return s.blame(err)
	}
	return readMySQLRows(rows, c.rows, s.numbersAsText || len(c.args) == 0)
}

// blame marks the driver's own refusal of a value, such as a year after 9999. Unlike a fault of the connection, that leaves it open.
func (s *mysqlSession) blame(err error) error {
	if err == nil || isReply(err) || !s.conn.IsValid() {
		return err
	}
	s.forget() // The server keeps the long values that were sent ahead, for the statement's next run.
	return fmt.Errorf("%w: %w", errUnsendable, err)
}

func (s *mysqlSession) argsOf(calls ...*call) []driver.NamedValue {
	s.args = s.args[:0]
	for _, c := range calls {
		for _, arg := range c.args {
			s.args = append(s.args, driver.NamedValue{Ordinal: len(s.args) + 1, Value: arg})
		}
	}
	return s.args
}

func (s *mysqlSession) prepare(text string) (*mysqlStatement, error) {
	if known := s.statements[text]; known != nil {
		return known, nil
	}
	if len(s.statements) == mostPrepared {
		s.forget()
	}
	statement := new(mysqlStatement)
	if err := statement.prepare(s.conn, text); err != nil {
		return nil, err
	}
	s.statements[text] = statement
	return statement, nil
}

func (s *mysqlSession) forget() {
	for _, old := range s.statements {
		old.close()
	}
	clear(s.statements)
	s.wide.close()
}

func (m *mysqlStatement) prepare(conn mysqlConn, text string) error {
	if m.text == text && m.prepared != nil {
		return nil
	}
	m.close()
	prepared, err := conn.Prepare(text)
	if err == nil {
		m.text, m.prepared = text, prepared.(mysqlPrepared)
	}
	return err
}

func (m *mysqlStatement) close() {
	if m.prepared != nil {
		_ = m.prepared.Close() // The next call meets a broken connection too.
	}
	*m = mysqlStatement{}
}

func (s *mysqlSession) exec(text string) error {
	_, err := s.conn.ExecContext(context.Background(), text, nil)
	return err
}

// ask returns a query's one row.
func (s *mysqlSession) ask(text string) ([]string, error) {
	var row textRow
	rows, err := s.conn.QueryContext(context.Background(), text, nil)
	if err == nil {
		err = readMySQLRows(rows, &row, true)
	}
	return row, err
}

type textRow []string

func (r *textRow) begin(columns []string) { *r = make(textRow, len(columns)) }

func (r *textRow) add(values []any) {
	for i, value := range values {
		(*r)[i], _ = value.(string)
	}
}

// allowPauses sets the longest time that the server allows, a year. By default it gives up after a minute.
func (s *mysqlSession) allowPauses(ctx context.Context) error {
	defer s.interruptAt(ctx)()
	return s.exec("SET net_write_timeout = 31536000")
}

func (s *mysqlSession) reset() bool {
	clear(s.args[:cap(s.args)])
	return s.conn.IsValid()
}

func (s *mysqlSession) ping(ctx context.Context) error { return s.conn.Ping(ctx) }

func (s *mysqlSession) Close() error { return s.conn.Close() }
