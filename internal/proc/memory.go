package proc

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
)

// Member is a process of a group, or a descendant of one, with what is cheap to learn of its memory.
type Member struct {
	PID, Parent int
	// Resident is in bytes, and counts a shared page in full.
	Resident int64
	// Faults counts its page faults so far.
	Faults int64
}

// Members lists the given process groups in one pass over /proc. A group with no process has no entry.
func Members(pgids []int) map[int][]Member {
	members := make(map[int][]Member, len(pgids))
	for group, family := range families(pgids...) {
		members[group] = membersOf(family)
	}
	return members
}

func membersOf(family []procfs.ProcStat) []Member {
	members := make([]Member, len(family))
	for i, stat := range family {
		members[i] = Member{PID: stat.PID, Parent: stat.PPID, Resident: int64(stat.ResidentMemory()), Faults: int64(stat.MinFlt + stat.MajFlt)}
	}
	return members
}

// Memory returns the bytes that members have resident, with each shared page divided
// among the processes that map it. It takes time in proportion to their size.
func Memory(members []Member) (total int64) {
	for _, m := range members {
		// From vfork until exec, a child reports all of its parent's memory as its own.
		hasParent := slices.ContainsFunc(members, func(other Member) bool { return other.PID == m.Parent })
		if !hasParent || !shareAddressSpace(m.PID, m.Parent) {
			total += m.proportional()
		}
	}
	return total
}

// proportional falls back on the resident size of a process that hides its maps, such as a setuid one.
func (m Member) proportional() int64 {
	var rollup procfs.ProcSMapsRollup
	p, err := procfs.NewProc(m.PID)
	if err == nil {
		rollup, err = p.ProcSMapsRollup()
	}
	switch {
	case err == nil:
		return int64(rollup.Pss)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ESRCH):
		return 0
	}
	return m.Resident
}

// CanMeasureMemory is false where there is no /proc, as on macOS.
func CanMeasureMemory() bool {
	self, err := procfs.Self()
	if err == nil {
		_, err = self.Stat()
	}
	return err == nil
}
