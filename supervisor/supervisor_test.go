package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

// threeGears passes on lines that are JSON, and fails any other.
const threeGears = `
gears:
  - {name: read, type: bento, config: {bento: {input: {stdin: {}}}}}
  - {name: parse, type: bento, config: {bento: {pipeline: {processors: [{mapping: root = this}]}}}}
  - {name: print, type: bento, config: {bento: {output: {stdout: {}}}}}
wires:
  - {from: read.out, to: parse.in}
  - {from: parse.out, to: print.in}
`

func newSupervisor(t *testing.T, options supervisor.Options) (*supervisor.Supervisor, error) {
	t.Helper()
	scenario, err := supervisor.Parse("three.yaml", []byte(threeGears))
	check(t, err)
	options.Engine = engine
	return supervisor.New(scenario, options)
}

// prepare returns a supervisor of threeGears that is closed when the test ends.
func prepare(t *testing.T, options supervisor.Options) *supervisor.Supervisor {
	t.Helper()
	leavesNothing(t)
	s, err := newSupervisor(t, options)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// running is a run of threeGears whose stdin stays open, and whose first line has been printed.
type running struct {
	*supervisor.Supervisor
	stdin  *io.PipeWriter
	stdout record
	cancel context.CancelFunc
	ended  func() error
}

func run(t *testing.T) *running {
	r := new(running)
	reader, writer := io.Pipe()
	r.Supervisor, r.stdin = prepare(t, supervisor.Options{Stdin: reader, Stdout: &r.stdout}), writer
	t.Cleanup(func() { writer.Close() })
	ctx, cancel := context.WithCancel(deadline(t))
	r.cancel, r.ended = cancel, inBackground(t, func() error { return r.Run(ctx) })
	check(t, r.write(numbers(0, 1)))
	eventually(t, "the first line is printed", func() bool { return len(r.stdout.all()) == 1 })
	return r
}

func (r *running) write(lines []string) error {
	_, err := io.WriteString(r.stdin, strings.Join(lines, "\n")+"\n")
	return err
}

func TestRunEndsWithItsInputAndOnlyOnce(t *testing.T) {
	var out record
	lines := numbers(0, 5000)
	s := prepare(t, supervisor.Options{Stdin: strings.NewReader("\uFEFF" + strings.Join(lines, "\r\n")), Stdout: &out})
	check(t, s.Run(deadline(t)))
	checkSame(t, out.all(), lines)
	for _, g := range s.Status().Gears {
		if g.State != supervisor.Finished || int(g.Out) != len(lines) || len(g.PIDs) > 0 {
			t.Errorf("status: %+v", g)
		}
	}
	if s.Run(deadline(t)) == nil {
		t.Error("it ran a second time")
	}
}

func TestRunReportsFailedMessages(t *testing.T) {
	for letters, stateDir := range []string{"", t.TempDir()} {
		t.Run(fmt.Sprint(letters, " letters"), func(t *testing.T) {
			var out record
			s := prepare(t, supervisor.Options{Stdin: strings.NewReader("1\nno JSON\n\n2\n"), Stdout: &out, StateDir: stateDir})
			checkIs(t, "Run", s.Run(deadline(t)), supervisor.ErrMessagesFailed)
			checkSame(t, out.all(), []string{"1", "2"})
			if parse := s.Status().Gears[1]; parse.Failed != 1 || int(parse.DeadLetters) != letters {
				t.Errorf("status: %+v", parse)
			}
		})
	}
}

func TestRunSurvivesTheDeathOfEachGear(t *testing.T) {
	r := run(t)
	var enough atomic.Bool
	defer enough.Store(true)
	sent := 1
	fed := inBackground(t, func() (err error) {
		for ; !enough.Load() && err == nil; sent += 100 {
			err = r.write(numbers(sent, sent+100))
		}
		return errors.Join(err, r.stdin.Close())
	})
	for i := range 6 {
		killBusyWorker(t, func() supervisor.GearStatus { return r.Status().Gears[i%3] })
	}
	enough.Store(true)
	check(t, errors.Join(fed(), r.ended()))
	checkSame(t, r.stdout.all(), numbers(0, sent))
}

func TestDrainPrintsAllThatWasTakenIn(t *testing.T) {
	r := run(t)
	check(t, r.write(numbers(1, 10_000)))
	eventually(t, "the lines are being taken in", func() bool { return r.Status().Gears[0].In > 1 })
	r.Drain()
	check(t, r.ended())
	checkSame(t, r.stdout.all(), numbers(0, 10_000))
}

func TestWaysToStopARun(t *testing.T) {
	for name, stop := range map[string]func(*running){
		"Stop":    func(r *running) { r.Stop() },
		"context": func(r *running) { r.cancel() },
		"Close":   func(r *running) { check(t, r.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t)
			stop(r)
			checkIs(t, "Run", r.ended(), supervisor.ErrStopped)
			for _, g := range r.Status().Gears {
				if g.State != supervisor.Stopped || len(g.PIDs) > 0 {
					t.Errorf("status: %+v", g)
				}
			}
		})
	}
}

func TestARunThatWasEndedBeforehandPrintsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*supervisor.Supervisor)
		want error
	}{
		"Drain": {(*supervisor.Supervisor).Drain, nil},
		"Stop":  {(*supervisor.Supervisor).Stop, supervisor.ErrStopped},
		"Close": {func(s *supervisor.Supervisor) { _ = s.Close() }, supervisor.ErrStopped},
	} {
		t.Run(name, func(t *testing.T) {
			var out record
			s := prepare(t, supervisor.Options{Stdin: strings.NewReader("1\n"), Stdout: &out, StateDir: t.TempDir()})
			c.end(s)
			checkIs(t, "Run", s.Run(deadline(t)), c.want)
			checkSame(t, out.all(), nil)
		})
	}
}

func TestAStdoutThatFailsEndsTheRun(t *testing.T) {
	for cause, want := range map[error]error{syscall.EPIPE: nil, syscall.ENOSPC: syscall.ENOSPC} {
		t.Run(cause.Error(), func(t *testing.T) {
			reader, writer := io.Pipe()
			reader.CloseWithError(cause)
			s := prepare(t, supervisor.Options{Stdin: strings.NewReader("1\n2\n"), Stdout: writer})
			checkIs(t, "Run", s.Run(deadline(t)), want)
		})
	}
}

func TestCloseGivesUpTheStateDirectory(t *testing.T) {
	options := supervisor.Options{StateDir: t.TempDir()}
	first := prepare(t, options)
	if _, err := newSupervisor(t, options); err == nil {
		t.Fatal("two supervisors share a state directory")
	}
	check(t, first.Close())
	second, err := newSupervisor(t, options)
	check(t, err)
	check(t, second.Close())
}

func TestPipeNumbersItsFailures(t *testing.T) {
	leavesNothing(t)
	var out, failed record
	s, err := supervisor.Pipe(obedient(t, nil), supervisor.Options{Stdin: strings.NewReader("a\nfail\nb"), Stdout: &out},
		supervisor.PipeOptions{Failed: func(number uint64, err error) { fmt.Fprintln(&failed, number, err) }})
	check(t, err)
	defer s.Close()
	checkIs(t, "Run", s.Run(deadline(t)), supervisor.ErrMessagesFailed)
	checkSame(t, out.all(), []string{"a", "b"})
	checkSame(t, failed.all(), []string{`2 gear "obey": told to fail`})
}
