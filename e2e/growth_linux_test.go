package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker"
)

const (
	largeReply = 1 << 20
	// largeReplies of them are far more than memoryBound.
	largeReplies = 400
	memoryBound  = 200 << 20
)

// inflating echoes messages, but is slow over "slow" and gives a large reply to "large". Its argument is its gear's type.
var inflating = program("inflating", func() {
	large := bytes.Repeat([]byte("x"), largeReply)
	replyTo := func(message []byte) []byte {
		switch string(message) {
		case "slow":
			time.Sleep(2 * time.Second)
		case "large":
			return large
		}
		return message
	}
	if !slices.Contains(plainTypes, os.Args[1]) {
		worker.Serve(func(m *worker.Message) error {
			m.Send(replyTo(m.Body))
			return nil
		})
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Printf("%s\n", replyTo(lines.Bytes()))
	}
})

func inflatingGear(kind, supervise string) string {
	if kind != "bento" {
		gear := programGear("main", kind, supervise, inflating, kind)
		if kind == "subprocess" {
			return strings.Replace(gear, "args:", fmt.Sprintf("max_buffer: %d, args:", largeReply), 1)
		}
		return gear
	}
	return bentoGear("main", fmt.Sprintf(`pipeline: {processors: [{switch: [{check: 'content() == "slow"', processors: [{sleep: {duration: 2s}}]}]}, `+
		`{mapping: 'root = if content() == "large" { "x".repeat(%d) }'}]}`, largeReply), "supervise: {"+supervise+"}")
}

// wantBoundedMemory checks the peak of the supervisor's own memory so far.
func (p *process) wantBoundedMemory() {
	p.t.Helper()
	self, err := procfs.NewProc(p.cmd.Process.Pid)
	must(p.t, err)
	status, err := self.NewStatus()
	must(p.t, err)
	p.t.Logf("the supervisor's peak was %d MiB", status.VmHWM>>20)
	if status.VmHWM > memoryBound {
		p.t.Fail()
	}
}

// passLargeReplies sends input through the gear main, and waits until the gear last has had it all.
func passLargeReplies(r *rig, scenario, input, last string) {
	run := r.scenario(scenario)
	end := run.startOpen(input)
	total := uint64(strings.Count(input, "\n"))
	r.await(last, "to have had all", func(g supervisor.GearStatus) bool { return g.In >= total && g.InFlight+g.Queued == 0 })
	run.wantBoundedMemory()
	r.wantNoDeaths("main")
	if got := r.gear(last); got.In != total || got.Failed+r.gear("main").Failed > 0 {
		r.t.Errorf("of %d messages, %s had %+v", total, last, got.Counts)
	}
	end()
	run.wait(0)
}

var dropSink = bentoGear("sink", "output: {drop: {}}")

func TestSmallRepliesThatTurnLargeFitInMemory(t *testing.T) {
	for _, kind := range everyType {
		// The small ones open the windows wide. A subprocess is slower, and has no bursts to lengthen.
		small := numbers(1, 20_000)
		if kind == "subprocess" {
			small = numbers(1, 1000)
		}
		for name, c := range map[string]struct{ supervise, input string }{
			"in a row":          {"", small + strings.Repeat("large\n", largeReplies)},
			"behind a slow one": {"replicas: 3, order: keep", small + "slow\n" + strings.Repeat("large\n"+numbers(1, 10), largeReplies)},
		} {
			t.Run(kind+" "+name, func(t *testing.T) {
				gears := stdinSource + inflatingGear(kind, c.supervise) + dropSink
				passLargeReplies(newRig(t), wired(gears, "source.out > main.in", "main.out > sink.in"), c.input, "sink")
			})
		}
	}
}

func TestLargeConfirmationsOfASinkFitInMemory(t *testing.T) {
	input := numbers(1, 20_000) + strings.Repeat("large\n", largeReplies)
	passLargeReplies(newRig(t), wired(stdinSource+inflatingGear("exec", ""), "source.out > main.in"), input, "main")
}

func TestMessagesOfMillionsOfLinesFitInMemory(t *testing.T) {
	source := bentoGear("source", `input: {generate: {interval: 1h, mapping: 'root = "a\n".repeat(4000000)'}}`)
	r := newRig(t)
	run := r.scenario(wired(source+commandGear("main", "exec", "", "cat")+mappingGear("count", "root = content().length()")+stdoutSink,
		"source.out > main.in", "main.out > count.in", "count.out > print.in")).start()
	run.awaitStdout("8000000\n")
	run.wantBoundedMemory()
	run.signal(syscall.SIGTERM).wait(0)
}

func TestSourceWhoseLinesTurnLargeFitsInMemory(t *testing.T) {
	r := newRig(t)
	source := commandGear("source", "exec", "", "sh", "-c", fmt.Sprintf("seq 50000; exec %s %d", endless, largeReply))
	stall := bentoGear("main", `pipeline: {processors: [{switch: [{check: 'content().length() > 9', processors: [{sleep: {duration: 1h}}]}]}]}`, "supervise: {timeout: 2h}")
	run := r.scenario(wired(source+stall+dropSink, "source.out > main.in", "main.out > sink.in")).start()
	r.await("source", "to reach its large lines", func(g supervisor.GearStatus) bool { return g.Out > 50_000 })
	r.awaitSteady("source", 500*time.Millisecond)
	run.wantBoundedMemory()
}
