//go:build linux && !amd64

package proc

import "golang.org/x/sys/unix"

// The calls that wait for several descriptors.
var (
	pollCalls   = []int{unix.SYS_PPOLL}
	selectCalls = []int{unix.SYS_PSELECT6}
	epollCalls  = []int{unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2}
)
