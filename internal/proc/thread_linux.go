package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// thread is one thread's folder in /proc, with the files open that are read after every reply.
type thread struct {
	id  int
	dir string
	// The descriptors of its process's task folder, and of its own syscall, children and fd.
	tasks, call, children, fds int

	// seen and family are as of the last call to see.
	seen   wait
	family string
}

func threadIDs(pid int) (ids []int) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, entry := range entries {
		id, _ := strconv.Atoi(entry.Name())
		ids = append(ids, id)
	}
	return ids
}

func openThread(pid, id int) (*thread, error) {
	t := &thread{id: id, dir: fmt.Sprintf("/proc/%d/task/%d/", pid, id)}
	var errs [4]error
	t.tasks, errs[0] = unix.Open(t.dir+"..", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	t.call, errs[1] = unix.Open(t.dir+"syscall", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	t.children, errs[2] = unix.Open(t.dir+"children", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	t.fds, errs[3] = unix.Open(t.dir+"fd", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	err := errors.Join(errs[:]...)
	if err != nil {
		t.close()
	}
	return t, err
}

func (t *thread) close() {
	for _, fd := range []int{t.tasks, t.call, t.children, t.fds} {
		_ = unix.Close(fd) // A failed open left -1.
	}
}

// see reads the children last: a thread that is asleep by then can start no more.
func (t *thread) see(pipes pipeNames) {
	t.seen = t.wait(pipes)
	t.family = t.readChildren()
	if t.seen.onChild && t.family == "" {
		t.seen = wait{state: parked} // It waits for some other signal.
	}
}

func (t *thread) readChildren() string {
	var buf [256]byte
	return string(readAll(t.children, buf[:]))
}

// read returns a file of the thread's folder, or nothing. It takes half the system calls of os.ReadFile.
func (t *thread) read(name string, buf []byte) []byte {
	fd, err := unix.Open(t.dir+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(fd) }()
	return readAll(fd, buf)
}

// readAll reads a file of /proc from its start, into buf if it fits.
func readAll(fd int, buf []byte) []byte {
	for size := 0; ; buf = append(buf, buf...) {
		n, _ := unix.Pread(fd, buf[size:], int64(size))
		size += max(n, 0)
		if size < len(buf) {
			return buf[:size]
		}
	}
}

func (t *thread) childIDs() (ids []int) {
	for field := range strings.FieldsSeq(t.family) {
		id, _ := strconv.Atoi(field)
		ids = append(ids, id)
	}
	return ids
}

// hasSameFamily reports whether it is its process's only thread, and has the children that were seen.
func (t *thread) hasSameFamily() bool {
	const oneThread = 3 // A folder has a link from its parent, from itself, and from each folder in it.
	var stat unix.Stat_t
	return unix.Fstat(t.tasks, &stat) == nil && stat.Nlink == oneThread && t.readChildren() == t.family
}

// status returns its state's letter, and how often it has been switched out. The letter is X once it has gone.
func (t *thread) status() (state byte, switches uint64) {
	var buf [4 << 10]byte
	text := t.read("status", buf[:])
	state = 'X'
	for line := range bytes.Lines(text) {
		name, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(":\t"))
		if string(name) == "State" {
			state = value[0]
		} else if bytes.HasSuffix(name, []byte("voluntary_ctxt_switches")) {
			count, _ := strconv.ParseUint(string(value), 10, 64)
			switches += count
		}
	}
	return state, switches
}

// wait returns what the thread waits for.
func (t *thread) wait(pipes pipeNames) wait {
	var buf [192]byte
	n, err := unix.Pread(t.call, buf[:], 0)
	if errors.Is(err, fs.ErrPermission) && !t.hasExited() {
		return wait{state: hidden}
	}
	line := buf[:max(n, 0)]
	if bytes.HasPrefix(line, []byte("running")) {
		return wait{state: running}
	}
	call, inCall := parseCall(line)
	wait := wait{state: busy}
	if inCall {
		wait = t.classify(call, pipes)
	}
	if (!inCall || call.number == unix.SYS_EXIT || call.number == unix.SYS_EXIT_GROUP) && t.hasExited() {
		wait.state = exited
	}
	return wait
}

func (t *thread) hasExited() bool {
	state, _ := t.status()
	return state == 'Z' || state == 'X'
}

// call is a system call with its first four arguments.
type call struct {
	number int
	args   [4]uint64
}

// parseCall reads a line of a syscall file. A thread that sleeps outside any call has the number -1.
func parseCall(line []byte) (c call, ok bool) {
	field, rest, _ := bytes.Cut(line, []byte(" "))
	number, err := strconv.Atoi(string(field))
	for i := 0; i < len(c.args) && err == nil; i++ {
		field, rest, _ = bytes.Cut(rest, []byte(" "))
		c.args[i], err = strconv.ParseUint(string(field), 0, 64)
	}
	c.number = number
	return c, err == nil && number >= 0
}
