package proc

import "golang.org/x/sys/unix"

// The calls that wait for several descriptors, with the old forms that this architecture keeps.
var (
	pollCalls   = []int{unix.SYS_PPOLL, unix.SYS_POLL}
	selectCalls = []int{unix.SYS_PSELECT6, unix.SYS_SELECT}
	epollCalls  = []int{unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_EPOLL_WAIT}
)
