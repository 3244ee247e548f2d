package trial

import (
	"context"
	"os"
	"os/exec"
	"syscall"

	"github.com/gearbox-project/gearbox/chaos/promise"
	"github.com/gearbox-project/gearbox/chaos/shape"
)

const stateDir = "state"

// supervisor is one `gearbox run`.
type supervisor struct {
	cmd    *exec.Cmd
	exited chan struct{}
	run    promise.Run
	// status is the last that it gave.
	status status
}

func (t *trial) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, t.Gearbox, append(args, "--state", stateDir)...)
	cmd.Dir = t.Dir
	return cmd
}

func (t *trial) start() error {
	address, err := t.httpAddress()
	if err != nil {
		return err
	}
	cmd := t.command(t.ctx, "run", scenarioFile, "--http", address, "--drain-timeout", "1h")
	cmd.Env = append(os.Environ(), "CHAOS="+t.Programs, "SERVER="+t.server.http.URL, "LISTEN="+t.feeder.address)
	stdout, err := t.appendTo(stdoutFile)
	if err != nil {
		return err
	}
	defer stdout.Close()
	log, err := t.appendTo(logFile)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = t.feeder.stdin, stdout, log
	if err := cmd.Start(); err != nil {
		return err
	}
	started := &supervisor{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // The checker judges the exit code.
		close(started.exited)
	}()
	t.current = started
	return nil
}

func (t *trial) httpAddress() (string, error) {
	switch {
	case t.shape.Has(shape.OnSharedAddress):
		return t.feeder.address, nil
	case t.shape.Has(shape.Dynamic):
		return freeAddress()
	}
	return "off", nil
}

func (t *trial) appendTo(name string) (*os.File, error) {
	return os.OpenFile(t.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// signal does nothing once the supervisor has exited.
func (s *supervisor) signal(signal syscall.Signal) { _ = s.cmd.Process.Signal(signal) }

func (s *supervisor) drain() {
	s.run.End = promise.Drained
	s.signal(syscall.SIGTERM)
}

func (s *supervisor) kill() {
	s.signal(syscall.SIGKILL)
	<-s.exited
}

func (s *supervisor) hasExited() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

func (s *supervisor) result() promise.Run {
	run := s.run
	run.Exit = s.cmd.ProcessState.ExitCode()
	return run
}
