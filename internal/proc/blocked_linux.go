package proc

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// BlockedOnInput reports whether nothing but more input can make the group go
// on: some thread sleeps reading our stdin pipe, and every other one sleeps
// reading a pipe or waiting for a child. A thread that runs, or sleeps on a
// timer, a lock, a socket or a write, makes it false, as does any doubt.
//
// It reads the whole process table, so ask only when a reply is overdue.
func (p *Process) BlockedOnInput() bool {
	stdin, err := p.Stdin.Stat()
	if err != nil || closed(p.done) || p.UnreadInput() > 0 {
		return false
	}
	// Threads are seen one by one while work may pass between them. Two equal
	// looks prove that all were asleep at the same time.
	first := idleThreads(p.PID, stdin)
	return first != nil && maps.Equal(first, idleThreads(p.PID, stdin))
}

// idleThreads maps each thread to how often it has been switched out. It returns
// nil unless all are idle and one of them reads stdin.
func idleThreads(group int, stdin os.FileInfo) map[int]uint64 {
	switches := map[int]uint64{}
	readsStdin := false
	for _, member := range families(group)[group] {
		pid := member.PID
		threads, err := procfs.AllThreads(pid)
		if err != nil {
			return nil
		}
		for _, thread := range threads {
			stat, statErr := thread.Stat()
			if statErr == nil && stat.State == "Z" {
				continue
			}
			pipe, idle := sleepsOn(fmt.Sprintf("/proc/%d/task/%d", pid, thread.PID))
			status, err := thread.NewStatus()
			if statErr != nil || err != nil || stat.State != "S" || !idle {
				return nil
			}
			readsStdin = readsStdin || os.SameFile(pipe, stdin)
			switches[thread.PID] = status.TotalCtxtSwitches()
		}
	}
	if !readsStdin {
		return nil
	}
	return switches
}

// AwaitsInput reports whether some thread of the group sleeps reading our stdin
// pipe, whatever the others do. Like BlockedOnInput, it reads the whole process table.
func (p *Process) AwaitsInput() bool {
	stdin, err := p.Stdin.Stat()
	if err != nil || closed(p.done) {
		return false
	}
	for _, member := range families(p.PID)[p.PID] {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", member.PID))
		for _, thread := range threads {
			if pipe, _ := sleepsOn(thread); os.SameFile(pipe, stdin) {
				return true
			}
		}
	}
	return false
}

// sleepsOn reports whether the thread with the given /proc folder waits for a
// child or reads an unnamed pipe, and if the latter, which.
func sleepsOn(thread string) (pipe os.FileInfo, idle bool) {
	call, err := os.ReadFile(thread + "/syscall")
	if err != nil {
		return nil, false
	}
	var number int
	var fd uint64
	if _, err := fmt.Sscanf(string(call), "%d %v", &number, &fd); err != nil {
		return nil, false
	}
	switch number {
	case unix.SYS_WAIT4, unix.SYS_WAITID:
		return nil, true
	case unix.SYS_READ, unix.SYS_READV:
		link := fmt.Sprintf("%s/fd/%d", thread, fd)
		if target, _ := os.Readlink(link); strings.HasPrefix(target, "pipe:") {
			pipe, err := os.Stat(link)
			return pipe, err == nil
		}
	}
	return nil, false
}
