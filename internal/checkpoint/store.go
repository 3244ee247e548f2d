package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/seal"
	"github.com/gearbox-project/gearbox/internal/state"
)

const (
	folderName = "gearbox.resume"
	recordName = "record"
)

// store is the folder that holds the record, and the files of stored input that the record names.
// It exists only while there is something to resume.
type store struct {
	stateDir, dir string
	sealer        seal.Sealer
}

func newStore(stateDir, key string) *store {
	return &store{stateDir: stateDir, dir: filepath.Join(stateDir, folderName), sealer: seal.New(key, "gearbox checkpoints")}
}

func inputName(number int) string { return fmt.Sprintf("input-%d", number) }

// load returns an empty record if there is none.
func (s *store) load() (*record, error) {
	var found *record
	path := filepath.Join(s.dir, recordName)
	err := readFile(path, s.sealer, func(r *record) { found = r })
	if errors.Is(err, fs.ErrNotExist) {
		return new(record), nil
	}
	if err == nil && (found == nil || slices.ContainsFunc(found.Inputs, func(in input) bool { return in.Count < 0 || len(in.Settled) != (in.Count+7)/8 })) {
		err = errMalformed
	}
	return found, unreadable(path, err)
}

// readInput calls take for each message of in that is not settled.
func (s *store) readInput(in *input, take func(index int, m *message)) error {
	path, index := filepath.Join(s.dir, inputName(in.Number)), 0
	err := readFile(path, s.sealer, func(m *message) {
		if index < in.Count && !in.isSettled(index) {
			take(index, m)
		}
		index++
	})
	if err == nil && index != in.Count {
		err = errMalformed
	}
	return unreadable(path, err)
}

func unreadable(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, seal.ErrKey):
		return hint.Wrap(fmt.Errorf("cannot read the encrypted file %s", path),
			"give the key that it was written with, in --state-key-file, or discard it with --from-start")
	}
	return hint.Wrap(fmt.Errorf("cannot resume from %s: %w", path, err), "restore the file, or discard what was stored with --from-start")
}

// putInput writes a file of stored input. It counts for nothing until a record names it.
func (s *store) putInput(number int, leftovers []flow.Leftover, senders map[string]string) error {
	err := s.create()
	if err == nil {
		err = state.MarkStoredInput(s.stateDir)
	}
	if err == nil {
		err = replaceFile(filepath.Join(s.dir, inputName(number)), s.sealer, func(yield func(message) bool) {
			for i := range leftovers {
				if !yield(messageOf(&leftovers[i], senders)) {
					return
				}
			}
		})
	}
	return state.ExplainDisk(s.dir, err)
}

// put replaces the record, and erases all that it does not name.
func (s *store) put(r *record) error {
	if r.isEmpty() {
		return s.erase()
	}
	err := s.create()
	if err == nil {
		err = replaceFile(filepath.Join(s.dir, recordName), s.sealer, slices.Values([]*record{r}))
	}
	if err == nil {
		err = s.eraseOthers(r)
	}
	return state.ExplainDisk(s.dir, err)
}

func (s *store) create() error {
	err := os.Mkdir(s.dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncDir(s.stateDir)
}

func (s *store) eraseOthers(r *record) error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		isNamed := func(in input) bool { return inputName(in.Number) == entry.Name() }
		if entry.Name() != recordName && !slices.ContainsFunc(r.Inputs, isNamed) {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, entry.Name())))
		}
	}
	if err == nil && len(r.Inputs) == 0 {
		err = state.UnmarkStoredInput(s.stateDir)
	}
	return err
}

// erase removes the record first, so that a crash leaves none that names a missing file.
func (s *store) erase() error {
	if _, err := os.Lstat(s.dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err := os.RemoveAll(filepath.Join(s.dir, recordName))
	if err == nil {
		err = syncDir(s.dir)
	}
	if err == nil {
		err = errors.Join(state.UnmarkStoredInput(s.stateDir), os.RemoveAll(s.dir))
	}
	return state.ExplainDisk(s.dir, err)
}
