package main

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

func init() {
	systems["postgres"] = func(b *bench) {
		if hasProgram(servers.PostgresProgram()) {
			server := must(servers.StartPostgres())
			defer server.Close()
			conn := must(pgconn.Connect(context.Background(), server.DSN()))
			defer conn.Close(context.Background())
			b.sql("PostgreSQL", server, barePostgres{conn}, 10_000) // Bento logs in anew for most writes, which is slow here.
		}
	}
	systems["mysql"] = func(b *bench) {
		if hasProgram(servers.MariaDBProgram()) {
			server := must(servers.StartMariaDB())
			defer server.Close()
			db := must(sql.Open("mysql", server.DSN()))
			defer db.Close()
			b.sql("MariaDB", server, bareMySQL{db}, 50_000)
		}
	}
}

func hasProgram(name string) bool {
	_, err := exec.LookPath(name)
	if err != nil {
		fmt.Printf("\nSQL: left out, as it needs %s\n", name)
	}
	return err == nil
}

type sqlServer interface {
	Driver() string
	DSN() string
	Query(statements string) (string, error)
}

// A bareClient is a client library, used as fast as it goes with parameters.
type bareClient interface {
	// numbered gives a statement the driver's placeholders.
	numbered(statement string) string
	// write runs an insert of three values for each number up to count, a thousand at a time.
	write(insert string, count int)
	// read runs a query for each number from first to last, and reads its rows.
	read(query string, first, last int)
}

func (b *bench) sql(title string, server sqlServer, bare bareClient, unbatched int) {
	const table = "create table %s (id int %s, card varchar(20), amount double precision)"
	rows := b.count(1_000_000)
	must(server.Query(fmt.Sprintf(table, "source", "primary key") + ";" + fmt.Sprintf(table, "target", "")))
	bare.write("insert into source values (?,?,?)", rows)

	component := func(name string, fields object) object {
		fields["driver"], fields["dsn"] = server.Driver(), server.DSN()
		return object{name: fields}
	}
	mask := pipelineOf("mapping", mappings[0].text)
	fromFile := func(count int, section string, value object) object {
		config := b.fileConfig(b.writeLines(fmt.Sprint("in", count), orders(sizes[0].bytes, count)), mask)
		config[section] = value
		return config
	}
	toFile := func(argv []string) trial { return b.program("", argv...)() }
	timed := func(work func()) func() trial {
		return func() trial {
			start := time.Now()
			work()
			return trial{wall: time.Since(start)}
		}
	}

	b.compareConnector(connectorCase{
		name: title + " to file, sql_select", messages: rows, run: toFile,
		config: fromFile(1, "input", component("sql_select", object{"table": "source", "columns": []string{"*"}, "where": "id > ?", "args_mapping": "root = [0]"})),
		bare:   timed(func() { bare.read("select * from source where id > ?", 0, 0) }),
	})

	lookups := b.count(100_000)
	lookup := component("sql_select", object{"table": "source", "columns": []string{"card"}, "where": "id = ?", "args_mapping": "root = [this.id]"})
	b.compareConnector(connectorCase{
		name: title + ", a sql_select lookup between two files", messages: lookups, run: toFile,
		config: fromFile(lookups, "pipeline", object{"processors": []object{
			{"branch": object{"processors": []object{lookup}, "result_map": "root.known = this"}}, {"mapping": mappings[0].text},
		}}),
		bare: timed(func() { bare.read("select card from source where id = ?", 1, lookups) }),
	})

	const insert, args = "insert into target values (?,?,?)", "root = [this.id, this.card, this.amount]"
	plain := object{"table": "target", "columns": []string{"id", "card", "amount"}, "args_mapping": args}
	batched := maps.Clone(plain)
	batched["batching"] = object{"count": 1000, "period": "10ms"}
	for _, c := range []struct {
		name   string
		count  int
		output object
	}{
		{"sql_insert", b.count(unbatched), component("sql_insert", plain)},
		{"sql_raw", b.count(unbatched), component("sql_raw", object{"query": bare.numbered(insert), "args_mapping": args})},
		{"sql_insert with batching", b.count(400_000), component("sql_insert", batched)},
	} {
		b.compareConnector(connectorCase{
			name: "file to " + title + ", " + c.name, messages: c.count, config: fromFile(c.count, "output", c.output),
			run: func(argv []string) trial {
				must(server.Query("truncate table target"))
				t := toFile(argv)
				t.output = must(server.Query("select count(*), sum(id), count(distinct card), max(amount) from target"))
				return t
			},
			bare: timed(func() { bare.write(insert, c.count) }),
		})
	}
}

const bareRows = 1000

// inBulk calls send with an insert of many rows and its arguments.
func inBulk(insert string, count int, send func(statement string, args []string)) {
	for first := 1; first <= count; first += bareRows {
		var args []string
		for id := first; id < first+bareRows && id <= count; id++ {
			args = append(args, strconv.Itoa(id), strconv.Itoa(4e15+id), strconv.Itoa(id%1000)+".25")
		}
		send(insert+strings.Repeat(",(?,?,?)", len(args)/3-1), args)
	}
}

type barePostgres struct{ conn *pgconn.PgConn }

func (barePostgres) numbered(statement string) string {
	parts := strings.Split(statement, "?")
	for i := 1; i < len(parts); i++ {
		parts[i] = "$" + strconv.Itoa(i) + parts[i]
	}
	return strings.Join(parts, "")
}

func (p barePostgres) write(insert string, count int) {
	prepared := ""
	inBulk(insert, count, func(statement string, args []string) {
		if statement != prepared {
			must(p.conn.Prepare(context.Background(), "", p.numbered(statement), nil))
			prepared = statement
		}
		values := make([][]byte, len(args))
		for i, arg := range args {
			values[i] = []byte(arg)
		}
		must(p.conn.ExecPrepared(context.Background(), "", values, nil, nil).Close())
	})
}

func (p barePostgres) read(query string, first, last int) {
	must(p.conn.Prepare(context.Background(), "", p.numbered(query), nil))
	for ; first <= last; first += bareRows {
		batch := new(pgconn.Batch)
		for id := first; id < first+bareRows && id <= last; id++ {
			batch.ExecPrepared("", [][]byte{[]byte(strconv.Itoa(id))}, nil, nil)
		}
		check(p.conn.ExecBatch(context.Background(), batch).Close())
	}
}

type bareMySQL struct{ db *sql.DB }

func (bareMySQL) numbered(statement string) string { return statement }

func (m bareMySQL) write(insert string, count int) {
	inBulk(insert, count, func(statement string, args []string) {
		values := make([]any, len(args))
		for i, arg := range args {
			values[i] = arg
		}
		must(m.db.Exec(statement, values...))
	})
}

func (m bareMySQL) read(query string, first, last int) {
	prepared := must(m.db.Prepare(query))
	defer prepared.Close()
	for id := first; id <= last; id++ {
		check(must(prepared.Query(id)).Close())
	}
}
