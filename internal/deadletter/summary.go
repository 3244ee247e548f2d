package deadletter

import (
	"cmp"
	"strings"
	"time"
)

// rank is where a letter comes in a listing.
type rank struct {
	_     struct{} `cbor:",toarray"`
	Time  time.Time
	Order uint64
}

func (r *record) rank() rank { return rank{Time: r.Time, Order: r.Order} }

func (a rank) compare(b rank) int {
	return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Order, b.Order))
}

func oldestFirst(a, b *record) int {
	if byRank := a.rank().compare(b.rank()); byRank != 0 {
		return byRank
	}
	return strings.Compare(a.ID, b.ID)
}

// summary says enough of a file's letters for most calls to leave the file unread.
type summary struct {
	_ struct{} `cbor:",toarray"`
	// Gears has the number of letters of each gear that has any.
	Gears     map[string]int
	Bytes     int64
	Oldest    rank
	Newest    time.Time
	LastOrder uint64
	HasQueued bool
	// HasPlain says that some letter is not encrypted.
	HasPlain bool
}

func summarise(records []*record) summary {
	s := summary{Gears: map[string]int{}}
	for i, r := range records {
		s.Gears[r.Gear]++
		s.Bytes += r.size()
		if i == 0 || r.rank().compare(s.Oldest) < 0 {
			s.Oldest = r.rank()
		}
		if i == 0 || r.Time.After(s.Newest) {
			s.Newest = r.Time
		}
		s.LastOrder = max(s.LastOrder, r.Order)
		s.HasQueued = s.HasQueued || r.Queued
		s.HasPlain = s.HasPlain || !r.Encrypted
	}
	return s
}

// mayMatch is false only if no letter of the file matches f.
func (s *summary) mayMatch(f *Filter) bool {
	return (f.Gear == "" || s.Gears[f.Gear] > 0) && !s.Newest.Before(f.Since) && (!f.Queued || s.HasQueued)
}

// mayMatch judges all of f but its ids and its reason.
func (r *record) mayMatch(f *Filter) bool {
	return (f.Gear == "" || r.Gear == f.Gear) && !r.Time.Before(f.Since) && (!f.Queued || r.Queued)
}
