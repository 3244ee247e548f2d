// Package link starts a worker of any gear type and makes it speak frames, so
// that the supervisor has one kind of thing to supervise.
package link

import (
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// Grace is how long a worker gets at each step of being stopped: end of input, SIGTERM, SIGKILL.
const Grace = 2 * time.Second

// longAgo is a deadline that interrupts.
var longAgo = time.Unix(1, 0)

// Conn is a worker's end of the protocol, whether the worker speaks it or an adapter does.
type Conn interface {
	// Send is called by one goroutine, and Recv by one other. Both must
	// return once the process has died. Send keeps none of a frame's lists.
	Send(frames ...proto.Frame) error
	Recv() (proto.Frame, error)
	// Borrow is Recv for a caller that keeps none of a frame's lists either.
	Borrow() (proto.Frame, error)
}

// Child is a started process as a Transport sees it.
type Child struct {
	*proc.Process
	// Input writes to the child's stdin.
	Input  *Input
	Stderr *Stderr
}

// Input is a child's stdin, with a count of what has been written to it.
type Input struct {
	pipe    io.Writer
	written atomic.Int64
}

func (in *Input) Write(p []byte) (int, error) {
	n, err := in.pipe.Write(p)
	in.written.Add(int64(n))
	return n, err
}

// Consumed returns how many bytes the child has certainly read.
func (c Child) Consumed() int64 { return c.Input.written.Load() - int64(c.UnreadInput()) }

// AbortSend ends a write to a process that has gone. It would never return by
// itself if a grandchild that left the group still held the full pipe.
func (c Child) AbortSend() { _ = c.Stdin.SetWriteDeadline(longAgo) }

// KillAfter gives the process a while to exit by itself, then kills it, and returns when it is gone.
func (c Child) KillAfter(wait time.Duration) (killed bool) {
	select {
	case <-c.Done():
		return false
	case <-time.After(wait):
		c.Signal(syscall.SIGKILL)
		<-c.Done()
		return true
	}
}

// Unfit is an error that no message is to blame for, and that a fresh process will have again.
type Unfit struct{ error }

func (u Unfit) Unwrap() error { return u.error }

// Transport launches a process, by calling start once, and returns the Conn to it.
type Transport func(start func(env ...string) (Child, error)) (Conn, error)

// Worker is a running process and the Conn to it.
type Worker struct {
	Conn
	child Child

	hasDeliver bool
	// beforeDeliver is how much had been written to it before the first delivery.
	beforeDeliver int64
}

// Start launches spec through transport. Each line of its stderr goes to log.
func Start(keeper *proc.Keeper, spec proc.Spec, transport Transport, log func(line string)) (*Worker, error) {
	w := new(Worker)
	var err error
	w.Conn, err = transport(func(env ...string) (Child, error) {
		spec.Env = append(env, spec.Env...)
		process, err := keeper.Start(spec)
		if err == nil {
			w.child = Child{Process: process, Input: &Input{pipe: process.Stdin}, Stderr: readStderr(process, log)}
		}
		return w.child, err
	})
	return w, err
}

// Send implements Conn.
func (w *Worker) Send(frames ...proto.Frame) error {
	for i := 0; i < len(frames) && !w.hasDeliver; i++ {
		if _, w.hasDeliver = frames[i].(*proto.Deliver); w.hasDeliver {
			w.beforeDeliver = w.child.Input.written.Load()
		}
	}
	return w.Conn.Send(frames...)
}

// PID returns the ID of the process and of its group.
func (w *Worker) PID() int { return w.child.PID }

// Done is closed when the process and its group are gone.
func (w *Worker) Done() <-chan struct{} { return w.child.Done() }

// Exit returns how the process ended. It is valid after Done.
func (w *Worker) Exit() proc.Exit { return w.child.Exit() }

// Watch starts looking at what the process is doing. Close it when done.
func (w *Worker) Watch() *proc.Watch { return w.child.Watch() }

// Kill ends the process group, and does not wait.
func (w *Worker) Kill() { w.child.Signal(syscall.SIGKILL) }

// KillAfter gives the process a while to exit by itself, then kills it, and returns when it is gone.
func (w *Worker) KillAfter(wait time.Duration) { w.child.KillAfter(wait) }

// Terminate sends SIGTERM, then after Grace SIGKILL.
func (w *Worker) Terminate() { w.child.Terminate(Grace) }

// Quit makes a Go worker print its goroutines' stacks, which end up in its Death, and then kills it.
func (w *Worker) Quit() {
	w.child.Stderr.captureStacks()
	w.child.SignalLeader(syscall.SIGQUIT)
	w.KillAfter(250 * time.Millisecond)
}

// Death is how a worker ended.
type Death struct {
	Exit proc.Exit
	CPU  time.Duration
	// Stderr holds its last lines.
	Stderr []string
	Stacks string
	// Read is false if the worker never read a delivery.
	Read bool
}

// AbortSend ends a Send to a process that has gone.
func (w *Worker) AbortSend() { w.child.AbortSend() }

// Wait returns once the process is gone, and frees what it held. Calls to Send must have ended.
func (w *Worker) Wait() Death {
	<-w.Done()
	w.AbortSend()
	if adapter, ok := w.Conn.(interface{ Close() }); ok {
		adapter.Close()
	}
	_, offPipe := w.Conn.(interface{ BypassesStdin() })
	death := Death{Exit: w.child.Exit(), CPU: w.child.CPU(), Read: w.hasDeliver && (offPipe || w.child.Consumed() > w.beforeDeliver)}
	death.Stderr, death.Stacks = w.child.Stderr.wait()
	w.child.Close()
	return death
}

// IsEnd reports whether an error from a Conn says no more than that the process has gone.
func IsEnd(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
}
