// Package servers starts real servers on loopback, for the tests and the benchmarks of the connectors.
package servers

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// startTime is how long a server may take to answer, on a machine that is busy.
const startTime = 2 * time.Minute

// A Process is a server that can be killed, and started again on the same address and data.
type Process struct {
	// Address is on loopback, and Dir holds its data and its log.
	Address, Dir string
	// Command returns what starts it. Ready returns nil once it answers.
	Command func() *exec.Cmd
	Ready   func() error

	cmd    *exec.Cmd
	exited chan struct{}
}

// New picks a free address and makes a directory that any user may enter, for a server that will not run as root.
func New() (*Process, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "gearbox-server")
	if err != nil {
		return nil, err
	}
	return &Process{Address: address, Dir: dir}, os.Chmod(dir, 0o755)
}

// FreeAddress returns one on loopback that nothing listens on.
func FreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// Port is that of Address.
func (p *Process) Port() string {
	_, port, _ := net.SplitHostPort(p.Address)
	return port
}

// Start returns once the server is ready.
func (p *Process) Start() error {
	logPath := filepath.Join(p.Dir, "server.log")
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := p.Command(), make(chan struct{})
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setpgid = log, log, true
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Its log says why.
		close(exited)
	}()
	for deadline := time.Now().Add(startTime); ; {
		err := p.Ready()
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			deadline = time.Time{}
		case <-time.After(20 * time.Millisecond):
		}
		if time.Now().After(deadline) {
			p.Kill()
			said, readErr := os.ReadFile(logPath)
			return fmt.Errorf("%s did not start: %w\n%s", cmd.Path, errors.Join(err, readErr), said[max(0, len(said)-2000):])
		}
	}
}

// Signal sends one to the server's process group, if it runs. After SIGSTOP or SIGKILL, the server answers nothing more.
func (p *Process) Signal(signal syscall.Signal) {
	select {
	case <-p.exited:
	default:
		if p.cmd == nil {
			return
		}
		_ = syscall.Kill(-p.cmd.Process.Pid, signal) // It may just have exited.
		switch signal {
		case syscall.SIGKILL:
			<-p.exited
		case syscall.SIGSTOP:
			// Its other threads go on until one of them has taken the signal.
			_, _ = syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
		default:
		}
	}
}

// Kill returns once the server has died.
func (p *Process) Kill() { p.Signal(syscall.SIGKILL) }

// Close kills the server and removes its data.
func (p *Process) Close() {
	p.Kill()
	_ = os.RemoveAll(p.Dir) // It is among the temporary files.
}
