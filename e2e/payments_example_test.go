package e2e

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/gearbox-project/gearbox/e2e/servers"
	"github.com/gearbox-project/gearbox/supervisor"
)

// paymentsExample has one row that a constraint refuses, and PostgreSQL away for half of the payments.
func paymentsExample(r *rig) {
	const total, bad = 10_000, 1234
	t := r.t
	queue, err := servers.StartRedis(servers.RedisOptions{})
	must(t, err)
	t.Cleanup(queue.Close)
	database, err := servers.StartPostgres()
	must(t, err)
	t.Cleanup(database.Close)
	ask := func(query string) string {
		rows, err := database.Query(query)
		must(t, err)
		return rows
	}
	send := func(from, to int) {
		var payments [][]byte
		for id := from; id <= to; id++ {
			amount := map[bool]int{true: -1, false: 500}[id == bad]
			payments = append(payments, fmt.Appendf(nil, `{"id":%d,"card":"4111111111111111","amount":%d}`, id, amount))
		}
		must(t, queue.Fill("payments", payments))
	}
	awaitRows := func(count int) {
		eventually(t, "the rows", func() bool { return ask("select count(*) from payments") == strconv.Itoa(count) })
	}
	ask(r.read("examples/payments/schema.sql"))
	run := r.command("run", "examples/payments/scenario.yaml", "--state", r.state, "--http", "off")
	run.cmd.Env = append(run.cmd.Environ(), "REDIS_URL="+queue.URL, "DATABASE_URL="+database.DSN())
	run.start()

	send(1, total/2)
	awaitRows(total/2 - 1)
	database.Kill()
	send(total/2+1, total)
	r.await("store", "to wait for the database", func(g supervisor.GearStatus) bool { return strings.Contains(g.Detail, "retry") })
	must(t, database.Start())
	awaitRows(total - 1)
	if store := r.gear("store"); store.In != total || store.Restarts > 0 {
		t.Errorf("the status of the store is %+v", store)
	}
	run.signal(syscall.SIGTERM).wait(0)

	wantText(t, "the table", ask("select card, risk, count(*), sum(amount) from payments group by 1, 2"), fmt.Sprintf("****1111|0.5|%d|%d", total-1, 500*(total-1)))
	wantLetters(t, r.letters(), "store", fmt.Sprintf(`{"amount": -1, "card": "****1111", "id": %d, "risk": 0.0}`, bad))
	pending, err := queue.Client.XPending(context.Background(), "payments", "gearbox").Result()
	must(t, err)
	if pending.Count > 0 {
		t.Errorf("%d entries have not been acknowledged", pending.Count)
	}
}
