package e2e

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/supervisor"
)

type sqlServer interface {
	Driver() string
	DSN() string
	Query(statements string) (string, error)
	Start() error
	Signal(syscall.Signal)
	Kill()
	Close()
}

// sqlRig is a rig with a database. Its scenarios say $DB for the driver and the data source name, and $1 for a first placeholder.
type sqlRig struct {
	*rig
	db sqlServer
	// series is a table of the numbers n from 1 to %d, and skipKnown the suffix of an insert that may repeat a key.
	series, skipKnown, placeholder string
}

// onEachDatabase runs a test on a server of each kind.
func onEachDatabase(t *testing.T, test func(*testing.T, sqlRig)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) {
		needs(t, servers.PostgresProgram())
		r := newRig(t)
		db, err := servers.StartPostgres()
		must(t, err)
		t.Cleanup(db.Close)
		test(t, sqlRig{rig: r, db: db, series: "(select generate_series(1, %d) n) s", skipKnown: "on conflict do nothing", placeholder: "$1"})
	})
	t.Run("mysql", func(t *testing.T) {
		needs(t, servers.MariaDBProgram(), "mariadb-install-db")
		r := newRig(t)
		db, err := servers.StartMariaDB()
		must(t, err)
		t.Cleanup(db.Close)
		test(t, sqlRig{rig: r, db: db, series: "(select seq n from seq_1_to_%d) s", skipKnown: "on duplicate key update n = n", placeholder: "?"})
	})
}

func (r sqlRig) query(format string, args ...any) string {
	r.t.Helper()
	rows, err := r.db.Query(fmt.Sprintf(format, args...))
	must(r.t, err)
	return rows
}

func (r sqlRig) awaitRows(want, query string) {
	r.t.Helper()
	eventually(r.t, query+" to give "+want, func() bool { return r.query("%s", query) == want })
}

// run prepares a gear called main.
func (r sqlRig) run(supervise, config string) *process {
	r.t.Helper()
	config = strings.NewReplacer("$DB", fmt.Sprintf("driver: %s, dsn: '%s'", r.db.Driver(), r.db.DSN()), "$1", r.placeholder, "\n", "\n        ").Replace(config)
	return r.scenario(fmt.Sprintf("gears:\n  - name: main\n    type: bento\n    supervise: {%s}\n    config:\n      bento:%s", supervise, config))
}

// awaitTrouble waits until the gear main is unhealthy, and its status has part. That must cost no restart, and show no password.
func (r *rig) awaitTrouble(part, password string) {
	r.t.Helper()
	eventually(r.t, "the status to tell of "+part, func() bool {
		gear := r.await("main", "to be unhealthy", func(g supervisor.GearStatus) bool { return !g.Healthy && strings.Contains(g.Detail, "no progress") })
		status := r.shell("gearbox status main || true").run(0).stdout.String()
		if gear.Restarts > 0 || strings.Contains(status, password) {
			r.t.Fatalf("its status is:\n%s", status)
		}
		return strings.Contains(status, part)
	})
}

func (r sqlRig) wantNoPassword(text string) {
	r.t.Helper()
	if strings.Contains(text, servers.SQLPassword) {
		r.t.Errorf("the password is in:\n%s", text)
	}
}

// Each quarter of the rows goes to a table that is made only after a kill, so the copy cannot end before the last one.
func TestSQLLosesNoRowThroughKills(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r sqlRig) {
		const quarter = 25_000
		r.query("create table source as select n, repeat('x', 100) pad from "+r.series, 4*quarter)
		config := `
input: {sql_select: {$DB, table: source, columns: [n, pad]}}
output:
  switch:
    cases:`
		for i := range 4 {
			config += fmt.Sprintf(`
      - check: this.n.number() <= %d
        output: {sql_insert: {$DB, table: part%d, columns: [n], args_mapping: 'root = [this.n]', suffix: '%s'}}`, (i+1)*quarter, i, r.skipKnown)
		}
		run := r.run("", config).start()
		for i, kill := range []func(){
			func() { r.db.Kill(); must(t, r.db.Start()) },
			func() { r.kill("main") },
			func() { run.signal(syscall.SIGKILL).wait(-1); run = r.run("", config).start() },
		} {
			r.query("create table part%d (n int primary key)", i)
			r.awaitRows("1", fmt.Sprintf("select 1 from part%d limit 1", i))
			kill()
		}
		r.query("create table part3 (n int primary key)")
		run.wait(0)
		for i := range 4 {
			wantText(t, "the rows of a part", r.query("select count(*), max(n) from part%d", i), fmt.Sprintf("%d|%d", quarter, (i+1)*quarter))
		}
		if letters := r.letters(); len(letters) > 0 {
			t.Errorf("it has %d dead letters, the first for %s", len(letters), letters[0].Reason)
		}
	})
}

func TestSQLWaitsOutOutages(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r sqlRig) {
		r.db.Kill()
		run := r.run("timeout: 1s", `
input: {sql_raw: {$DB, query: select n from source}}
pipeline:
  processors:
    - branch:
        processors: [{sql_select: {$DB, table: lookup, columns: [word], where: 'n = ?', args_mapping: 'root = [this.n]'}}]
        result_map: root.word = this.0.word
output: {sql_raw: {$DB, query: 'insert into target values ($1)', args_mapping: 'root = [this.word]'}}`).start()
		r.awaitTrouble("connection refused", servers.SQLPassword)
		must(t, r.db.Start())
		r.awaitTrouble("source", servers.SQLPassword)
		r.query("create table source as select 1 n")
		r.awaitTrouble("lookup", servers.SQLPassword)
		r.query("create table lookup as select 1 n, 'one' word")
		r.awaitTrouble("target", servers.SQLPassword)
		r.query("create table target (word text)")
		r.wantNoPassword(run.wait(0).stderr.String())
		wantText(t, "the table", r.query("select * from target"), "one")
	})
}

func TestSQLGivesAFallbackItsTurn(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r sqlRig) {
		run := r.run("", `
input: {stdin: {}}
output:
  fallback:
    - sql_insert: {$DB, table: target, columns: [word], args_mapping: 'root = [content()]', init_statement: 'create table target (word text)'}
    - stdout: {}`)
		stdin := run.openStdin()
		run.start()
		r.await("main", "to connect", func(g supervisor.GearStatus) bool { return g.Ready })
		send(t, stdin, "first\n")
		eventually(t, "the row", func() bool { rows, _ := r.db.Query("select * from target"); return rows == "first" })
		r.await("main", "to settle it", func(g supervisor.GearStatus) bool { return g.InFlight == 0 })
		want := "away\n"
		if r.db.Driver() == "mysql" { // A signal does not reach PostgreSQL's backends.
			r.db.Signal(syscall.SIGSTOP)
			send(t, stdin, "silent\n")
			run.awaitStdout("silent")
			want = "silent\n" + want
		} else {
			r.query("select pg_terminate_backend(pid, 60000) from pg_stat_activity where usename = user and backend_type = 'client backend' and pid <> pg_backend_pid()")
		}
		r.db.Kill()
		send(t, stdin, "away\n")
		must(t, stdin.Close())
		run.wait(0).wantStdout(want)
	})
}

func TestSQLFailsABadRowAlone(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r sqlRig) {
		r.write("schema/1.sql", "create table seen (n int check (n <> 300))")
		r.write("schema/2.sql", "this is only logged")
		run := r.run("", `
input: {stdin: {}}
pipeline:
  processors:
    - sql_insert: {$DB, table: seen, columns: [n], args_mapping: 'root = [this]', init_files: [schema/*.sql]}
output:
  sql_insert: {$DB, table: target, columns: [n], init_statement: 'create table target (n int primary key)',
    args_mapping: 'root = [match this { 500 => "five hundred", 700 => 699, 900 => {}, _ => this }]'}`).feed(numbers(1, 1000)).run(3)
		run.wantStderr("2.sql failed")
		wantText(t, "the counts", r.query("select count(*) from seen; select count(*) from target"), "999\n996")
		failed := 0
		for _, letter := range r.letters() {
			n, _ := strconv.Atoi(letter.Payload)
			failed += n
			r.wantNoPassword(letter.Reason)
		}
		if failed != 300+500+700+900 {
			t.Errorf("the dead letters are %+v", r.letters())
		}
	})
}

func TestSQLInputsStream(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, r sqlRig) {
		// This result would fit no memory.
		run := r.run("", fmt.Sprintf("\ninput: {sql_select: {$DB, table: '"+r.series+"', columns: [n]}}\noutput: {stdout: {}}", 1_000_000_000_000))
		stdout := bufio.NewReader(run.takeStdout())
		run.start()
		first, err := stdout.ReadString('\n')
		must(t, err)
		wantContains(t, "the first row", first, `{"n":`)
		run.signal(syscall.SIGTERM)
		_, err = io.Copy(io.Discard, stdout)
		must(t, err)
		run.wait(0)

		// This one outgrows the sockets, and is held up for longer than MariaDB would wait.
		if r.db.Driver() == "mysql" {
			r.query("set global net_write_timeout = 1")
		}
		run = r.run("timeout: 3s", fmt.Sprintf(`
input: {sql_select: {$DB, table: '`+r.series+`', columns: [n, "repeat('x', 10000) pad"]}}
output: {sql_insert: {$DB, table: target, columns: [n], args_mapping: 'root = [this.n]'}}`, 8000)).start()
		r.awaitTrouble("target", servers.SQLPassword)
		r.query("create table target (n int)")
		run.wait(0)
		wantText(t, "the rows", r.query("select count(*), count(distinct n) from target"), "8000|8000")

		// An error that would come again ends the input, and the exit code says so.
		r.run("", "\ninput: {sql_raw: {$DB, query: 'select (select n from target) n'}}\noutput: {stdout: {}}").run(3).wantStderr("the rest of its rows are not read")
	})
}

func TestSQLProcessorsGiveRowsOrLeaveTheMessage(t *testing.T) {
	onEachDatabase(t, func(_ *testing.T, r sqlRig) {
		r.query("create table words (word varchar(9))")
		r.run("", `
input: {stdin: {}}
pipeline:
  processors:
    - sql_raw: {$DB, query: 'insert into words values ($1)', args_mapping: 'root = [this.word]', exec_only: true}
    - sql_raw: {$DB, query: 'select word from words ${! this.rest }', unsafe_dynamic_query: true}
    - catch: [{mapping: 'root = "failed: " + this.word'}]
output: {stdout: {}}`).feed(`{"word":"a';--","rest":""}
{"word":"b","rest":"where 1 = 0"}
{"word":"c","rest":"where no_such_column"}
{"word":"d","rest":"order by word limit 2"}
`).run(0).wantStdout(`[{"word":"a';--"}]
[]
failed: c
[{"word":"a';--"},{"word":"b"}]
`)

		r.query("create table squares as select n, n * n square from "+r.series, 1000)
		var squares strings.Builder
		for n := 1; n <= 1000; n++ {
			fmt.Fprintf(&squares, "[{\"square\":%d}]\n", n*n)
		}
		r.run("", `
input: {stdin: {}}
pipeline: {processors: [{sql_select: {$DB, table: squares, columns: [square], where: 'n = ?', args_mapping: 'root = [this]', conn_max_idle: 3}}]}
output: {stdout: {}}`).feed(numbers(1, 1000)).run(0).wantStdout(squares.String())
	})
}

func TestSQLRefusesWhatOnlyBentoHas(t *testing.T) {
	r := newRig(t)
	for fields, complaint := range map[string]string{"driver: sqlite": `"sqlite"`, "driver: postgres, iam_enabled: true": "iam_enabled"} {
		config := r.write("config.yaml", "input: {sql_raw: {dsn: '', query: select 1, "+fields+"}}\n")
		check := r.command("check", config).run(1)
		wantContains(t, "the check", check.stdout.String()+check.stderr.String(), complaint, "supervise: {engine:")
	}
}
