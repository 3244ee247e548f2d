package proc

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// clockTick is the unit of the CPU times in /proc.
const clockTick = 10 * time.Millisecond

// Usage is what a process group consumes.
type Usage struct {
	Members []Member
	CPU     time.Duration // user and system, with the children that members have reaped
}

// Memory measures the group as [Memory] does.
func (u Usage) Memory() int64 { return Memory(u.Members) }

// GroupUsage measures the given process groups, each with its members' descendants,
// in one pass over /proc. A group with no process has no entry, and without /proc none has.
func GroupUsage(pgids []int) map[int]Usage {
	usage := make(map[int]Usage, len(pgids))
	for group, family := range families(pgids...) {
		u := Usage{Members: membersOf(family)}
		for _, stat := range family {
			u.CPU += (time.Duration(stat.UTime+stat.STime) + time.Duration(stat.CUTime+stat.CSTime)) * clockTick
		}
		usage[group] = u
	}
	return usage
}

// IsSuspended reports whether a signal has stopped the process. A debugger's stop does not count.
func IsSuspended(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := p.Stat()
	return err == nil && stat.State == "T"
}

// families lists each group's members and their descendants, since a member's
// child, such as one of timeout(1), may have a group of its own.
func families(groups ...int) map[int][]procfs.ProcStat {
	if len(groups) == 0 {
		return nil
	}
	members, outsiders := readTable(groups...)
	for group, family := range members {
		for i := 0; i < len(family); i++ {
			family = append(family, outsiders[family[i].PID]...)
		}
		members[group] = family
	}
	return members
}

// readTable sorts the process table: the given groups' members by group, and all others by parent.
func readTable(groups ...int) (members, outsiders map[int][]procfs.ProcStat) {
	members, outsiders = map[int][]procfs.ProcStat{}, map[int][]procfs.ProcStat{}
	all, _ := procfs.AllProcs()
	for _, p := range all {
		stat, err := p.Stat()
		switch {
		case err != nil: // It has gone since the listing.
		case slices.Contains(groups, stat.PGRP):
			members[stat.PGRP] = append(members[stat.PGRP], stat)
		default:
			outsiders[stat.PPID] = append(outsiders[stat.PPID], stat)
		}
	}
	return members, outsiders
}

// MemoryLimit returns the tightest memory limit on this process's cgroup and
// those above it, in bytes, or 0 if there is none.
func MemoryLimit() int64 { return memoryLimit(os.DirFS("/")) }

func memoryLimit(root fs.FS) int64 {
	// Version 1 spells "no limit" as a number close to 2^63.
	const unlimited = 1 << 62
	limit := int64(unlimited)
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, cgroup, _ := strings.Cut(rest, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if strings.Contains(controllers, "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		// A container may see its own cgroup at the mount's root, under whatever name.
		for dir := path.Clean("/" + cgroup); ; dir = path.Dir(dir) {
			text, _ := fs.ReadFile(root, path.Join(mount, dir, file))
			if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				limit = min(limit, n)
			}
			if dir == "/" {
				break
			}
		}
	}
	if limit == unlimited {
		return 0
	}
	return limit
}
