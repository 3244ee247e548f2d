package state

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/prometheus/procfs"
)

func shortAlias(dir *os.File) (string, bool) {
	alias := fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
	_, err := os.Stat(alias)
	return alias, err == nil
}

// heldByProcesses returns the directories whose lock file a process of this
// user has open. Processes that end or hide meanwhile are passed over.
func heldByProcesses() []string {
	var dirs []string
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		root := fmt.Sprintf("/proc/%d", process.PID)
		if info, err := os.Stat(root); err != nil || !ownedByUs(info) {
			continue
		}
		targets, _ := process.FileDescriptorTargets()
		for _, target := range targets {
			if filepath.Base(target) == lockFile && isStateDir(filepath.Dir(target)) {
				dirs = append(dirs, filepath.Dir(target))
			}
		}
	}
	return dirs
}
