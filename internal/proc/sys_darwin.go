package proc

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fionread    = 0x4004667f
	stateZombie = 5
	exitPoll    = 50 * time.Millisecond
)

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}

// awaitExit blocks until the child has exited, and leaves it unreaped.
func awaitExit(pid int) {
	if awaitExitEvent(pid) == nil {
		return
	}
	// The child is gone already, or no descriptor was free for a kqueue.
	for {
		info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
		if err != nil || info.Proc.P_stat == stateZombie {
			return
		}
		time.Sleep(exitPoll)
	}
}

func awaitExitEvent(pid int) error {
	queue, err := unix.Kqueue()
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(queue) }()
	events := []unix.Kevent_t{{Ident: uint64(pid), Filter: unix.EVFILT_PROC, Flags: unix.EV_ADD, Fflags: unix.NOTE_EXIT}}
	if _, err := unix.Kevent(queue, events, nil, nil); err != nil {
		return err
	}
	for {
		if _, err := unix.Kevent(queue, nil, events, nil); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func shareAddressSpace(int, int) bool { return false }

func enlargePipe(*os.File) {}

func readableBytes(fd int) (int, error) { return unix.IoctlGetInt(fd, fionread) }
