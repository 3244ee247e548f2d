package deadletter

import (
	"iter"
	"slices"
)

// This file finds and reads a folder's letters.

// cacheCount bounds the records that are kept from one call to the next.
const cacheCount = 8192

// cache spares a replay, which works through one file after another, from scanning each many times.
type cache struct {
	files map[*file][]*record
	// byID may have records that are no longer current.
	byID  map[string]*record
	count int
}

func (c *cache) add(records []*record) {
	if c.files == nil || c.count+len(records) > cacheCount {
		*c = cache{files: map[*file][]*record{}, byID: make(map[string]*record, len(records))}
	}
	c.count += len(records)
	for _, r := range records {
		c.byID[r.ID] = r
	}
}

func (c *cache) addFile(f *file, records []*record) {
	c.add(records)
	c.files[f] = records
}

// recordsOf returns the records of a file's wanted letters, in a slice of the caller's own.
func (fo *folder) recordsOf(f *file) ([]*record, error) {
	records, cached := fo.cache.files[f]
	if !cached {
		var err error
		records, err = f.scan(fo.seal)
		if err != nil {
			return nil, err
		}
		fo.cache.addFile(f, records)
	}
	return slices.DeleteFunc(slices.Clone(records), func(r *record) bool { return f.unwanted[r.ID] }), nil
}

// search visits, in order, the files that have any of some hashes, each with the records that have them.
func (fo *folder) search(wanted *hashSet, visit func(*file, []*record) error) error {
	if wanted.isEmpty() {
		return nil
	}
	var holders []*file
	err := fo.visitHashes(fo.files, func(f *file, hashes idHashes) {
		if wanted.hasAny(hashes) {
			holders = append(holders, f)
		}
	})
	if err != nil {
		return err
	}
	for _, f := range holders {
		records, err := fo.recordsOf(f)
		if err == nil {
			err = visit(f, slices.DeleteFunc(records, func(r *record) bool { return !wanted.has(hashOf(r.ID)) }))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// searchIDs visits the files that hold any of some letters, each with the records of those. visit may change its file.
func (fo *folder) searchIDs(ids []string, visit func(*file, []*record) error) error {
	if len(ids) == 0 {
		return nil
	}
	hashes, wanted := newHashSet(), make(map[string]bool, len(ids))
	for _, id := range ids {
		hashes.add(hashOf(id))
		wanted[id] = true
	}
	return fo.search(hashes, func(f *file, records []*record) error {
		records = slices.DeleteFunc(records, func(r *record) bool { return !wanted[r.ID] })
		if len(records) == 0 {
			return nil
		}
		return visit(f, records)
	})
}

// find returns the records of the known ids.
func (fo *folder) find(ids []string) (map[string]*record, error) {
	found := map[string]*record{}
	return found, fo.searchIDs(ids, func(_ *file, records []*record) error {
		for _, r := range records {
			found[r.ID] = r
		}
		return nil
	})
}

func (fo *folder) has(id string) (bool, error) {
	if r := fo.cache.byID[id]; r != nil && r.isCurrent() {
		return true, nil
	}
	found, err := fo.find([]string{id})
	return len(found) > 0, err
}

// refresh returns the records that the ids of a page now stand for, in its order, less those deleted.
func (fo *folder) refresh(page []*record) ([]*record, error) {
	var moved []string
	for _, r := range page {
		if !r.isCurrent() {
			moved = append(moved, r.ID)
		}
	}
	found, err := fo.find(moved)
	var present []*record
	for _, r := range page {
		if r.isCurrent() {
			present = append(present, r)
		} else if found[r.ID] != nil {
			present = append(present, found[r.ID])
		}
	}
	return present, err
}

// read returns the letters of a page as they are now, less those deleted.
func (fo *folder) read(page []*record, withPayload bool) ([]Letter, error) {
	present, err := fo.refresh(page)
	if err != nil {
		return nil, err
	}
	fo.cache.add(present)
	var letters []Letter
	for f, records := range runs(present, func(r *record) *file { return r.file }) {
		some, err := f.read(records, withPayload, fo.seal)
		if err != nil {
			return nil, err
		}
		letters = append(letters, some...)
	}
	return letters, nil
}

// runs cuts items into runs that have one key.
func runs[Item any, Key comparable](items []Item, keyOf func(Item) Key) iter.Seq2[Key, []Item] {
	return func(yield func(Key, []Item) bool) {
		start := 0
		for i, item := range items {
			if end := i + 1; end == len(items) || keyOf(items[end]) != keyOf(item) {
				if !yield(keyOf(item), items[start:end]) {
					return
				}
				start = end
			}
		}
	}
}
