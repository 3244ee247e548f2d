package stdio

import (
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// longestPoll bounds how long a wait holds the descriptor, which its owner cannot close meanwhile.
const longestPoll = time.Second

// descriptor waits for bytes with poll(2). A read deadline would need
// O_NONBLOCK, which every process that shares the descriptor would get too.
type descriptor struct {
	raw syscall.RawConn
	// Closing wake makes woken readable.
	woken, wake *os.File
}

// descriptorOf returns nil if src cannot be polled.
func descriptorOf(src io.Reader) *descriptor {
	raw := rawConnOf(src)
	if raw == nil || poll(raw, unix.POLLIN, 0)&unix.POLLNVAL != 0 { // as macOS says of a terminal
		return nil
	}
	woken, wake, err := os.Pipe()
	if err != nil {
		return nil
	}
	return &descriptor{raw: raw, woken: woken, wake: wake}
}

func (d *descriptor) interrupt() { _ = d.wake.Close() }

func (d *descriptor) release() {
	d.interrupt()
	_ = d.woken.Close()
}

func (d *descriptor) awaitBytesOrInterrupt() {
	woken := unix.PollFd{Fd: int32(d.woken.Fd()), Events: unix.POLLIN}
	for events := int16(0); events == 0; {
		events = poll(d.raw, unix.POLLIN, longestPoll, woken)
	}
}

// awaitBytes reports whether a read would return at once, and waits for that until deadline.
func (d *descriptor) awaitBytes(deadline time.Time) bool {
	for time.Now().Before(deadline) {
		if poll(d.raw, unix.POLLIN, min(time.Until(deadline), longestPoll)) != 0 {
			return true
		}
	}
	return false
}

// peek copies the next bytes into p without taking them, where the kind of descriptor allows it.
func (d *descriptor) peek(p []byte) []byte {
	var n int
	_ = d.raw.Control(func(fd uintptr) {
		for _, way := range []func(int, []byte) (int, error){peekPipe, peekSocket, peekFile} {
			got, err := way(int(fd), p)
			if err == nil {
				n = got
				return
			}
		}
	})
	return p[:n]
}

func peekSocket(fd int, p []byte) (int, error) {
	n, _, err := unix.Recvfrom(fd, p, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return n, err
}

func peekFile(fd int, p []byte) (int, error) {
	offset, err := unix.Seek(fd, 0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	return unix.Pread(fd, p, offset)
}
