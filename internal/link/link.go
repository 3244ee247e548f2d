// Package link starts a worker of any gear type and makes it speak frames, so
// that the supervisor has one kind of thing to supervise.
package link

import (
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// Grace is how long a worker gets at each step of being stopped: end of input, SIGTERM, SIGKILL.
const Grace = 2 * time.Second

// Conn is a worker's end of the protocol, whether the worker speaks it or an adapter does.
type Conn interface {
	// Send is called by one goroutine, and Recv by one other. Both must
	// return once the process has died.
	Send(frames ...proto.Frame) error
	Recv() (proto.Frame, error)
}

// Child is a started process as a Transport sees it.
type Child struct {
	*proc.Process
	// Input writes to the child's stdin.
	Input io.Writer
	// Stderr is the child's log. A transport may take lines out of it.
	Stderr *Stderr
}

// Transport launches a process, by calling start once, and returns the Conn to it.
type Transport func(start func(env ...string) (Child, error)) (Conn, error)

// Frames is the transport for a program that speaks frames on stdin and stdout.
func Frames(maxMessage int) Transport {
	return func(start func(...string) (Child, error)) (Conn, error) {
		child, err := start()
		if err != nil {
			return nil, err
		}
		return proto.NewConn(child.Output(), child.Input, proto.MaxFrame(maxMessage)), nil
	}
}

// Worker is a running process and the Conn to it.
type Worker struct {
	Conn
	process *proc.Process
	stderr  *Stderr

	written    atomic.Int64
	firstAt    int64 // what had been written before the first delivery
	hasDeliver bool
}

// Start launches spec through transport. Each line of its stderr goes to log.
func Start(keeper *proc.Keeper, spec proc.Spec, transport Transport, log func(line string)) (*Worker, error) {
	w := new(Worker)
	conn, err := transport(func(env ...string) (Child, error) {
		spec.Env = append(env, spec.Env...)
		process, err := keeper.Start(spec)
		if err != nil {
			return Child{}, err
		}
		w.process, w.stderr = process, readStderr(process.Errors(), log)
		return Child{Process: process, Input: (*countedInput)(w), Stderr: w.stderr}, nil
	})
	if err != nil && w.process != nil {
		w.Kill()
		w.Wait()
	}
	w.Conn = conn
	return w, err
}

type countedInput Worker

func (w *countedInput) Write(p []byte) (int, error) {
	n, err := w.process.Stdin.Write(p)
	w.written.Add(int64(n))
	return n, err
}

// Send implements Conn.
func (w *Worker) Send(frames ...proto.Frame) error {
	for i := 0; i < len(frames) && !w.hasDeliver; i++ {
		if _, w.hasDeliver = frames[i].(*proto.Deliver); w.hasDeliver {
			w.firstAt = w.written.Load()
		}
	}
	return w.Conn.Send(frames...)
}

// PID returns the ID of the process and of its group.
func (w *Worker) PID() int { return w.process.PID }

// Done is closed when the process and its group are gone.
func (w *Worker) Done() <-chan struct{} { return w.process.Done() }

// Kill ends the process group at once.
func (w *Worker) Kill() { w.process.Signal(syscall.SIGKILL) }

// KillAfter gives the process a while to exit by itself, and then kills it.
func (w *Worker) KillAfter(wait time.Duration) {
	select {
	case <-w.Done():
	case <-time.After(wait):
		w.Kill()
	}
}

// Terminate sends SIGTERM, then after Grace SIGKILL.
func (w *Worker) Terminate() {
	w.process.Signal(syscall.SIGTERM)
	w.KillAfter(Grace)
}

// Quit makes a Go worker print its goroutines' stacks, which end up in its Death, and then kills it.
func (w *Worker) Quit() {
	w.stderr.captureStacks()
	w.process.SignalLeader(syscall.SIGQUIT)
	w.KillAfter(250 * time.Millisecond)
}

// Death is how a worker ended.
type Death struct {
	Exit proc.Exit
	// Stderr holds its last lines.
	Stderr []string
	Stacks string
	// Read is false if it is certain that the worker never read a delivery.
	Read bool
}

// Wait returns once the process is gone, and frees what it held. Calls to Send must have ended.
func (w *Worker) Wait() Death {
	<-w.Done()
	death := Death{Exit: w.process.Exit()}
	if connected, ok := w.Conn.(interface{ Close() }); ok {
		connected.Close()
	}
	_, offPipe := w.Conn.(interface{ BypassesStdin() })
	death.Read = w.hasDeliver && (offPipe || w.written.Load()-int64(w.process.UnreadInput()) > w.firstAt)
	death.Stderr, death.Stacks = w.stderr.wait()
	w.process.Close()
	return death
}
