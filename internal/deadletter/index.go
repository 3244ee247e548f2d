package deadletter

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
)

// A page is as much as is read at once.
const (
	pageCount = 1000
	pageBytes = 4 << 20
)

// index finds letters without reading them.
type index struct {
	records map[string]*record
	// counts has the number of letters of each gear that has any.
	counts    map[string]int
	lastOrder uint64
}

func newIndex() index { return index{records: map[string]*record{}, counts: map[string]int{}} }

func (x *index) remember(r *record) {
	x.records[r.ID] = r
	x.counts[r.Gear]++
	x.lastOrder = max(x.lastOrder, r.Order)
}

func (x *index) forget(r *record) {
	delete(x.records, r.ID)
	x.counts[r.Gear]--
	if x.counts[r.Gear] == 0 {
		delete(x.counts, r.Gear)
	}
}

// orderFor returns the Order of a letter that is about to be stored.
func (x *index) orderFor(id string) uint64 {
	if old := x.records[id]; old != nil {
		return old.Order
	}
	return x.lastOrder + 1
}

// lookUp returns the records of the known ids, once each and oldest first.
func (x *index) lookUp(ids []string) []*record {
	var found []*record
	for _, id := range ids {
		if r := x.records[id]; r != nil {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, oldestFirst)
	return slices.Compact(found)
}

func (x *index) all() []*record { return slices.SortedFunc(maps.Values(x.records), oldestFirst) }

func oldestFirst(a, b *record) int {
	if byAge := cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Order, b.Order)); byAge != 0 {
		return byAge
	}
	return strings.Compare(a.ID, b.ID)
}

// selectBy applies all of f that the index can judge. It returns copies, which later changes leave alone.
func (x *index) selectBy(f Filter) []*record {
	selected := x.lookUp(f.IDs)
	if len(f.IDs) == 0 {
		selected = x.all()
	}
	selected = slices.DeleteFunc(selected, func(r *record) bool {
		return f.Gear != "" && r.Gear != f.Gear || r.Time.Before(f.Since) || f.Queued && !r.Queued
	})
	if f.Limit > 0 && f.Reason == "" {
		selected = selected[:min(len(selected), f.Limit)]
	}
	for i, r := range selected {
		selected[i] = new(*r)
	}
	return selected
}

func pages(records []*record) iter.Seq[[]*record] {
	return func(yield func([]*record) bool) {
		start, size := 0, int64(0)
		for i, r := range records {
			size += r.size()
			if end := i + 1; size >= pageBytes || end-start == pageCount || end == len(records) {
				if !yield(records[start:end]) {
					return
				}
				start, size = end, 0
			}
		}
	}
}

// byFile cuts records into runs that lie in one file.
func byFile(records []*record) iter.Seq2[*file, []*record] {
	return func(yield func(*file, []*record) bool) {
		start := 0
		for i, r := range records {
			if end := i + 1; end == len(records) || records[end].file != r.file {
				if !yield(r.file, records[start:end]) {
					return
				}
				start = end
			}
		}
	}
}
