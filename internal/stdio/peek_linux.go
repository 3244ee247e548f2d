package stdio

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// peekPipe reads a copy of the pipe's next bytes, which tee(2) makes.
func peekPipe(fd int, p []byte) (int, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer r.Close()
	defer w.Close()
	n, err := unix.Tee(fd, int(w.Fd()), len(p), unix.SPLICE_F_NONBLOCK)
	if err != nil {
		return 0, err
	}
	return io.ReadFull(r, p[:n])
}
