// Package memlimit finds the process groups that are over a memory limit.
//
// What counts is proportional memory, in which a shared page counts once. To
// measure it, the kernel walks a process's page tables, so a group is measured
// only when a cheap upper bound says that it may be over.
package memlimit

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
)

// A group's share of a page also grows when an outsider lets go of it, which no
// cheap counter shows. So a measurement holds for leastTrust, or for trustFactor
// times as long as it took if that is longer.
const (
	leastTrust  = time.Second
	trustFactor = 50
)

// Limits are in bytes, and 0 is no limit.
type Limits struct {
	// Groups has every group that is watched, by its id, with its own limit.
	Groups map[int]int64
	// Overall is for all of them together.
	Overall int64
}

// Excess names a group that must go.
type Excess struct {
	Group       int
	Used, Limit int64
	// Overall says that Used and Limit are of all groups together, of which this is the largest.
	Overall bool
}

// Watch keeps what was measured from one check to the next. It is not safe for concurrent use.
type Watch struct {
	members func(groups []int) map[int][]proc.Member
	measure func([]proc.Member) int64
	groups  map[int]*group
}

// NewWatch returns a watch over this machine's processes.
func NewWatch() *Watch { return &Watch{members: proc.Members, measure: proc.Memory} }

// Check returns the groups that are over their own limits, and the largest of
// the others if those are over the overall limit.
func (w *Watch) Check(limits Limits) []Excess {
	suspected := w.look(limits)
	if len(suspected) == 0 {
		return nil
	}
	// Processes are measured one by one, so a page counts too much if its sharers end meanwhile.
	return slices.DeleteFunc(w.look(limits), func(e Excess) bool {
		return !slices.ContainsFunc(suspected, func(s Excess) bool { return s.Group == e.Group || s.Overall && e.Overall })
	})
}

func (w *Watch) look(limits Limits) (found []Excess) {
	w.follow(slices.Collect(maps.Keys(limits.Groups)))
	var within []*group
	for id, g := range w.groups {
		limit := limits.Groups[id]
		if limit > 0 && g.bound > limit {
			g.measure(w.measure)
		}
		if limit > 0 && g.bound > limit {
			found = append(found, Excess{Group: id, Used: g.bound, Limit: limit})
		} else {
			within = append(within, g)
		}
	}
	if limits.Overall == 0 {
		return found
	}
	return append(found, w.lookOverall(within, limits.Overall)...)
}

// follow brings the bounds of the given groups up to date, and forgets all others.
func (w *Watch) follow(ids []int) {
	known := w.groups
	w.groups = make(map[int]*group, len(ids))
	for id, members := range w.members(ids) {
		g := known[id]
		if g == nil {
			g = &group{id: id}
		}
		g.follow(members)
		w.groups[id] = g
	}
}

func (w *Watch) lookOverall(groups []*group, limit int64) []Excess {
	var total int64
	for _, g := range groups {
		total += g.bound
	}
	// The oldest measurements first, so that no group is measured time and again for another's sake.
	slices.SortFunc(groups, func(a, b *group) int { return a.measuredAt.Compare(b.measuredAt) })
	for _, g := range groups {
		if total > limit {
			total -= g.bound
			g.measure(w.measure)
			total += g.bound
		}
	}
	if total <= limit {
		return nil
	}
	largest := slices.MaxFunc(groups, func(a, b *group) int { return cmp.Compare(a.bound, b.bound) })
	return []Excess{{Group: largest.id, Used: total, Limit: limit, Overall: true}}
}

type group struct {
	id      int
	members []proc.Member
	// bound is the most that the members can be using. It is exact from a measurement until the next follow.
	bound int64
	exact bool

	measuredAt, trustedUntil time.Time
}

// follow raises the bound by all that the members can have gained: the pages that
// have become resident, and one for each fault, which may have copied a shared page.
func (g *group) follow(members []proc.Member) {
	before := make(map[int]proc.Member, len(g.members))
	for _, m := range g.members {
		before[m.PID] = m
	}
	var resident int64
	for _, m := range members {
		was := before[m.PID]
		g.bound += max(0, m.Resident-was.Resident) + max(0, m.Faults-was.Faults)*int64(os.Getpagesize())
		resident += m.Resident
	}
	if g.bound > resident || !time.Now().Before(g.trustedUntil) {
		g.bound = resident
	}
	g.members, g.exact = members, false
}

func (g *group) measure(memory func([]proc.Member) int64) {
	if g.exact {
		return
	}
	began := time.Now()
	g.bound, g.exact = memory(g.members), true
	g.measuredAt = time.Now()
	g.trustedUntil = g.measuredAt.Add(max(leastTrust, trustFactor*g.measuredAt.Sub(began)))
}
