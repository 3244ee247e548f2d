package sockets

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// These bound a drain, for each connection.
const (
	// quiet is how long a sender must have paused for its send buffer to count as empty.
	quiet = 200 * time.Millisecond
	// patience is all the waiting for a sender who never pauses that long.
	patience = time.Second
	// sendBuffer is a little more than Linux lets a TCP sender queue by default.
	sendBuffer = 5 << 20
	// largestReceiveBuffer is what Linux lets a TCP receiver queue by default.
	largestReceiveBuffer = 6 << 20
	// pipeBuffer is the most that a pipe holds by default.
	pipeBuffer = 1 << 20
	// overtime is the wait for the end of a record that has begun.
	overtime = 500 * time.Millisecond
)

const (
	// largestDatagram is what one read must have room for.
	largestDatagram = 64 << 10
	// largeIntakes is how many connections may hold more than that at once.
	largeIntakes = 4
)

// errCut is not io.EOF, at which a scanner would take half a record for a whole one.
var errCut = errors.New("the input has stopped")

// A descriptor is a socket or a pipe.
type descriptor interface {
	io.ReadCloser
	syscall.Conn
	SetReadDeadline(time.Time) error
}

// An intake reads a descriptor. After the stop it reads what has been sent, and ends with errCut unless the sender has closed.
type intake struct {
	feed   *feed
	source descriptor
	// allowance is the most that can be on its way at the stop. If 0, it follows from the socket's buffer.
	allowance int
	// woken is closed once the stop has set its deadline, which then cannot overwrite one of ours.
	woken   chan struct{}
	unwatch []func() bool

	draining bool
	taken    bytes.Buffer
	hasTurn  bool
	// ended is what follows taken. It is nil during overtime.
	ended                            error
	inOvertime, midLine, neverPaused bool
	// midRecord is set while what has been read surely stops inside a record.
	midRecord bool
}

// watch returns an intake, which its caller must close.
func (f *feed) watch(source descriptor) *intake {
	in := &intake{feed: f, source: source, woken: make(chan struct{})}
	in.unwatch = []func() bool{
		context.AfterFunc(f.closed, func() { _ = source.Close() }),
		context.AfterFunc(f.stop, func() {
			_ = source.SetReadDeadline(time.Now())
			close(in.woken)
		}),
	}
	return in
}

func (in *intake) close() {
	for _, unwatch := range in.unwatch {
		unwatch()
	}
	_ = in.source.Close()
	if in.hasTurn {
		<-in.feed.turns
	}
}

func (in *intake) Read(p []byte) (int, error) {
	for !in.draining {
		n, err := in.source.Read(p)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			<-in.woken
			in.draining, in.ended = true, in.takeIn()
		} else if n > 0 || err != nil || len(p) == 0 { // A datagram may be empty.
			return n, err
		}
	}
	if in.taken.Len() > 0 {
		return in.taken.Read(p)
	}
	if !in.inOvertime && in.midLine && errors.Is(in.ended, errCut) {
		in.inOvertime, in.ended = true, in.source.SetReadDeadline(time.Now().Add(overtime))
	}
	if in.ended != nil {
		return 0, in.ended
	}
	n, err := in.source.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		in.ended, err = errCut, errCut
	}
	return n, err
}

// recordEnded ends any overtime.
func (in *intake) recordEnded() {
	if in.inOvertime && in.ended == nil {
		in.ended = errCut
	}
}

// takeIn reads at the sender's pace, so that a slow gear does not give a sender longer to go on.
// Only time spent waiting for the sender counts: a busy host must not cost what has arrived.
func (in *intake) takeIn() error {
	allowance := in.allowance
	if allowance == 0 {
		allowance = receiveBuffer(in.source) + sendBuffer
	}
	chunk := make([]byte, largestDatagram)
	for waited, spent := time.Duration(0), 0; spent <= allowance; {
		began, ready := time.Now(), readable(in.source)
		if !ready && waited >= patience {
			break
		}
		_ = in.source.SetReadDeadline(began.Add(quiet))
		n, err := in.source.Read(chunk)
		in.taken.Write(chunk[:n])
		spent += max(n, 1)
		if !ready {
			waited += min(time.Since(began), quiet)
		}
		timedOut := errors.Is(err, os.ErrDeadlineExceeded)
		switch {
		case timedOut && !readable(in.source):
			return errCut
		case err != nil && !timedOut:
			return err
		case in.taken.Len() > largestDatagram && !in.hasTurn:
			select {
			case in.feed.turns <- struct{}{}:
				in.hasTurn = true
			case <-in.feed.closed.Done():
				return net.ErrClosed
			}
		}
	}
	in.neverPaused = true
	return errCut
}

// intakeConn is a connection that is read through an intake, for a protocol to stand on.
type intakeConn struct {
	net.Conn
	reader io.Reader
}

func (c *intakeConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// readable reports whether a read, or a listener's accept, would return at once.
func readable(source syscall.Conn) (ready bool) {
	control(source, func(fd int) {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				ready = n > 0
				return
			}
		}
	})
	return ready
}

func receiveBuffer(source syscall.Conn) (size int) {
	control(source, func(fd int) { size, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF) })
	return size
}

// control does nothing to a source that is closed.
func control(source syscall.Conn, use func(fd int)) {
	if raw, err := source.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
