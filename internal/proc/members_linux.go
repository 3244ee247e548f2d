package proc

import (
	"bytes"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// mostNewIDs is about where asking after each new id costs more than reading the process table.
const mostNewIDs = 4096

// members follows who is in a process group. Going down from its leader would miss a
// member whose parent has exited, and the process table is too slow to read after each
// reply. But ids are given out in order, and the system tells the last.
type members struct {
	group int
	// ids are the members found, threads among them. Every id up to checked has been asked after.
	ids     []int
	checked int
	loadavg int
	// told is unset where the last id is out of date, as in a container with a made-up /proc.
	told bool
}

func followMembers(group int) *members {
	loadavg, _ := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0) // Without it, no id is new.
	m := &members{group: group, ids: []int{group}, loadavg: loadavg}
	m.checked, m.told = group, m.lastID() >= group
	return m
}

func (m *members) lastID() int {
	var buf [128]byte
	n, _ := unix.Pread(m.loadavg, buf[:], 0)
	text := bytes.TrimSpace(buf[:max(n, 0)])
	last, err := strconv.Atoi(string(text[bytes.LastIndexByte(text, ' ')+1:]))
	if err != nil {
		return m.checked
	}
	return last
}

// nothingStarted reports whether the whole system has started no thread since the last update.
func (m *members) nothingStarted() bool { return m.told && m.lastID() == m.checked }

// update reports whether the group has members that were not known.
func (m *members) update() bool {
	last := m.lastID()
	if last == m.checked {
		return false
	}
	found := m.search(m.checked, last)
	if !found {
		// One of those that have gone may have been a member, and have started another as we looked.
		found = m.search(last, m.lastID())
	}
	if !found {
		m.checked = last // Otherwise a new member may be in the middle of starting one.
	}
	return found
}

func (m *members) search(after, last int) bool {
	if last < after || last-after > mostNewIDs {
		return m.searchTable()
	}
	known := len(m.ids)
	for id := after + 1; id <= last; id++ {
		if m.has(id) {
			m.add(id)
		}
	}
	return len(m.ids) > known
}

func (m *members) searchTable() bool {
	known := len(m.ids)
	table, _ := readTable(m.group)
	for _, stat := range table[m.group] {
		m.add(stat.PID)
	}
	return len(m.ids) > known
}

func (m *members) has(id int) bool {
	group, err := unix.Getpgid(id)
	return err == nil && group == m.group
}

func (m *members) add(id int) {
	if !slices.Contains(m.ids, id) {
		m.ids = append(m.ids, id)
	}
}

// present returns the leader and the known members that are still there.
func (m *members) present() []int {
	m.ids = slices.DeleteFunc(m.ids, func(id int) bool { return id != m.group && !m.has(id) })
	return m.ids
}

func (m *members) close() { _ = unix.Close(m.loadavg) }
