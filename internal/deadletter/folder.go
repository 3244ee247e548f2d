package deadletter

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/gearbox-project/gearbox/internal/seal"
)

const (
	// fileBytes bounds what is copied to delete one letter. A larger letter has a file to itself.
	fileBytes = 512 << 10
	// A file that is smaller than smallFileBytes is written again with the next letters.
	smallFileBytes = 64 << 10

	fileSuffix = ".letters"
	draftName  = "draft"
)

// folder is a directory of numbered files, of which it keeps only summaries in memory.
// It is not safe for concurrent use, and after a failed write it must be abandoned.
type folder struct {
	dir       string
	seal      seal.Sealer
	files     []*file
	lastOrder uint64

	index index
	// outdated are the groups whose index files are to be written again.
	outdated map[group]bool
	cache    cache
}

// abandon makes the listings that are under way look for their records again.
func (fo *folder) abandon() {
	for _, f := range fo.files {
		f.version++
	}
}

func (fo *folder) counts() map[string]int {
	counts := map[string]int{}
	for _, f := range fo.files {
		for gear, count := range f.Gears {
			counts[gear] += count
		}
	}
	return counts
}

func (fo *folder) delete(ids []string) error {
	// Otherwise a crash could bring back a letter that a deleted one had replaced.
	if err := fo.erase(); err != nil {
		return err
	}
	changed := false
	err := fo.searchIDs(ids, func(f *file, records []*record) error {
		for _, r := range records {
			f.drop(r.ID)
		}
		changed = true
		return fo.eraseFrom(f)
	})
	if err != nil || !changed {
		return err
	}
	return fo.finishErasing()
}

// erase takes all that was replaced off the disk, and a draft that a crash has left.
func (fo *folder) erase() error {
	changed := os.Remove(fo.draft()) == nil
	for _, f := range fo.files {
		if !f.needsErasing() {
			continue
		}
		if err := fo.eraseFrom(f); err != nil {
			return err
		}
		changed = true
	}
	if !changed {
		return nil
	}
	return fo.finishErasing()
}

// eraseFrom writes a file again without its unwanted letters, or removes it if that is all of them.
func (fo *folder) eraseFrom(f *file) error {
	records, err := fo.recordsOf(f)
	if err != nil {
		return err
	}
	if len(records) > 0 {
		return fo.rewrite(f, records)
	}
	f.version++
	f.summary, fo.outdated[f.group()] = summary{}, true
	return os.Remove(f.path)
}

func (fo *folder) finishErasing() error {
	fo.files = slices.DeleteFunc(fo.files, (*file).isEmpty)
	return syncDir(fo.dir)
}

// rewrite makes records all that a file holds.
func (fo *folder) rewrite(f *file, records []*record) error {
	records = f.nextVersion(records)
	if err := f.replace(records, fo.draft()); err != nil {
		return err
	}
	f.unwanted = nil
	fo.cache.addFile(f, records)
	return fo.describe(f, records)
}

func (fo *folder) draft() string { return filepath.Join(fo.dir, draftName) }

func (fo *folder) setQueued(ids []string, queued bool) error {
	return fo.searchIDs(ids, func(f *file, named []*record) error {
		changing := map[string]bool{}
		for _, r := range named {
			if r.Queued != queued {
				changing[r.ID] = true
			}
		}
		records, err := fo.recordsOf(f)
		if err != nil || len(changing) == 0 {
			return err
		}
		records = f.nextVersion(records)
		if err := f.setQueued(records, changing, queued); err != nil {
			return err
		}
		fo.cache.addFile(f, records)
		return fo.describe(f, records)
	})
}

// encryptAll stores again, with the key, the letters that were stored without one.
func (fo *folder) encryptAll() error {
	for fo.seal.Encrypts() {
		page, err := fo.plainPage()
		if err != nil || len(page) == 0 {
			return err
		}
		letters, err := fo.read(page, true)
		if err == nil {
			err = fo.restore(letters, func(i int) uint64 { return page[i].Order })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// plainPage returns a page of the records that are not encrypted.
func (fo *folder) plainPage() ([]*record, error) {
	var plain []*record
	for _, f := range fo.files {
		if !f.HasPlain {
			continue
		}
		records, err := fo.recordsOf(f)
		if err != nil {
			return nil, err
		}
		plain = append(plain, slices.DeleteFunc(records, func(r *record) bool { return r.Encrypted })...)
		if page := firstPage(plain); len(page) < len(plain) {
			return page, nil
		}
	}
	return plain, nil
}
