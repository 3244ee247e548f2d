// Package proc starts, watches and ends operating system processes. Each runs
// in a process group of its own, and no member of that group outlives its
// leader or this program.
package proc

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Process is a running or ended process group. Its methods are safe for
// concurrent use.
type Process struct {
	// PID is the leader's process id, and so the group's id.
	PID int
	// Our ends of the pipes. Deadlines work on them.
	Stdin, Stdout, Stderr *os.File

	output, errors *pipeReader
	cmd            *exec.Cmd
	done           chan struct{}
	exit           Exit

	mu     sync.Mutex // orders signals before the reaping that frees PID for reuse
	exited bool
}

// Exit is how a process ended.
type Exit struct {
	Code   int            // -1 after a signal
	Signal syscall.Signal // 0 if it exited by itself
}

// Clean reports whether the process exited by itself with status 0.
func (e Exit) Clean() bool { return e == Exit{} }

// IsOwnFailure reports whether the process failed by itself, and not by a signal that anyone might have sent.
func (e Exit) IsOwnFailure() bool {
	return e.Code > 0 || slices.Contains([]syscall.Signal{syscall.SIGABRT, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGSEGV}, e.Signal)
}

func (e Exit) String() string {
	if e.Signal != 0 {
		return "signal: " + e.Signal.String()
	}
	return fmt.Sprintf("exit status %d", e.Code)
}

// Done is closed once the leader has exited and the rest of its group has been
// sent SIGKILL, whoever still holds the pipes.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit tells how the leader ended. It is valid once Done is closed.
func (p *Process) Exit() Exit { return p.exit }

// CPU is the time that the leader used, with the children that it waited for. It is valid once Done is closed.
func (p *Process) CPU() time.Duration {
	if state := p.cmd.ProcessState; state != nil {
		return state.UserTime() + state.SystemTime()
	}
	return 0
}

// Signal sends sig to the whole group. It does nothing after the leader's exit.
func (p *Process) Signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exited {
		return
	}
	_ = syscall.Kill(-p.PID, sig)
	if group, err := syscall.Getpgid(p.PID); err == nil && group != p.PID {
		_ = syscall.Kill(p.PID, sig) // the leader has moved to another group
	}
}

// SignalLeader is Signal for the process alone, not the rest of its group.
func (p *Process) SignalLeader(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.exited {
		_ = syscall.Kill(p.PID, sig)
	}
}

// Terminate sends SIGTERM, and after grace SIGKILL. It returns once Done is closed, with the last signal that it sent.
func (p *Process) Terminate(grace time.Duration) (forced syscall.Signal) {
	p.Signal(syscall.SIGTERM)
	p.Signal(syscall.SIGCONT) // a stopped process cannot act on SIGTERM
	if p.exitsWithin(grace) {
		return syscall.SIGTERM
	}
	p.Signal(syscall.SIGKILL)
	<-p.done
	return syscall.SIGKILL
}

func (p *Process) exitsWithin(d time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(d):
		return closed(p.done)
	}
}

// Output reads Stdout. After Done it returns what is left in the pipe and then
// io.EOF, even if a process that left the group holds the other end. One
// goroutine at a time may read it or set a read deadline on Stdout.
func (p *Process) Output() io.Reader { return p.output }

// Errors is to Stderr what Output is to Stdout.
func (p *Process) Errors() io.Reader { return p.errors }

// UnreadInput returns how many bytes written to Stdin the process has not read.
// It works after the process's death too, and returns 0 once Stdin is closed.
func (p *Process) UnreadInput() int { return bytesInPipe(p.Stdin) }

// PendingOutput returns how many bytes wait in the Stdout pipe.
func (p *Process) PendingOutput() int { return bytesInPipe(p.Stdout) }

// Close closes our ends of the pipes. It does not end the process.
func (p *Process) Close() { closeAll(p.Stdin, p.Stdout, p.Stderr) }

// supervise waits for the leader's exit and clears its group. Until the leader
// is reaped its PID cannot be reused, so both the kill and forget come first.
func (p *Process) supervise(forget func()) {
	awaitExit(p.PID)
	p.Signal(syscall.SIGKILL)
	p.mu.Lock()
	p.exited = true
	p.mu.Unlock()
	forget()

	_ = p.cmd.Wait()
	p.exit = Exit{Code: -1}
	if state := p.cmd.ProcessState; state != nil {
		p.exit = exitOf(state.Sys().(syscall.WaitStatus))
	}
	close(p.done)
	p.output.wake()
	p.errors.wake()
}

func exitOf(status syscall.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{Code: -1, Signal: status.Signal()}
	}
	return Exit{Code: status.ExitStatus()}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// PendingErrors returns the number of bytes waiting in the Stderr pipe.
func (p *Process) PendingErrors() int { return bytesInPipe(p.Stderr) }
