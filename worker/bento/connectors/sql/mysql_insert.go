package sql

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A plainInsert has one row of nothing but placeholders. MySQL takes the rows of an insert one after another, with their
// triggers, keys and updates, so repeating that row has the effect of repeating the statement.
type plainInsert struct{ head, table, row, tail string }

var plainInsertPattern = sync.OnceValue(func() *regexp.Regexp {
	const name = "[\\w$.`]+"
	return regexp.MustCompile(`(?is)^((?:insert(?:\s+ignore)?|replace)\s+into\s+(` + name + `)\s*(?:\(\s*` + name + `(?:\s*,\s*` + name + `)*\s*\))?` +
		`\s*\bvalues\s*)(\(\s*\?(?:\s*,\s*\?)*\s*\))(\s*(?:as\s+\w+\s+)?on\s+duplicate\s+key\s+update\s[^?;]*)?[\s;]*$`)
})

// plainInsertIn returns nil for any other statement.
func plainInsertIn(text string) *plainInsert {
	rest := pastComments(text)
	parts := plainInsertPattern().FindStringSubmatch(rest)
	if parts == nil || strings.Contains(strings.ToLower(parts[4]), "returning") {
		return nil
	}
	return &plainInsert{head: text[:strings.LastIndex(text, rest)] + parts[1], table: parts[2], row: parts[3], tail: parts[4]}
}

func (p *plainInsert) widened(rows int) string {
	return p.head + p.row + strings.Repeat(","+p.row, rows-1) + p.tail
}

// insertOf returns the insert that all the calls are, if its table can undo one that fails half-way.
func (s *mysqlSession) insertOf(calls []*call) (*plainInsert, error) {
	first := calls[0]
	if len(first.args) == 0 || slices.ContainsFunc(calls, func(c *call) bool { return c.text != first.text }) {
		return nil, nil
	}
	statement, err := s.prepare(first.text)
	if err != nil {
		return nil, err
	}
	if !statement.examined {
		statement.examined = true
		if insert := plainInsertIn(first.text); insert != nil && s.isInnoDB(insert.table) {
			statement.insert = insert
		}
	}
	return statement.insert, nil
}

func (s *mysqlSession) isInnoDB(table string) bool {
	definition, err := s.ask("SHOW CREATE TABLE " + table)
	return err == nil && len(definition) == 2 && strings.Contains(definition[1], "\n) ENGINE=InnoDB")
}

var errLenient = fmt.Errorf("%w with others: the server has changed a value", errUnsendable)

func (s *mysqlSession) runWide(insert *plainInsert, calls []*call) (failedAt int, err error) {
	width, size, hasNull := strings.Count(insert.row, "?"), 0, false
	for i, c := range calls {
		if err := checkArgCount(c, width); err != nil {
			return i, err
		}
		size, hasNull = size+c.size(), hasNull || slices.Contains(c.args, nil)
	}
	if size > s.mostBytes {
		return nowhere, errUnsendable
	}
	if err := s.wide.prepare(s.conn, insert.widened(len(calls))); err != nil {
		return nowhere, err
	}
	// In a transaction, a group that has been given up while it waited for a lock cannot take effect later.
	return nowhere, s.transact(func() error {
		_, err := s.wide.prepared.ExecContext(context.Background(), s.argsOf(calls...))
		if err != nil || s.strict || !hasNull {
			return s.blame(err)
		}
		// A server that is not strict refuses a NULL for a NOT NULL column in one row, but among many it stores a zero.
		warnings, err := s.ask("SELECT @@warning_count")
		if err == nil && warnings[0] != "0" {
			return errLenient
		}
		return err
	})
}
