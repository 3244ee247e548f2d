package stdio

import (
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// conduitOf returns nil unless to is a pipe or a socket.
func conduitOf(to io.Writer) (c conduit) {
	raw := rawConnOf(to)
	if raw == nil {
		return nil
	}
	_ = raw.Control(func(fd uintptr) {
		if size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0); err == nil {
			c = &pipeConduit{raw: raw, size: size}
		} else if size, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF); err == nil {
			c = &socketConduit{raw: raw, size: size}
		}
	})
	return c
}

type pipeConduit struct {
	raw  syscall.RawConn
	size int
}

// room errs on the low side. A pipe holds pages, and tells only the bytes in them;
// but two pages in a row hold more than one's worth, and a pipe that polls as writable has a free one.
func (c *pipeConduit) room(timeout time.Duration) int {
	held, page := c.size, os.Getpagesize()
	_ = c.raw.Control(func(fd uintptr) {
		if n, err := unix.IoctlGetUint32(int(fd), unix.TIOCINQ); err == nil {
			held = int(n)
		}
	})
	switch free := c.size - 2*held - 2*page; {
	case held == 0:
		return c.size
	case free > page:
		return free
	case poll(c.raw, unix.POLLOUT, timeout) != 0:
		return page
	}
	return 0
}

func (c *pipeConduit) squeeze(rest []byte) (written int) {
	_ = c.raw.Control(func(fd uintptr) {
		size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0)
		if err == nil {
			_, err = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, size+len(rest)+os.Getpagesize())
		}
		if err == nil {
			written, _ = unix.Write(int(fd), rest)
		}
	})
	return max(written, 0)
}

type socketConduit struct {
	raw  syscall.RawConn
	size int
}

// room goes by Linux's rule that a socket polls as writable with a third of its buffer free, at least.
func (c *socketConduit) room(timeout time.Duration) int {
	if poll(c.raw, unix.POLLOUT, timeout) == 0 {
		return 0
	}
	return c.size / 4
}

func (c *socketConduit) squeeze(rest []byte) (written int) {
	_ = c.raw.Control(func(fd uintptr) {
		size, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF)
		if size <= c.size { // The kernel may have let it grow past what we may ask for.
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, size+len(rest))
		}
		written, _ = unix.SendmsgN(int(fd), rest, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	})
	return max(written, 0)
}
