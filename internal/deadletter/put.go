package deadletter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gearbox-project/gearbox/internal/state"
)

// This file adds letters to a folder.

// put stores letters. One that replaces another takes over its Order, and goes on from its Failures.
func (fo *folder) put(letters []Letter) error {
	stored, err := fo.find(idsOf(letters))
	if err != nil {
		return err
	}
	type history struct {
		order    uint64
		failures int
	}
	letters = slices.Clone(letters)
	latest := make(map[string]history, len(letters))
	for i := range letters {
		l := &letters[i]
		past, repeated := latest[l.ID]
		switch old := stored[l.ID]; {
		case repeated:
		case old == nil:
			fo.lastOrder++
			past = history{order: fo.lastOrder}
		case l.Failures == 0:
			past = history{old.Order, fo.failuresOf(old)}
		default:
			past = history{order: old.Order}
		}
		if l.Failures == 0 {
			l.Failures = past.failures + 1
		}
		latest[l.ID] = history{past.order, l.Failures}
	}
	return fo.write(letters, func(i int) uint64 { return latest[letters[i].ID].order }, stored)
}

// failuresOf is 0 for a letter that cannot be read, so that damage does not keep it from being replaced.
func (fo *folder) failuresOf(r *record) int {
	letters, err := r.file.read([]*record{r}, false, fo.seal)
	if err != nil {
		return 0
	}
	return letters[0].Failures
}

// restore stores letters just as they were stored before, in another form.
func (fo *folder) restore(letters []Letter, order func(i int) uint64) error {
	stored, err := fo.find(idsOf(letters))
	if err != nil || len(letters) == 0 {
		return err
	}
	if err := fo.create(); err != nil {
		return err
	}
	return fo.write(letters, order, stored)
}

func idsOf(letters []Letter) []string {
	var ids []string
	for i := range letters {
		ids = append(ids, letters[i].ID)
	}
	return ids
}

// write stores the last letter of each id. Those that they replace are erased only once the new ones are safe.
func (fo *folder) write(letters []Letter, order func(i int) uint64, replaced map[string]*record) error {
	last := make(map[string]int, len(letters))
	for i := range letters {
		last[letters[i].ID] = i
	}
	var to *filling
	for i := range letters {
		if last[letters[i].ID] != i {
			continue
		}
		r, err := newRecord(new(sectionsOf(&letters[i], order(i))), letters[i].Queued, fo.seal)
		if err == nil {
			to, err = fo.makeRoom(to, r)
		}
		if err != nil {
			return err
		}
		to.add(r, replaced[r.ID])
		fo.lastOrder = max(fo.lastOrder, r.Order)
	}
	if err := fo.rewrite(to.file, to.records); err != nil {
		return err
	}
	if err := syncDir(fo.dir); err != nil {
		return err
	}
	return fo.erase()
}

// filling is a file with the records that it is about to be written with.
type filling struct {
	file    *file
	records []*record
	size    int64
}

// add adds a record, which replaces old unless that is nil.
func (to *filling) add(r, old *record) {
	switch {
	case old == nil:
	case old.file == to.file:
		to.records = slices.DeleteFunc(to.records, func(other *record) bool { return other.ID == r.ID })
	default:
		old.file.drop(r.ID)
	}
	to.records = append(to.records, r)
	to.size += r.size()
}

// makeRoom returns the file for a record: the one being filled, which it writes once that is full,
// or at first the last file if that is small, or else a new one.
func (fo *folder) makeRoom(to *filling, r *record) (*filling, error) {
	if to != nil && to.size+r.size() <= fileBytes {
		return to, nil
	}
	if to != nil {
		if err := fo.rewrite(to.file, to.records); err != nil {
			return nil, err
		}
	}
	number := uint64(1)
	if len(fo.files) > 0 {
		last := fo.files[len(fo.files)-1]
		if to == nil && last.Bytes < smallFileBytes && last.Bytes+r.size() <= fileBytes {
			records, err := fo.recordsOf(last)
			return &filling{last, records, last.Bytes}, err
		}
		number = last.number + 1
	}
	f := &file{path: filepath.Join(fo.dir, fmt.Sprintf("%08d%s", number, fileSuffix)), number: number}
	fo.files = append(fo.files, f)
	return &filling{file: f}, nil
}

// create makes the directory, and syncs the two above it, which may be as new.
func (fo *folder) create() error {
	if len(fo.files) > 0 {
		return nil
	}
	if err := os.MkdirAll(fo.dir, 0o700); err != nil {
		return err
	}
	parent := filepath.Dir(fo.dir)
	stateDir := filepath.Dir(parent)
	return errors.Join(state.RaiseFormat(stateDir), syncDir(parent), syncDir(stateDir))
}
