package proc

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const pipeSize = 256 << 10

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// awaitExit blocks until the child has exited, and leaves it unreaped.
func awaitExit(pid int) {
	var info unix.Siginfo
	for {
		if err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// shareAddressSpace is false also where the kernel or a sandbox will not say.
func shareAddressSpace(a, b int) bool {
	const compareMemory = 1 // KCMP_VM
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), compareMemory, 0, 0, 0)
	return errno == 0 && order == 0
}

// enlargePipe may fail: the kernel limits each user's pipe memory.
func enlargePipe(f *os.File) {
	_ = withDescriptor(f, func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, pipeSize)
		return err
	})
}

// readableBytes works on either end of a pipe.
func readableBytes(fd int) (int, error) {
	n, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	return int(n), err
}
