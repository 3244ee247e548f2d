package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gearbox-project/gearbox/chaos/tally"
)

// killsScenario has a gear of each type, and two that batch: one on the way in, which merges, and one on the way
// out, with little credit. All but the filters add their names to a message, so a line tells which way it came.
//
//	        ┌─► exec ───┬─► plugin ──────────────┐
//	        │           └─► tenth ─► merge ──────┤    ┌─► print (stdout)
//	source ─┤           ┌─► bento ───────────────┼────┤
//	        └─► worker ─┴─► few ─┬─► subprocess ─┤    └─► archive (a file)
//	                             └─► batch ──────┘
const killsScenario = `
gears:
  - {name: source, type: bento, config: {bento: {input: {stdin: {}}}}, supervise: {timeout: 2s}}
  - {name: exec, type: exec, config: {name: "${CHAOS}", args: [gear, lines, exec]}, supervise: {timeout: 2s}}
  - {name: plugin, type: plugin, config: {name: "${CHAOS}", args: [gear, frames, plugin]}, supervise: {timeout: 2s}}
  - {name: worker, type: worker, config: {name: "${CHAOS}", args: [gear, frames, worker]}, supervise: {timeout: 2s, replicas: 2}}
  - name: bento
    type: bento
    config: {bento: {pipeline: {processors: [{mapping: 'root = content().string() + " bento"'}]}}}
    supervise: {timeout: 2s}
  - name: few
    type: bento
    config: {bento: {pipeline: {processors: [{mapping: 'root = if !content().has_suffix("00 worker") { deleted() }'}]}}}
    supervise: {timeout: 2s}
  - {name: subprocess, type: subprocess, config: {name: "${CHAOS}", args: [gear, lines, subprocess]}, supervise: {timeout: 2s}}
  - name: tenth
    type: bento
    config: {bento: {pipeline: {processors: [{mapping: 'root = if !content().has_suffix("0 exec") { deleted() }'}]}}}
    supervise: {timeout: 2s}
  - name: merge
    type: bento
    config:
      bento:
        input: {batched: {child: {flux_in_merge: {}}, policy: {count: 200, period: 20ms}}}
        pipeline: {processors: [{mapping: 'root = content().string() + " merge"'}, {archive: {format: lines}}]}
    supervise: {timeout: 2s}
  - name: batch
    type: bento
    config:
      bento:
        pipeline: {processors: [{mapping: 'root = content().string() + " batch"'}]}
        output: {broker: {outputs: [{flux_out_batch: {}}], batching: {count: 8, period: 20ms}}}
    supervise: {timeout: 2s, max_in_flight: 16}
  - {name: print, type: bento, config: {bento: {output: {stdout: {}}}}, supervise: {timeout: 2s}}
  - {name: archive, type: bento, config: {bento: {output: {file: {path: archive.txt}}}}}
wires:
  - {from: source.out, to: exec.in}
  - {from: source.out, to: worker.in}
  - {from: exec.out, to: plugin.in}
  - {from: worker.out, to: bento.in}
  - {from: worker.out, to: few.in}
  - {from: few.out, to: subprocess.in}
  - {from: few.out, to: batch.in}
  - {from: exec.out, to: tenth.in}
  - {from: tenth.out, to: merge.in}
  - {from: merge.out, to: print.in}
  - {from: batch.out, to: print.in}
  - {from: plugin.out, to: print.in}
  - {from: bento.out, to: print.in}
  - {from: subprocess.out, to: print.in}
  - {from: merge.out, to: archive.in}
  - {from: batch.out, to: archive.in}
  - {from: plugin.out, to: archive.in}
  - {from: bento.out, to: archive.in}
  - {from: subprocess.out, to: archive.in}
`

const (
	sourceGear = "source"
	sinkGear   = "archive"
	sinkFile   = "archive.txt"
)

// batchingPaths has the path through each gear whose outputs are at least once.
var batchingPaths = map[string]string{"merge": "exec merge", "batch": "worker batch"}

// workload is the numbers below total, with the gear that each poisoned one kills.
type workload struct {
	total  int
	poison map[int]string
}

func (w workload) appendMessage(text []byte, number int) []byte {
	text = strconv.AppendInt(text, int64(number), 10)
	if gear := w.poison[number]; gear != "" {
		text = append(text, " poison:"+gear...)
	}
	return text
}

func (w workload) newTally() *tally.Tally {
	t := tally.New()
	t.Expect("exec plugin", w.total, func(n int) bool { return w.poison[n] != "exec" })
	t.Expect("worker bento", w.total, func(n int) bool { return w.poison[n] != "worker" })
	t.Expect("exec merge", w.total, func(n int) bool { return w.poison[n] != "exec" && n%10 == 0 })
	few := func(n int) bool { return w.poison[n] != "worker" && n > 0 && n%100 == 0 }
	t.Expect("worker subprocess", w.total, few)
	t.Expect("worker batch", w.total, few)
	return t
}

// runKills sends 10 million messages through 1,000 kills, with hangs, stops and poison among them.
func runKills(ctx context.Context, s settings) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	random, began := s.random(), time.Now()
	load := workload{total: s.scaled(10_000_000), poison: map[int]string{}}
	for len(load.poison) < min(2*s.scaled(50), load.total) {
		load.poison[random.IntN(load.total)] = []string{"exec", "worker"}[len(load.poison)%2]
	}
	sub, err := startSubject(ctx, s, killsScenario)
	if err != nil {
		return err
	}
	printed, ended := load.newTally(), make(chan struct{})
	go func() {
		defer close(ended)
		_ = tallyLines(sub.stdout, printed, nil) // What cannot be read is lost.
		_ = sub.cmd.Wait()
		cancel(fmt.Errorf("the supervisor ended early, with %s", sub.cmd.ProcessState))
	}()

	wanted := map[fault]int{kill: s.scaled(1000), hang: s.scaled(20), stop: s.scaled(50)}
	striker := newStriker(ctx, sub, load, random)
	if err = striker.inflict(wanted); err != nil {
		cancel(err)
	}
	defer time.AfterFunc(patience, func() { cancel(nil) }).Stop()
	<-ended
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "  %d messages, %d of them poison, in %s\n", load.total, len(load.poison), time.Since(began).Round(time.Second))
	fmt.Fprintf(s.out, "  %d kills of a worker with messages in flight (%d in all), %d hangs, %d stops\n", wanted[kill], striker.held, wanted[hang], wanted[stop])
	return judgeKills(striker, printed)
}

func judgeKills(striker *striker, printed *tally.Tally) error {
	sub, load, deaths := striker.subject, striker.load, striker.sinkDeaths
	file, err := os.Open(filepath.Join(sub.dir, sinkFile))
	if err != nil {
		return err
	}
	defer file.Close()
	archived := load.newTally()
	if err := tallyLines(file, archived, deaths); err != nil {
		return err
	}
	batcherDeaths := 0
	for gear, path := range batchingPaths {
		for _, held := range striker.heldAtDeaths[gear] {
			printed.BatcherDied(path, held)
			archived.BatcherDied(path, held)
			batcherDeaths++
		}
	}
	fmt.Fprintf(sub.out, "  %d of the deaths were of batching gears\n", batcherDeaths)
	fmt.Fprintf(sub.out, "  stdout: %s\n  file:   %s (%d deaths)\n", printed.Counts(), archived.Counts(), len(deaths))
	switch code := sub.cmd.ProcessState.ExitCode(); {
	case !printed.Counts().Clean() || !archived.Counts().Clean():
		return errors.New("the counts are not as promised")
	case code != 3:
		return fmt.Errorf("the run ended with %s, though some messages failed", sub.cmd.ProcessState)
	}
	return judgeLetters(sub, load)
}

func tallyLines(from io.Reader, t *tally.Tally, deaths []sinkDeath) error {
	lines := bufio.NewScanner(from)
	for end := int64(0); lines.Scan(); t.See(lines.Bytes()) {
		for end += int64(len(lines.Bytes())) + 1; len(deaths) > 0 && deaths[0].fileSize < end; deaths = deaths[1:] {
			t.SinkDied(deaths[0].held)
		}
	}
	return lines.Err()
}

func judgeLetters(sub *subject, load workload) error {
	listing, err := sub.command(context.Background(), "dlq", "list", "--json").Output()
	if err != nil {
		return fmt.Errorf("dlq list: %w", err)
	}
	var letters []struct{ Gear, Payload string }
	if err := json.Unmarshal(listing, &letters); err != nil {
		return err
	}
	var got, want []string
	for _, letter := range letters {
		got = append(got, letter.Gear+": "+letter.Payload)
	}
	for number, gear := range load.poison {
		want = append(want, gear+": "+string(load.appendMessage(nil, number)))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		return fmt.Errorf("the dead letters are %q, and the poison was %q", got, want)
	}
	fmt.Fprintf(sub.out, "  %d dead letters: the poison, and nothing else\n", len(got))
	return nil
}
