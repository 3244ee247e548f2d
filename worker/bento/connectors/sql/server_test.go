package sql

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
)

type realServer interface {
	Driver() string
	DSN() string
	Query(statements string) (string, error)
	Close()
}

// A client is one session on a real server.
type client struct {
	realServer
	server  server
	session session
}

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func started[S realServer](t *testing.T, program string, start func() (S, error)) realServer {
	t.Parallel()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		t.Skipf("this test needs %s", program)
	}
	s, err := start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func clientOf(t *testing.T, to realServer, dsnSuffix string) client {
	t.Helper()
	server, err := serverAt(to.Driver(), to.DSN()+dsnSuffix)
	if err != nil {
		t.Fatal(err)
	}
	session, err := server.dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return client{realServer: to, server: server, session: session}
}

func (c client) must(t fataler, statements string) string {
	t.Helper()
	rows, err := c.Query(statements)
	if err != nil {
		t.Fatalf("%s: %v", statements, err)
	}
	return rows
}

// fates runs a statement once for each list of arguments, as one batch, and says how each ended.
func (c client) fates(text string, argLists ...[]any) (fates []string) {
	calls, results := make([]*call, len(argLists)), make([]result, len(argLists))
	for i, args := range argLists {
		results[i].most = 1 << 20
		calls[i] = &call{statement: statementOf(c.server.placeholders(text)), args: args, rows: &results[i]}
	}
	_ = runInOrder(calls, func(group []*call) (int, error) { return c.session.run(context.Background(), group) }, c.server.faultOf, false)
	for i, call := range calls {
		switch {
		case call.err == nil:
			var rows []string
			for _, row := range results[i].rows {
				rows = append(rows, string(appendJSON(nil, row)))
			}
			fates = append(fates, strings.Join(rows, "\n"))
		case connector.IsOutage(call.err):
			fates = append(fates, "outage")
		case errors.As(call.err, new(linked.FinalError)):
			fates = append(fates, "final")
		default:
			fates = append(fates, "refused")
		}
	}
	if !c.session.reset() {
		fates = append(fates, "and the session is spoilt")
	}
	return fates
}

func (c client) want(t *testing.T, want, text string, args ...any) {
	t.Helper()
	if got := strings.Join(c.fates(text, args), " "); got != want {
		t.Errorf("%s\n got %s\nwant %s", text, got, want)
	}
}

// wantSameAsAlone runs generated batches of (k, v) on the table t, together and one by one.
func (c client) wantSameAsAlone(t *testing.T, text string) {
	t.Helper()
	key := rapid.SampledFrom([]any{int64(1), "2", int64(3), "4", "5", "6", "7", "8", "9"})
	value := rapid.SampledFrom([]any{"1", int64(2), 3.0, "4", "5", "6", "7", "8", nil, "x", int64(-1)})
	batches := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) []any {
		return []any{key.Draw(t, "k"), value.Draw(t, "v"), "one too many"}[:rapid.SampledFrom([]int{2, 2, 2, 2, 2, 2, 2, 2, 2, 3}).Draw(t, "count")]
	}), 2, 12)
	table := func() string {
		rows := c.fates("select * from t order by k, v", nil)
		c.fates("delete from t", nil)
		return rows[0]
	}
	for seed := range 25 {
		batch := batches.Example(seed)
		var alone []string
		for _, args := range batch {
			alone = append(alone, c.fates(text, args)...)
		}
		want := table()
		together := c.fates(text, batch...)
		if got := table(); got != want || !slices.Equal(together, alone) || slices.Contains(alone, "outage") {
			t.Fatalf("%s on %v\ntogether: %q\n%s\nalone: %q\n%s", text, batch, together, got, alone, want)
		}
	}
}

// wantFinalWithNoArgs tries them alone and in company, which take different ways to the server.
func (c client) wantFinalWithNoArgs(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		c.want(t, "final", text)
		if got := strings.Join(c.fates(text, nil, nil), " "); got != "final final" {
			t.Errorf("%s, twice: %s", text, got)
		}
	}
}

// wantMoreArgsThanOneStatementTakes writes 70,000.
func (c client) wantMoreArgsThanOneStatementTakes(t *testing.T) {
	var columns []string
	for i := range 70 {
		columns = append(columns, fmt.Sprintf("c%d int", i))
	}
	c.must(t, "create table wide ("+strings.Join(columns, ",")+")")
	c.fates("insert into wide values (?"+strings.Repeat(",?", 69)+")", slices.Repeat([][]any{slices.Repeat([]any{int64(1)}, 70)}, 1000)...)
	if got := c.must(t, "select sum(c69) from wide"); got != "1000" {
		t.Errorf("it has %s rows", got)
	}
}

var moment = time.Date(2024, 1, 2, 3, 4, 5, 120e6, time.FixedZone("", 7200))

// The JSON in these tests is what Bento v1.18.1 gives, unless a comment says otherwise.

func TestOnPostgres(t *testing.T) {
	server := started(t, servers.PostgresProgram(), servers.StartPostgres)
	c := clientOf(t, server, "&synchronous_commit=off")
	t.Run("types", func(t *testing.T) {
		for expression, want := range map[string]string{
			"9007199254740993": "9007199254740993", "1.1::real": "1.1", "1e21::float8": "1e+21", "12.50": `"12.50"`, "true": "true", "null::int": "null",
			`'é<"'`: `"é<\""`, "''": `""`, "'c'::char(2)": `"c "`, `'\x6869ff'::bytea`: `"hi\ufffd"`, "''::bytea": `""`, "'{1,2}'::int[]": `"{1,2}"`,
			`'{"b":[1]}'::jsonb`: `"{\"b\": [1]}"`, "'1 day 2 hours'::interval": `"1 day 02:00:00"`, "date '2024-02-29'": `"2024-02-29T00:00:00Z"`,
			"date 'infinity'": `"infinity"`, "time '12:34:56.789'": `"0000-01-01T12:34:56.789Z"`, "time '24:00'": `"0000-01-02T00:00:00Z"`,
			"timetz '12:34:56+02'": `"0000-01-01T12:34:56+02:00"`, "timestamp '2024-02-29 12:34:56.123456'": `"2024-02-29T12:34:56.123456Z"`,
			"timestamptz '2024-02-29 12:34:56.5+05:30'": `"2024-02-29T07:04:56.5Z"`,
			// For these Bento gives an empty message.
			"'NaN'::float8": `"NaN"`, "date '0044-03-15 BC'": `"0044-03-15 BC"`,
		} {
			c.want(t, `{"a":`+want+`}`, "select "+expression+" as a")
		}
		other := clientOf(t, server, "&timezone=Asia/Kolkata&bytea_output=escape&DateStyle=German")
		other.want(t, `{"a":"2024-02-29T12:34:56+05:30","b":"h\\\u0001"}`, `select timestamptz '2024-02-29 07:04:56Z' a, '\x685c01'::bytea b`)
		c.want(t, `{"a":2}`, "set search_path = public; select 1 a, 2 a; select 3 b")
	})
	t.Run("arguments", func(t *testing.T) {
		c.want(t, `{"a":"","b":null,"c":"0.0000001","d":"true","e":"2024-01-02 03:04:05.12+02:00","f":"a\\b","g":"\\x41","h":"'; --"}`,
			"select ?::text a, ?::text b, ?::text c, ?::text d, ?::text e, ?::text f, ?::bytea g, ?::text h",
			"", nil, 1e-7, true, moment, []byte(`a\b`), `\x41`, "'; --")
		c.want(t, `{"a":"0000-01-01T12:00:00Z"}`, "select ?::time a", time.Date(0, 1, 1, 12, 0, 0, 0, time.UTC))
	})
	t.Run("faults", func(t *testing.T) {
		c.must(t, `create table f (a int check (a > 0)); create role guest; grant insert on f to guest; alter table f enable row level security;
			create policy small on f with check (a < 5); create function refuse() returns int language plpgsql as $$begin raise 'no'; end$$`)
		for text, want := range map[string]string{
			"insert into missing values (?)": "outage", "insert into f (missing) values (?)": "outage", "inset into f values (?)": "refused",
			"insert into f values (-?::int)": "final", "select 1 / (?::int - 7)": "final", "select refuse(), ?::int": "final",
		} {
			c.want(t, want, text, "7")
		}
		c.want(t, "final", "select ?::text", "\x00")
		c.want(t, "final", "select 'a\x00b'")
		c.wantFinalWithNoArgs(t, "select ?::int", "insert into f values (?)")
		c.want(t, `{"a":"$1"}`, "select '$1' a")
		c.want(t, "final", "begin; select 1/0; commit")
		guest := clientOf(t, server, "&role=guest")
		guest.want(t, "final", "insert into f values (?)", "7")
		guest.want(t, "outage", "select * from f")
		clientOf(t, server, "&default_transaction_read_only=on").want(t, "outage", "insert into f values (?)", "1")
		clientOf(t, server, "").want(t, "outage and the session is spoilt", "select pg_terminate_backend(pg_backend_pid()), ?::int", "1")
	})
	t.Run("together", func(t *testing.T) {
		c.must(t, `create table t (k int primary key, v int not null check (v >= 0));
			create function put(int, int) returns int language sql as 'insert into t values ($1, $2) returning v';
			create procedure commits(k int, v int) language plpgsql as $$begin insert into t values (k, v); commit; end$$`)
		for _, text := range []string{
			"insert into t values (?, ?)", "insert into t values (?, ?) on conflict (k) do update set v = t.v * 2 + excluded.v returning v",
			"insert into t select ?, ?::int + count(*) from t", "select put(?, ?)", "call commits(?, ?)", "select ?::int / ?::int",
		} {
			c.wantSameAsAlone(t, text)
		}
		c.must(t, "alter table t add foreign key (v) references t deferrable initially deferred")
		c.wantSameAsAlone(t, "insert into t values (?, ?)")
		c.wantSameAsAlone(t, "select put(?, ?)")
		c.wantMoreArgsThanOneStatementTakes(t)
		if got := c.must(t, "select count(distinct xmin::text) from wide"); got != "2" {
			t.Errorf("it took %s transactions", got)
		}
	})
}

func TestOnMariaDB(t *testing.T) {
	server := started(t, servers.MariaDBProgram(), servers.StartMariaDB)
	c := clientOf(t, server, "")
	c.must(t, "set global innodb_flush_log_at_trx_commit = 0")
	t.Run("types", func(t *testing.T) {
		c.must(t, `create table ty (a tinyint(1), b bigint unsigned, c float, d double, e decimal(9,2), f blob, g datetime(3), h float(8,3), i json, j int);
			insert into ty values (1, 18446744073709551615, 1.1, 1e21, 12.5, x'6869ff', '2024-02-29 12:34:56.789', 1.5, '{"a": 1}', null)`)
		const asText = `{"a":"1","b":"18446744073709551615","c":"1.1","d":"1e21","e":"12.50","f":"hi\ufffd","g":"2024-02-29 12:34:56.789","h":"1.500","i":"{\"a\": 1}","j":null}`
		c.want(t, asText, "select * from ty")
		c.want(t, `{"a":1,"b":"18446744073709551615","c":1.1,"d":1e+21,"e":"12.50","f":"hi\ufffd","g":"2024-02-29 12:34:56.789","h":1.5,"i":"{\"a\": 1}","j":null}`,
			"select * from ty where a = ?", "1")
		clientOf(t, server, "?interpolateParams=true").want(t, asText, "select * from ty where a = ?", "1")
		clientOf(t, server, "?parseTime=true").want(t, `{"g":"2024-02-29T12:34:56.789Z"}`, "select g from ty")
		for power := -20; power <= 20; power++ {
			for _, digits := range []string{"1", "-1.25", "1.2345678901234567"} {
				number := fmt.Sprintf("%se%d", digits, power)
				c.want(t, `{"a":"`+c.must(t, "select concat(0+"+number+")")+`"}`, "select 0+"+number+" a")
			}
		}
	})
	t.Run("arguments", func(t *testing.T) {
		c.want(t, `{"a":"5","b":6,"c":1,"d":"2024-01-02 01:04:05.12","e":"'; --"}`, "select ? a, ? b, ? c, ? d, ? e", "5", int64(6), true, moment, "'; --")
	})
	t.Run("faults", func(t *testing.T) {
		c.must(t, `create table f (a int check (a > 0), b enum('b'), c longblob); create table g (a int, b int not null)`)
		for text, want := range map[string]string{
			"insert into missing values (?)": "outage", "insert into f (missing) values (?)": "outage", "inset into f values (?)": "refused",
			"insert into f (a) values (-?)": "final", "insert into f (b) values (?)": "final", "insert into g (a) values (?)": "final",
		} {
			c.want(t, want, text, "7")
		}
		c.want(t, "final", "insert into f (c) values (?)", strings.Repeat("x", 17<<20))
		c.want(t, "", "insert into f (c) values (?)", strings.Repeat("x", 15<<20))
		c.wantFinalWithNoArgs(t, "select ?", "insert into f (a) values (?)")
		c.want(t, `{"a":"?","b":"1"}`, "select '?' a, 1 b")

		// The driver sends a long value ahead, and only then refuses the year.
		c.must(t, "create table h (a longtext, b datetime)")
		const insert = "insert into h values (?, ?)"
		tooLate := []any{strings.Repeat("x", 8<<20), time.Date(10000, 6, 1, 0, 0, 0, 0, time.UTC)}
		if got := c.fates(insert, []any{"a", moment}, []any{"b", tooLate[1]}, tooLate, []any{"c", moment}); !slices.Equal(got, []string{"", "final", "final", ""}) {
			t.Errorf("the year 10000 among others: %q", got)
		}
		c.want(t, `{"a":"a,c"}`, "select group_concat(left(a, 9) order by a) a from h")
		clientOf(t, server, "?tx_read_only=1").want(t, "outage", "insert into f (a) values (?)", "1")
		clientOf(t, server, "?autocommit=0").want(t, "", "insert into f (a) values (?)", "9")
		c.want(t, `{"a":"9"}`, "select a from f where a = 9")
	})
	t.Run("together", func(t *testing.T) {
		lenient := clientOf(t, server, "?sql_mode=''")
		for _, engine := range []string{"InnoDB", "MyISAM"} {
			table := strings.ToLower(engine)
			c.must(t, fmt.Sprintf("create database %[1]s; create table %[1]s.t (k int primary key, v int not null check (v >= 0)) engine %s", table, engine))
			for _, each := range []client{c, lenient} {
				each.want(t, "", "use "+table)
				each.session.(*mysqlSession).forget()
				for _, text := range []string{
					"insert into t values (?, ?)", "insert into t (k, v) values (?, ?) on duplicate key update v = v * 2 + values(v)",
					"replace into t values (?, ?)", "insert into t select ?, count(*) + ? from t", "insert into t values (?, ?) returning v", "select ? a, ? b",
				} {
					each.wantSameAsAlone(t, text)
				}
			}
		}
		c = clientOf(t, server, "")
		c.wantMoreArgsThanOneStatementTakes(t)
		c.want(t, `{"Value":"2","Variable_name":"Com_insert"}`, "show session status like 'Com_insert'")
	})
}
