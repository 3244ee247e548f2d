// Package trial runs the gearbox binary on a shape, inflicts its fault, and reports what it saw from outside.
package trial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
)

// Options say how to run a shape.
type Options struct {
	// Gearbox is the binary under test, and Programs one that calls programs.ServeIfAsked. Both paths are absolute.
	Gearbox, Programs string
	// Dir is an empty directory, which keeps the scenario, its outputs and its log.
	Dir string
	// Patience is how many probes in a row may find no progress before the run counts as stuck.
	Patience int
}

const (
	scenarioFile = "scenario.yaml"
	stdoutFile   = "stdout"
	logFile      = "log"
)

type trial struct {
	Options
	ctx     context.Context
	shape   shape.Shape
	server  *server
	feeder  *feeder
	current *supervisor
	seen    promise.Observation
	// collected is how many lines of each output earlier runs account for.
	collected map[string]int
}

// Run returns an error only if the trial itself went wrong.
func Run(ctx context.Context, s shape.Shape, options Options) (promise.Observation, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t := &trial{Options: options, ctx: ctx, shape: s, collected: map[string]int{}}
	t.seen.Destinations = map[string][]promise.Line{}
	files := s.Files()
	files[scenarioFile] = []byte(s.Scenario(0))
	for name, content := range files {
		if err := os.WriteFile(t.path(name), content, 0o600); err != nil {
			return t.seen, err
		}
	}
	t.server = newServer(s)
	defer t.server.close()
	var err error
	if t.feeder, err = newFeeder(ctx, s); err != nil {
		return t.seen, err
	}
	defer t.feeder.close()
	if err := t.start(); err != nil {
		return t.seen, err
	}
	err = t.play()
	if errors.Is(err, errStuck) {
		t.current.run.End, t.current.run.Status, err = promise.Stuck, t.current.status.String(), nil
		t.feeder.cancel() // Before our own kill cuts off the callers who are waiting.
	}
	t.current.kill()
	if err != nil && !errors.Is(err, errEnded) {
		return t.seen, err
	}
	t.feeder.close()
	t.collect()
	t.seen.Withheld, t.seen.TurnedAway = t.feeder.outcome()
	t.seen.ErrorPort, t.seen.Log = t.lines(shape.ErrorFile), strings.Join(t.lines(logFile), "\n")
	t.seen.Letters, err = t.letters()
	return t.seen, err
}

func (t *trial) play() error {
	t.feeder.offerEarly()
	if t.shape.Has(shape.Timed) {
		if err := t.awaitMidRun(); err != nil {
			return err
		}
		if err := faults[t.shape.Fault](t); err != nil {
			return err
		}
	}
	t.goOn()
	if err := t.await(t.feeder.idle); err != nil {
		return err
	}
	t.feeder.endStdin()
	if t.shape.Has(shape.Service) {
		if err := t.awaitEmptyWires(); err != nil {
			return err
		}
		t.current.drain()
	}
	if err := t.await(t.current.hasExited); err != nil || !t.shape.Has(shape.Replays) {
		return err
	}
	return t.replay()
}

// goOn lets all that was held back for the fault go.
func (t *trial) goOn() {
	t.feeder.offerRest()
	t.server.openGate()
}

func (t *trial) path(name string) string { return filepath.Join(t.Dir, name) }

// lines returns none for a file that nothing has written.
func (t *trial) lines(name string) []string {
	text, _ := os.ReadFile(t.path(name))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// outputs returns all that each ordinary way out has got so far.
func (t *trial) outputs() map[string][]promise.Line {
	outputs := map[string][]promise.Line{"server": t.server.received(), "callers": t.feeder.responses()}
	for _, name := range []string{stdoutFile, shape.SinkFile, shape.SecondFile} {
		outputs[name] = nil
		for _, text := range t.lines(name) {
			outputs[name] = append(outputs[name], promise.Line{Text: text})
		}
	}
	return outputs
}

// collect records the run that has just ended, and what came out in it.
func (t *trial) collect() {
	for name, lines := range t.outputs() {
		destination := "the output"
		if name == shape.SecondFile && t.shape.Has(shape.Copies) {
			destination = "the copy"
		}
		fresh := lines[min(t.collected[name], len(lines)):]
		for i := range fresh {
			fresh[i].Run = len(t.seen.Runs)
		}
		t.seen.Destinations[destination] = append(t.seen.Destinations[destination], fresh...)
		t.collected[name] = len(lines)
	}
	t.seen.Runs = append(t.seen.Runs, t.current.result())
}

func (t *trial) letters() (payloads []string, err error) {
	if _, err := os.Stat(t.path(stateDir)); err != nil {
		return nil, nil // The scenario was refused, as its exit code shows.
	}
	listing, err := t.command(t.ctx, "dlq", "list", "--json").Output()
	if err != nil {
		return nil, fmt.Errorf("dlq list: %w", err)
	}
	var letters []struct{ Payload string }
	if err := json.Unmarshal(listing, &letters); err != nil {
		return nil, fmt.Errorf("dlq list: %w", err)
	}
	for _, letter := range letters {
		payloads = append(payloads, letter.Payload)
	}
	return payloads, nil
}
