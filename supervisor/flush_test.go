package supervisor_test

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// batchChain is stdin, a batcher for each count, and stdout. The wires into the batchers are of one lane.
func batchChain(t *testing.T, lane string, counts ...int) *supervisor.Scenario {
	self, err := os.Executable()
	check(t, err)
	gears, wires, last := "- {name: source, type: bento, config: {bento: {input: {stdin: {}}}}}\n", "", "source"
	for i, count := range counts {
		name := fmt.Sprint("batch", i)
		gears += fmt.Sprintf("- {name: %s, type: worker, config: {name: %q, args: [%s, '%d']}}\n", name, self, asBatcher, count)
		wires += fmt.Sprintf("- {from: %s.out, to: %s.in, lane: %s}\n", last, name, lane)
		last = name
	}
	gears += "- {name: print, type: bento, config: {bento: {output: {stdout: {}}}}}\n"
	scenario, err := supervisor.Parse("scenario.yaml", fmt.Appendf(nil, "gears:\n%swires:\n%s- {from: %s.out, to: print.in}\n", gears, wires, last))
	check(t, err)
	return scenario
}

func startChain(t *testing.T, scenario *supervisor.Scenario, stdin io.Reader) (sup *supervisor.Supervisor, printed *record, wait func() error) {
	printed = new(record)
	sup, err := supervisor.New(scenario, supervisor.Options{Engine: engine, StateDir: t.TempDir(), Stdin: stdin, Stdout: printed})
	check(t, err)
	t.Cleanup(func() { check(t, sup.Close()) })
	return sup, printed, inBackground(t, func() error { return sup.Run(deadline(t)) })
}

func TestTheEndOfInputFlushesBatchesInTurn(t *testing.T) {
	for _, lane := range []string{"hot", "guaranteed"} {
		t.Run(lane, func(t *testing.T) {
			_, printed, wait := startChain(t, batchChain(t, lane, 3, 2), strings.NewReader(strings.Join(numbers(0, 10), "\n")))
			check(t, wait())
			checkSame(t, printed.all(), []string{"((0 1 2) (3 4 5))", "((6 7 8) (9))"})
		})
	}
}

func TestAWindowHoldsMoreThanABatch(t *testing.T) {
	const count = 20_000
	for _, lane := range []string{"hot", "guaranteed"} {
		t.Run(lane, func(t *testing.T) {
			_, printed, wait := startChain(t, batchChain(t, lane, 0), strings.NewReader(strings.Repeat(strings.Repeat("x", 1000)+"\n", count)))
			check(t, wait())
			checkSame(t, printed.all(), []string{strconv.Itoa(count)})
		})
	}
}

func TestCommandsFlushBatches(t *testing.T) {
	for name, command := range map[string]func(*testing.T, *supervisor.Supervisor) error{
		"drain":   func(_ *testing.T, sup *supervisor.Supervisor) error { sup.Drain(); return nil },
		"restart": func(t *testing.T, sup *supervisor.Supervisor) error { return sup.RestartGear(deadline(t), "batch0") },
	} {
		t.Run(name, func(t *testing.T) {
			stdin, input := io.Pipe()
			defer input.Close()
			sup, printed, wait := startChain(t, batchChain(t, "hot", 3, 5), stdin)
			_, err := fmt.Fprint(input, "0\n1\n2\n3\n")
			check(t, err)
			eventually(t, "both batchers hold something", func() bool {
				gears := sup.Status().Gears
				return gears[1].In == 4 && gears[2].In == 1
			})
			check(t, command(t, sup))
			eventually(t, "the batch is printed", func() bool { return len(printed.all()) > 0 })
			check(t, input.Close())
			check(t, wait())
			checkSame(t, printed.all(), []string{"((0 1 2) (3))"})
		})
	}
}

func TestAReloadThatRemovesAGuaranteedWireFlushesWhatCameByIt(t *testing.T) {
	stdin, input := io.Pipe()
	defer input.Close()
	sup, printed, wait := startChain(t, batchChain(t, "guaranteed", 3), stdin)
	_, err := fmt.Fprintln(input, 0)
	check(t, err)
	eventually(t, "the batcher holds it", func() bool { return sup.Status().Gears[1].In == 1 })
	_, err = sup.Reload(batchChain(t, "hot", 3))
	check(t, err)
	eventually(t, "the batch is printed", func() bool { return len(printed.all()) > 0 })
	check(t, input.Close())
	check(t, wait())
	checkSame(t, printed.all(), []string{"(0)"})
}

func batcherOf(t *testing.T, count string, supervise settings) supervisor.GearConfig {
	config := obedient(t, supervise)
	config.Config["args"] = []string{asBatcher, count}
	return config
}

func TestACallerFillsAWindowAndADrainFlushesIt(t *testing.T) {
	const count = 140_000
	var emitted record
	g := startGear(t, batcherOf(t, "0", nil), supervisor.Options{}, emitted.emit)
	submit(t, g, slices.Repeat([]string{"a"}, count)...)
	check(t, g.Drain(deadline(t)))
	checkSame(t, emitted.all(), []string{strconv.Itoa(count)})
}

func TestACallerWaitsNoLongerThanTheTimeoutForABatch(t *testing.T) {
	var emitted record
	g := startGear(t, batcherOf(t, "3", settings{"timeout": "500ms"}), supervisor.Options{}, emitted.emit)
	check(t, g.Process(deadline(t), "in", message("a")))
	checkSame(t, emitted.all(), []string{"(a)"})
}
