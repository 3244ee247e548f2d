package stdio

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// rawConnOf returns the descriptor of a stream, or nil. It goes by concrete
// types, since one that merely embeds a file may hold bytes of its own.
func rawConnOf(stream any) syscall.RawConn {
	switch stream.(type) {
	case *os.File, *net.TCPConn, *net.UnixConn:
		if raw, err := stream.(syscall.Conn).SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// poll returns the events of raw and of others. A failure counts as
// an event, so that the read that follows reports it.
func poll(raw syscall.RawConn, wanted int16, timeout time.Duration, others ...unix.PollFd) (events int16) {
	events = unix.POLLERR
	_ = raw.Control(func(fd uintptr) {
		all := append([]unix.PollFd{{Fd: int32(fd), Events: wanted}}, others...)
		_, err := unix.Poll(all, int(max(timeout+time.Millisecond-1, 0).Milliseconds()))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
		events = 0
		for _, one := range all {
			events |= one.Revents
		}
	})
	return events
}
