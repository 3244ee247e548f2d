package e2e

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// numbers is one line for each number from first to last.
func numbers(first, last int) string {
	var text []byte
	for n := first; n <= last; n++ {
		text = append(strconv.AppendInt(text, int64(n), 10), '\n')
	}
	return string(text)
}

// throttle reads a process's stdout only when asked to, so that what is upstream stays in flight.
type throttle struct {
	t    *testing.T
	from *bufio.Reader
	got  strings.Builder
}

func throttled(p *process) *throttle {
	return &throttle{t: p.t, from: bufio.NewReader(p.takeStdout())}
}

func (o *throttle) read(lines int) {
	o.t.Helper()
	for range lines {
		line, err := o.from.ReadString('\n')
		if err != nil {
			o.t.Fatalf("stdout ended after %d lines: %v", strings.Count(o.got.String(), "\n"), err)
		}
		o.got.WriteString(line)
	}
}

// all reads to the end, and returns everything since the start.
func (o *throttle) all() string {
	o.t.Helper()
	_, err := io.Copy(&o.got, o.from)
	must(o.t, err)
	return o.got.String()
}

func TestMillionLinesSurviveFiftyKills(t *testing.T) {
	const lines, kills = 1_000_000, 50
	for name, input := range map[string]string{"stdin": "stdin: {}", "file": "file: {paths: [input.txt]}"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("input.txt", numbers(1, lines))
			run := r.scenario(wired(bentoGear("source", "input: {"+input+"}")+mappingGear("add", fmt.Sprint("root = this + ", lines))+stdoutSink,
				"source.out > add.in", "add.out > print.in")).feed(r.read("input.txt"))
			stdout := throttled(run)
			run.start()
			for i := range kills {
				// Output between the kills shows progress, so that no message is the cause of them.
				stdout.read(lines / 2 / kills)
				victim := []string{"source", "add"}[i%2]
				before := r.await(victim, "to hold messages", func(g supervisor.GearStatus) bool {
					if isReady(g) && g.InFlight == 0 {
						stdout.read(500) // It may be waiting for room downstream.
					}
					return isReady(g) && g.InFlight > 0
				})
				must(t, syscall.Kill(before.PIDs[0], syscall.SIGKILL))
				r.awaitRestart(before)
			}
			if restarts := r.gear("source").Restarts + r.gear("add").Restarts; restarts != kills {
				t.Errorf("%d restarts, want %d", restarts, kills)
			}
			wantText(t, "stdout", stdout.all(), numbers(lines+1, 2*lines))
			run.wait(0)
		})
	}
}
