package deadletter

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gearbox-project/gearbox/internal/state"
)

const (
	// fileBytes bounds what is copied to delete one letter. A larger letter has a file to itself.
	fileBytes = 512 << 10
	// A file that is smaller than smallFileBytes is written again with the next letters.
	smallFileBytes = 64 << 10

	fileSuffix = ".letters"
	draftName  = "draft"
)

// folder is a directory of numbered files, with the index of their letters. It
// is not safe for concurrent use, and after a failed write it must be loaded again.
type folder struct {
	index
	dir   string
	seal  sealer
	files []*file
}

// listFiles returns a directory's files, in the order of their numbers. One that does not exist has none.
func listFiles(dir string) (files []*file, err error) {
	names, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		digits, isOurs := strings.CutSuffix(name.Name(), fileSuffix)
		if number, err := strconv.ParseUint(digits, 10, 63); isOurs && err == nil {
			files = append(files, &file{path: filepath.Join(dir, name.Name()), number: number})
		}
	}
	slices.SortFunc(files, func(a, b *file) int { return cmp.Compare(a.number, b.number) })
	return files, nil
}

// loadFolder writes nothing.
func loadFolder(dir string, seal sealer) (*folder, error) {
	files, err := listFiles(dir)
	if err != nil {
		return nil, err
	}
	fo := &folder{index: newIndex(), dir: dir, seal: seal, files: files}
	for _, f := range fo.files {
		records, err := f.scan(seal)
		if err != nil {
			return nil, err
		}
		// A crash can leave a record beside the one that replaces it: the last counts.
		for _, r := range records {
			fo.add(r)
		}
	}
	return fo, nil
}

func (fo *folder) add(r *record) {
	fo.drop(r.ID)
	fo.remember(r)
	r.file.records = append(r.file.records, r)
}

// drop leaves a letter's record for erase to find.
func (fo *folder) drop(id string) {
	if r := fo.records[id]; r != nil {
		fo.forget(r)
		i := slices.Index(r.file.records, r)
		r.file.records = slices.Delete(r.file.records, i, i+1)
		r.file.outdated = true
	}
}

// countFailures returns a copy of letters in which none has Failures of 0.
func (fo *folder) countFailures(letters []Letter) []Letter {
	letters = slices.Clone(letters)
	latest := map[string]int{}
	for i := range letters {
		l := &letters[i]
		if l.Failures == 0 {
			before, repeated := latest[l.ID]
			if !repeated {
				before = fo.failuresOf(l.ID)
			}
			l.Failures = before + 1
		}
		latest[l.ID] = l.Failures
	}
	return letters
}

// failuresOf is 0 for a letter that cannot be read, so that damage does not keep it from being replaced.
func (fo *folder) failuresOf(id string) int {
	stored, err := fo.read(fo.lookUp([]string{id}), false)
	if err != nil || len(stored) == 0 {
		return 0
	}
	return stored[0].Failures
}

// put stores letters. Those that they replace are erased only once the new ones are safe.
func (fo *folder) put(letters []Letter) error {
	return fo.putInOrder(letters, func(i int) uint64 { return fo.orderFor(letters[i].ID) })
}

func (fo *folder) putInOrder(letters []Letter, order func(i int) uint64) error {
	if len(letters) == 0 {
		return nil
	}
	if err := fo.create(); err != nil {
		return err
	}
	var filling *file
	var size int64
	for i := range letters {
		r, err := newRecord(new(sectionsOf(&letters[i], order(i))), letters[i].Queued, fo.seal)
		if err != nil {
			return err
		}
		if filling != nil && size+r.size() > fileBytes {
			if err := filling.replace(fo.draft()); err != nil {
				return err
			}
			filling = nil
		}
		if filling == nil {
			filling = fo.fileFor(r)
			size = filling.size()
		}
		r.file = filling
		fo.add(r)
		size += r.size()
	}
	if err := filling.replace(fo.draft()); err != nil {
		return err
	}
	if err := syncDir(fo.dir); err != nil {
		return err
	}
	return fo.erase()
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

// fileFor returns the last file if that is small, and otherwise a new one.
func (fo *folder) fileFor(r *record) *file {
	number := uint64(1)
	if len(fo.files) > 0 {
		last := fo.files[len(fo.files)-1]
		if size := last.size(); size < smallFileBytes && size+r.size() <= fileBytes {
			return last
		}
		number = last.number + 1
	}
	f := &file{path: filepath.Join(fo.dir, fmt.Sprintf("%08d%s", number, fileSuffix)), number: number}
	fo.files = append(fo.files, f)
	return f
}

func (fo *folder) draft() string { return filepath.Join(fo.dir, draftName) }

func (fo *folder) delete(ids []string) error {
	for _, id := range ids {
		fo.drop(id)
	}
	return fo.erase()
}

// erase takes all that was deleted or replaced off the disk, and a draft that a crash has left.
func (fo *folder) erase() error {
	changed := os.Remove(fo.draft()) == nil
	for _, f := range fo.files {
		var err error
		switch {
		case len(f.records) == 0:
			err = os.Remove(f.path)
		case f.outdated:
			err = f.replace(fo.draft())
		default:
			continue
		}
		if err != nil {
			return err
		}
		changed = true
	}
	if !changed {
		return nil
	}
	fo.files = slices.DeleteFunc(fo.files, func(f *file) bool { return len(f.records) == 0 })
	return syncDir(fo.dir)
}

func (fo *folder) setQueued(ids []string, queued bool) error {
	changing := slices.DeleteFunc(fo.lookUp(ids), func(r *record) bool { return r.Queued == queued })
	for f, records := range byFile(changing) {
		if err := f.setQueued(records, queued); err != nil {
			return err
		}
	}
	return nil
}

// read returns the letters that the ids of a page now stand for, in its order, less those deleted.
func (fo *folder) read(page []*record, withPayload bool) ([]Letter, error) {
	var present []*record
	for _, listed := range page {
		if r := fo.records[listed.ID]; r != nil {
			present = append(present, r)
		}
	}
	var letters []Letter
	for f, records := range byFile(present) {
		some, err := f.read(records, withPayload, fo.seal)
		if err != nil {
			return nil, err
		}
		letters = append(letters, some...)
	}
	return letters, nil
}

// encryptAll stores again, with the key, the letters that were stored without one.
func (fo *folder) encryptAll() error {
	if !fo.seal.encrypts() {
		return nil
	}
	plain := slices.DeleteFunc(fo.all(), func(r *record) bool { return r.Encrypted })
	for page := range pages(plain) {
		letters, err := fo.read(page, true)
		if err == nil {
			err = fo.put(letters)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
