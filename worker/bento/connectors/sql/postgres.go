package sql

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gearbox-project/gearbox/internal/hint"
)

type postgres struct{ config *pgconn.Config }

// postgresAt reads a data source name with Bento's defaults, which are stricter than the library's: TLS is required.
func postgresAt(dsn string) (server, error) {
	pairs, err := pairsOf(dsn)
	if err != nil {
		return nil, err
	}
	if strings.Contains(dsn, "sslinline=true") {
		return nil, hint.New("dsn: sslinline is not built in", "name files in sslcert, sslkey and sslrootcert, or "+engineCure)
	}
	config, err := pgconn.ParseConfig(pair("host", cmp.Or(os.Getenv("PGHOST"), "localhost")) +
		pair("sslmode", cmp.Or(os.Getenv("PGSSLMODE"), "require")) + pair("extra_float_digits", "2") + pairs)
	if unread, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		unread.ConnString = "dsn" // It would be quoted.
		// This one quotes a stray word, which may be the rest of a password.
		if strings.Contains(unread.Error(), "keyword/value") {
			return nil, hint.New("dsn is neither a URL nor key=value pairs", "put a value that has a space in single quotes")
		}
	}
	if err != nil {
		return nil, err
	}
	params := config.RuntimeParams
	if name := cmp.Or(params["application_name"], params["fallback_application_name"]); name != "" {
		params["application_name"] = name
	}
	maps.DeleteFunc(params, func(key, _ string) bool {
		return slices.Contains([]string{"fallback_application_name", "binary_parameters", "disable_prepared_binary_result", "sslinline",
			"datestyle", "client_encoding"}, strings.ToLower(key))
	})
	params["datestyle"], params["client_encoding"] = "ISO, MDY", "UTF8"
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTime)
	return postgres{config: config}, nil
}

// pairsOf turns a URL into key='value' pairs, reading it as Go does. The library would not take a bare @ in a password.
func pairsOf(dsn string) (string, error) {
	if !strings.HasPrefix(dsn, "postgres://") && !strings.HasPrefix(dsn, "postgresql://") {
		return dsn, nil
	}
	address, err := url.Parse(dsn)
	if err != nil {
		return "", hint.New("dsn is not a valid URL", "write any of / ? # % in a password as %2F %3F %23 %25")
	}
	password, _ := address.User.Password()
	pairs := pair("user", address.User.Username()) + pair("password", password) + pair("host", address.Hostname()) +
		pair("port", address.Port()) + pair("dbname", strings.TrimPrefix(address.Path, "/"))
	query := address.Query()
	for _, key := range slices.Sorted(maps.Keys(query)) {
		pairs += pair(key, query.Get(key))
	}
	return pairs, nil
}

func pair(key, value string) string {
	if value == "" {
		return ""
	}
	return key + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "' "
}

func (p postgres) dial(ctx context.Context) (session, error) {
	conn, err := pgconn.ConnectConfig(ctx, p.config.Copy())
	if err != nil {
		return nil, err
	}
	return &postgresSession{conn: conn, paramTypes: map[string][]uint32{}}, nil
}

// placeholders numbers them. Two stand for a question mark, which is an operator too.
func (postgres) placeholders(text string) string {
	var numbered strings.Builder
	for count := 0; ; {
		before, after, found := strings.Cut(text, "?")
		numbered.WriteString(before)
		if !found {
			return numbered.String()
		}
		text, found = strings.CutPrefix(after, "?")
		if found {
			numbered.WriteByte('?')
		} else {
			count++
			numbered.WriteString("$" + strconv.Itoa(count))
		}
	}
}

func (postgres) pipelines() bool { return true }

func (postgres) faultOf(err error) fault {
	if errors.Is(err, errUnsendable) {
		return ofData
	}
	if reply := postgresReply(err); reply != nil {
		return postgresFault(reply)
	}
	return ofConnection
}

func postgresReply(err error) *pgconn.PgError {
	reply, _ := errors.AsType[*pgconn.PgError](err)
	return reply
}

func postgresFault(reply *pgconn.PgError) fault {
	if severity := cmp.Or(reply.SeverityUnlocalized, reply.Severity); severity == "FATAL" || severity == "PANIC" {
		return ofConnection
	}
	switch reply.Code {
	case "42501": // a missing right, or a row that a security policy forbids
		if reply.Routine == "ExecWithCheckOptions" {
			return ofData
		}
		return ofServer
	case "42P01", "3F000", "3D000", "25006", "55P03", "55006": // no table, schema or database; read only; locked; in use
		return ofServer
	case "26000": // the prepared statement is gone, as its table went just after it was described
		return ofServer
	case "42703", "42883", "42704", "42P10": // no column, function, type or unique index
		return ofName
	case "57014": // cancelled, as by a statement_timeout that this message may meet every time
		return ofUnknown
	}
	switch reply.Code[:min(2, len(reply.Code))] {
	case "08", "28", "40", "53", "57", "58": // connection, login, deadlock, resources, operator, system
		return ofServer
	case "21", "22", "23", "27", "44", "54", "P0": // cardinality, data, constraint, trigger, view's check, too large, raised
		return ofData
	case "42":
		return ofSyntax
	}
	return ofUnknown
}
