package proc

import (
	"bytes"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

var readingInput = fmt.Appendf(nil, "%d 0x0 ", unix.SYS_READ)

// Watch looks at a process quickly enough to do so after every reply.
type Watch struct {
	call  *os.File
	tasks string
}

// Watch starts looking at the process. Close it when done.
func (p *Process) Watch() *Watch {
	call, _ := os.Open(fmt.Sprintf("/proc/%d/syscall", p.PID)) // Reads of a nil file fail, which is Elsewhere.
	return &Watch{call: call, tasks: fmt.Sprintf("/proc/%d/task", p.PID)}
}

// Activity returns what the process's first thread is doing.
func (w *Watch) Activity() Activity {
	var buf [16]byte
	n, _ := w.call.ReadAt(buf[:], 0)
	switch {
	case bytes.HasPrefix(buf[:n], readingInput):
		return ReadingInput
	case bytes.HasPrefix(buf[:n], []byte("running")):
		return Computing
	}
	return Elsewhere
}

// SingleThreaded reports whether the first thread is the only one.
func (w *Watch) SingleThreaded() bool {
	var stat syscall.Stat_t
	return syscall.Stat(w.tasks, &stat) == nil && stat.Nlink == 3 // ".", ".." and one thread
}

// Yield offers the CPU to the process. Its reply tends to wake us on the very core that it needs to go on.
func (*Watch) Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Close ends the watch.
func (w *Watch) Close() { _ = w.call.Close() }
