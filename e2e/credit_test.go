package e2e

import (
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

func TestBatchingWorkerThatStartsWithAFullQueueCanEmit(t *testing.T) {
	r := newRig(t)
	batcher := bentoGear("main", "output: {broker: {outputs: [{stdout: {}}], batching: {count: 2, period: 10ms}}}", "supervise: {max_in_flight: 2, timeout: 1h}")
	run := r.scenario(wired(stdinSource+batcher, "source.out > main.in"))
	stdin := run.openStdin()
	run.start()
	r.awaitReady("source", "main")
	r.command("stop", "main").run(0)
	send(t, stdin, numbers(1, 50))
	r.await("main", "to have a full queue", func(g supervisor.GearStatus) bool { return g.Queued >= 8 })
	r.command("start", "main").run(0)
	must(t, stdin.Close())
	wantText(t, "stdout", distinct(run.wait(0).stdout.String()), distinct(numbers(1, 50)))
}
