package proc

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// threadState is what a thread does, as far as that tells whether it has work left.
type threadState int

const (
	running threadState = iota
	// busy: asleep on a timer, a socket, a disk or a write.
	busy
	// parked: asleep on a lock, a signal or an event queue, as the spare threads of a runtime are.
	parked
	// locked: parked where only another thread of its process can wake it.
	locked
	// polling: waiting for a pipe of its family's, and perhaps for timers and sockets too.
	polling
	// idle: waiting for nothing but a child, or a pipe of its family's.
	idle
	exited
	hidden
	threadStates
)

// wait is what one thread waits for.
type wait struct {
	state            threadState
	onStdin, onChild bool
}

// pipeNames are what /proc calls the pipes between us and a process.
type pipeNames struct{ stdin, stdout, stderr string }

func pipeName(f *os.File) string {
	var stat unix.Stat_t
	_ = withDescriptor(f, func(fd int) error { return unix.Fstat(fd, &stat) })
	return fmt.Sprintf("pipe:[%d]", stat.Ino)
}

const (
	// maxPolled is how many descriptors of one call are examined.
	maxPolled = 1024
	// privateFutex marks a futex that no other process shares.
	privateFutex = 128
)

func (t *thread) classify(c call, pipes pipeNames) wait {
	switch {
	case c.number == unix.SYS_READ, c.number == unix.SYS_READV:
		return t.waitOn(pipes, idle, busy, int(c.args[0]))
	case c.number == unix.SYS_WAIT4, c.number == unix.SYS_WAITID, c.number == unix.SYS_RT_SIGSUSPEND: // The last is a shell's wait.
		return wait{state: idle, onChild: true}
	case c.number == unix.SYS_SPLICE: // It may as well wait for room at the other end.
		return t.waitOn(pipes, polling, busy, int(c.args[0]))
	case slices.Contains(pollCalls, c.number):
		return t.waitOn(pipes, polling, busy, t.polled(c.args[0], c.args[1])...)
	case slices.Contains(selectCalls, c.number):
		return t.waitOn(pipes, polling, busy, t.selected(c.args[1], c.args[0])...)
	case slices.Contains(epollCalls, c.number):
		return t.waitOn(pipes, polling, parked, t.epolled(c.args[0])...)
	case c.number == unix.SYS_FUTEX && c.args[1]&privateFutex != 0 && c.args[3] == 0: // It has no timeout.
		return wait{state: locked}
	case c.number == unix.SYS_FUTEX, c.number == unix.SYS_RT_SIGTIMEDWAIT:
		return wait{state: parked}
	}
	return wait{state: busy}
}

// waitOn returns the wait for some descriptors: in the state ownPipe if one is a pipe of the family's, and otherwise in other.
func (t *thread) waitOn(pipes pipeNames, ownPipe, other threadState, descriptors ...int) wait {
	w := wait{state: other}
	for _, fd := range descriptors {
		var buf [32]byte
		n, _ := unix.Readlinkat(t.fds, strconv.Itoa(fd), buf[:])
		name := string(buf[:max(n, 0)])
		if name == pipes.stdin {
			return wait{state: ownPipe, onStdin: true}
		}
		// It inherited no pipe without a name but our three.
		if strings.HasPrefix(name, "pipe:") && name != pipes.stdout && name != pipes.stderr {
			w.state = ownPipe
		}
	}
	return w
}

// isStage reports whether its stdin is a pipe from another process of its family.
func (t *thread) isStage(pipes pipeNames) bool {
	return t.waitOn(pipes, idle, busy, unix.Stdin) == wait{state: idle}
}

// polled returns the descriptors in an array of pollfd that are watched for input.
func (t *thread) polled(address, count uint64) (descriptors []int) {
	const size = 8
	for entry := range slices.Chunk(t.memory(address, size*min(count, maxPolled)), size) {
		if binary.NativeEndian.Uint16(entry[4:])&unix.POLLIN != 0 {
			descriptors = append(descriptors, int(int32(binary.NativeEndian.Uint32(entry))))
		}
	}
	return descriptors
}

// selected returns the descriptors in an fd_set, on a little-endian machine.
func (t *thread) selected(address, count uint64) (descriptors []int) {
	set := t.memory(address, (min(count, maxPolled)+7)/8)
	for fd := range 8 * len(set) {
		if set[fd/8]&(1<<(fd%8)) != 0 {
			descriptors = append(descriptors, fd)
		}
	}
	return descriptors
}

// epolled returns the descriptors that an epoll instance watches for input, in order, so that stdin comes first.
func (t *thread) epolled(instance uint64) (descriptors []int) {
	var buf [2 << 10]byte
	info := t.read("fdinfo/"+strconv.FormatUint(instance, 10), buf[:])
	for line := range strings.Lines(string(info)) {
		if fields := strings.Fields(line); len(fields) > 3 && fields[0] == "tfd:" {
			fd, _ := strconv.Atoi(fields[1])
			events, _ := strconv.ParseUint(fields[3], 16, 32)
			if events&unix.EPOLLIN != 0 {
				descriptors = append(descriptors, fd)
			}
		}
	}
	slices.Sort(descriptors)
	return descriptors[:min(len(descriptors), maxPolled)]
}

// memory returns size bytes of the thread's memory, or nothing.
func (t *thread) memory(address, size uint64) []byte {
	mem, err := os.Open(t.dir + "mem")
	if err != nil {
		return nil
	}
	defer mem.Close()
	buf := make([]byte, size)
	if _, err := mem.ReadAt(buf, int64(address)); err != nil {
		return nil
	}
	return buf
}
