package proc

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// pipeReader ends a pipe at its writer's exit rather than at EOF.
type pipeReader struct {
	file *os.File
	done <-chan struct{}
	used atomic.Bool

	measured bool
	left     int // bytes still to return; fixed after the exit, as a stray writer may never stop
}

func (r *pipeReader) Read(b []byte) (int, error) {
	r.used.Store(true)
	if !closed(r.done) {
		n, err := r.file.Read(b)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !closed(r.done) {
			return n, err
		}
	}
	if !r.measured {
		r.measured, r.left = true, bytesInPipe(r.file)
	}
	if r.left == 0 {
		return 0, io.EOF
	}
	if len(b) == 0 {
		return 0, nil
	}
	// The descriptor does not block, and reading it directly bypasses wake's deadline.
	var n int
	err := withDescriptor(r.file, func(fd int) (err error) {
		n, err = syscall.Read(fd, b[:min(len(b), r.left)])
		return err
	})
	if n <= 0 {
		if err == nil || errors.Is(err, syscall.EAGAIN) {
			err = io.EOF
		}
		return 0, err
	}
	r.left -= n
	return n, nil
}

// wake interrupts a Read that began before the exit. A file that is only ever
// read directly keeps its deadline.
func (r *pipeReader) wake() {
	if r.used.Load() {
		_ = r.file.SetReadDeadline(time.Unix(1, 0))
	}
}

func bytesInPipe(f *os.File) (n int) {
	_ = withDescriptor(f, func(fd int) (err error) {
		n, err = readableBytes(fd)
		return err
	})
	return n
}

// withDescriptor avoids File.Fd, which would switch off deadlines.
func withDescriptor(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	if err := raw.Control(func(fd uintptr) { useErr = use(int(fd)) }); err != nil {
		return err
	}
	return useErr
}

// openPipes returns both sides of a child's stdin, stdout and stderr.
func openPipes() (ours, theirs [3]*os.File, err error) {
	for i := range ours {
		if ours[i], theirs[i], err = os.Pipe(); err != nil {
			closeAll(ours[:i]...)
			closeAll(theirs[:i]...)
			return ours, theirs, err
		}
	}
	ours[0], theirs[0] = theirs[0], ours[0]
	enlargePipe(ours[0])
	enlargePipe(ours[1])
	return ours, theirs, nil
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
