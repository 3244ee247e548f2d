package deadletter

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/internal/seal"
)

// This file keeps a folder and its index in step.

// listFolder returns a folder of which only the names are known, so all of its index
// files count as outdated. A directory that does not exist has no files.
func listFolder(dir string, sealer seal.Sealer) (*folder, error) {
	fo := &folder{dir: dir, seal: sealer, index: index{dir: dir, seal: sealer}, outdated: map[group]bool{}}
	names, err := readNames(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		suffix := filepath.Ext(name)
		number, err := strconv.ParseUint(strings.TrimSuffix(name, suffix), 10, 63)
		switch {
		case err != nil:
		case suffix == fileSuffix:
			fo.files = append(fo.files, &file{path: filepath.Join(dir, name), number: number})
		case suffix == indexSuffix:
			fo.outdated[group(number)] = true
		}
	}
	slices.SortFunc(fo.files, func(a, b *file) int { return cmp.Compare(a.number, b.number) })
	return fo, nil
}

func readNames(path string) ([]string, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return dir.Readdirnames(0)
}

// checkFolder finds out whether the last file can be read.
func checkFolder(dir string, sealer seal.Sealer) error {
	fo, err := listFolder(dir, sealer)
	if err != nil || len(fo.files) == 0 {
		return err
	}
	last := fo.files[len(fo.files)-1]
	return fo.loadFile(last, fo.index.read(last.group()))
}

// loadFolder learns the summary of every file, and scans only those that the index does not describe.
func loadFolder(dir string, sealer seal.Sealer) (*folder, error) {
	fo, err := listFolder(dir, sealer)
	if err != nil {
		return nil, err
	}
	for g, files := range byGroup(fo.files) {
		entries := fo.index.read(g)
		if len(entries) == len(files) {
			delete(fo.outdated, g)
		}
		for _, f := range files {
			if err := fo.loadFile(f, entries); err != nil {
				return nil, err
			}
			fo.lastOrder = max(fo.lastOrder, f.LastOrder)
		}
	}
	return fo, fo.dropReplaced()
}

func (fo *folder) loadFile(f *file, entries indexEntries) (err error) {
	f.stamp, err = stampOf(f.path)
	if err != nil {
		return err
	}
	entry, current := entries.of(f)
	if current && decoding.Unmarshal(entry.summary, &f.summary) == nil {
		return nil
	}
	records, err := fo.recordsOf(f)
	if err != nil {
		return err
	}
	return fo.describe(f, records)
}

// describe notes what a file now holds, for saveIndex to store.
func (fo *folder) describe(f *file, records []*record) (err error) {
	f.summary, f.hashes = summarise(records), hashesOf(records)
	fo.outdated[f.group()] = true
	f.stamp, err = lastingStampOf(f.path)
	return err
}

// dropReplaced finds the records that a crash has left beside those that replace them: the last counts.
// The index is not saved while there are such pairs, so one of each is in a file that was just scanned.
func (fo *folder) dropReplaced() error {
	repeated, err := fo.repeatedHashes()
	if err != nil {
		return err
	}
	holders := map[string]*file{}
	err = fo.search(repeated, func(f *file, records []*record) error {
		for _, r := range records {
			if earlier := holders[r.ID]; earlier != nil && earlier != f {
				earlier.drop(r.ID)
			}
			holders[r.ID] = f
		}
		return nil
	})
	for _, f := range fo.files {
		if err == nil && len(f.unwanted) > 0 {
			var records []*record
			records, err = fo.recordsOf(f)
			f.summary = summarise(records)
		}
	}
	return err
}

// repeatedHashes returns the hashes of the scanned files that the folder has more than once.
func (fo *folder) repeatedHashes() (*hashSet, error) {
	scanned, repeated := newHashSet(), newHashSet()
	for _, f := range fo.files {
		for hash := range f.hashes.all() {
			if scanned.has(hash) {
				repeated.add(hash)
			}
			scanned.add(hash)
		}
	}
	if scanned.isEmpty() {
		return repeated, nil
	}
	indexed := slices.DeleteFunc(slices.Clone(fo.files), func(f *file) bool { return f.hashes != nil })
	return repeated, fo.visitHashes(indexed, func(_ *file, hashes idHashes) {
		for hash := range hashes.all() {
			if scanned.has(hash) {
				repeated.add(hash)
			}
		}
	})
}

// visitHashes shows visit the hashes of each of files, which it must not keep.
func (fo *folder) visitHashes(files []*file, visit func(*file, idHashes)) error {
	for g, files := range byGroup(files) {
		var entries indexEntries
		if slices.ContainsFunc(files, func(f *file) bool { return f.hashes == nil }) {
			entries = fo.index.read(g)
		}
		for _, f := range files {
			entry, current := entries.of(f)
			if f.hashes == nil && current {
				visit(f, entry.hashes)
				continue
			}
			if f.hashes == nil { // The index has lost them since it was loaded.
				records, err := fo.recordsOf(f)
				if err != nil {
					return err
				}
				f.hashes, fo.outdated[g] = hashesOf(records), true
			}
			visit(f, f.hashes)
		}
	}
	return nil
}

// saveIndex writes the outdated index files again. It removes any that it cannot write,
// so that none tells of a deleted letter; that costs the next load some time, and no more.
func (fo *folder) saveIndex(spare reserve) {
	if len(fo.outdated) == 0 || slices.ContainsFunc(fo.files, (*file).needsErasing) {
		return
	}
	for g, files := range byGroup(fo.files) {
		if fo.outdated[g] && fo.saveGroup(g, files, spare) == nil {
			delete(fo.outdated, g)
		}
	}
	for g := range fo.outdated {
		fo.index.remove(g)
	}
	clear(fo.outdated)
}

// saveGroup leaves the files' hashes in memory only if it fails.
func (fo *folder) saveGroup(g group, files []*file, spare reserve) error {
	err := fo.visitHashes(files, func(f *file, hashes idHashes) { f.hashes = slices.Clone(hashes) })
	entries := make([]indexEntry, len(files))
	for i, f := range files {
		summary, encodingErr := encoding.Marshal(&f.summary)
		entries[i], err = indexEntry{f.number, f.stamp, summary, f.hashes}, cmp.Or(err, encodingErr)
	}
	if err != nil {
		return err
	}
	if err := fo.index.write(g, entries, spare); err != nil {
		return err
	}
	for _, f := range files {
		f.hashes = nil
	}
	return nil
}
