package trial

import (
	"path/filepath"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
)

// peakMemory is 0 where there is no /proc.
func peakMemory(pid int) int64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := process.NewStatus()
	return int64(status.VmHWM)
}

// childrenNamed goes by the first word of the command line. It returns none where there is no /proc.
func childrenNamed(name string, parents ...int) (children []int) {
	all, _ := procfs.AllProcs()
	for _, process := range all {
		if stat, err := process.Stat(); err != nil || !slices.Contains(parents, stat.PPID) {
			continue
		}
		if args, _ := process.CmdLine(); len(args) > 0 && filepath.Base(args[0]) == name {
			children = append(children, process.PID)
		}
	}
	return children
}

// signalFirst signals the first of some processes, if there is one. It may have ended by itself.
func signalFirst(pids []int, signal syscall.Signal) {
	if len(pids) > 0 && pids[0] > 0 {
		_ = syscall.Kill(pids[0], signal)
	}
}
