package deadletter

import (
	"maps"
	"slices"
	"strings"
)

// A page is as much as is read at once.
const (
	pageCount = 1000
	pageBytes = 4 << 20
)

// listing gives the letters that match a filter, oldest first. It scans a file only when
// that may hold the next of them. The folder may change, or be loaded again, between its pages.
type listing struct {
	filter Filter
	// lastOrder keeps out the letters that were added after the start.
	lastOrder uint64
	// waiting are in order, and have not been given yet.
	waiting []*record
	// taken has the version at which each file was looked through.
	taken map[*file]int
	// seen keeps a letter that is replaced meanwhile from coming twice.
	seen map[string]bool
}

func newListing(fo *folder, f Filter) (*listing, error) {
	l := &listing{filter: f, lastOrder: fo.lastOrder, taken: map[*file]int{}, seen: map[string]bool{}}
	named, err := fo.find(f.IDs)
	l.waiting = slices.DeleteFunc(slices.SortedFunc(maps.Values(named), oldestFirst), func(r *record) bool { return !r.mayMatch(&f) })
	return l, err
}

// next returns the matches of one page, up to limit, and whether more may follow.
func (l *listing) next(fo *folder, limit int, withPayload bool) (letters []Letter, more bool, err error) {
	f := &l.filter
	count := pageCount
	if f.Reason == "" {
		count = min(count, limit)
	}
	page, err := l.nextPage(fo, count)
	if err != nil || len(page) == 0 {
		return nil, false, err
	}
	if f.Brief && f.Reason == "" {
		letters = make([]Letter, len(page))
		for i, r := range page {
			letters[i] = r.brief()
		}
		return letters, true, nil
	}
	letters, err = fo.read(page, withPayload)
	letters = slices.DeleteFunc(letters, func(letter Letter) bool { return !strings.Contains(letter.Reason, f.Reason) })
	return letters[:min(len(letters), limit)], true, err
}

// nextPage returns at most count records that may match, and none at the end.
func (l *listing) nextPage(fo *folder, count int) ([]*record, error) {
	files := l.filesLeft(fo)
	for len(files) > 0 && l.countBefore(files[0]) == 0 {
		// Doubling keeps the sorting cheap where the times of many files overlap.
		for enough := max(count, 2*len(l.waiting)); len(files) > 0 && len(l.waiting) < enough; files = files[1:] {
			if err := l.take(fo, files[0]); err != nil {
				return nil, err
			}
		}
		slices.SortFunc(l.waiting, oldestFirst)
	}
	count = min(count, len(l.waiting))
	if len(files) > 0 {
		count = min(count, l.countBefore(files[0]))
	}
	page := firstPage(l.waiting[:count])
	l.waiting = l.waiting[len(page):]
	return page, nil
}

// filesLeft returns the files that may have more to give, by the age of their oldest letters.
func (l *listing) filesLeft(fo *folder) (files []*file) {
	if len(l.filter.IDs) > 0 {
		return nil
	}
	for _, f := range fo.files {
		if version, taken := l.taken[f]; (!taken || version != f.version) && f.mayMatch(&l.filter) {
			files = append(files, f)
		}
	}
	slices.SortFunc(files, func(a, b *file) int { return a.Oldest.compare(b.Oldest) })
	return files
}

// countBefore returns how many of the waiting records are older than all of a file's.
func (l *listing) countBefore(f *file) int {
	count, _ := slices.BinarySearchFunc(l.waiting, f.Oldest, func(r *record, oldest rank) int { return r.rank().compare(oldest) })
	return count
}

func (l *listing) take(fo *folder, f *file) error {
	records, err := fo.recordsOf(f)
	l.taken[f] = f.version
	for _, r := range records {
		if r.Order <= l.lastOrder && r.mayMatch(&l.filter) && !l.seen[r.ID] {
			l.seen[r.ID] = true
			l.waiting = append(l.waiting, r)
		}
	}
	return err
}

// firstPage returns as many of the first records as are read at once.
func firstPage(records []*record) []*record {
	var size int64
	for i, r := range records {
		size += r.size()
		if size >= pageBytes || i+1 == pageCount {
			return records[:i+1]
		}
	}
	return records
}
