package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/gearbox-project/gearbox/internal/hint"
)

const formatFile = "gearbox.format"

// The formats keep an older gearbox out of a directory that holds messages which it would not see.
const (
	// usualFormat has dead letters in files of their own. Checkpoints need no more: to ignore one only repeats work.
	usualFormat = 2
	// storedInputFormat lasts as long as there is stored input.
	storedInputFormat = 3
	newestFormat      = storedInputFormat
)

// readFormat returns 0 if there is no number yet.
func readFormat(dir string) (int, error) {
	data, err := os.ReadFile(filepath.Join(dir, formatFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	// A crash or a full disk between creating and writing leaves the file empty.
	if len(data) == 0 {
		return 0, nil
	}
	found, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")))
	if err != nil || found < 1 {
		return 0, hint.New(formatFile+" does not hold a format number", otherDir)
	}
	return found, nil
}

func (d *Dir) checkFormat() error {
	found, err := readFormat(d.path)
	switch {
	case err != nil:
		return err
	case found == 0:
		return notWritable(writeFormat(d.path, usualFormat))
	case found > newestFormat:
		return hint.Wrap(fmt.Errorf("has format %d, and this gearbox reads up to %d", found, newestFormat), "upgrade gearbox, or "+otherDir)
	}
	return nil
}

// RaiseFormat is to be called on the open directory dir before dead letters are stored in it.
func RaiseFormat(dir string) error {
	return changeFormat(dir, func(found int) int { return max(found, usualFormat) })
}

// MarkStoredInput is to be called on the open directory dir before input is stored in it.
func MarkStoredInput(dir string) error {
	return changeFormat(dir, func(int) int { return storedInputFormat })
}

// UnmarkStoredInput lets an older gearbox in again, once the stored input is gone.
func UnmarkStoredInput(dir string) error {
	return changeFormat(dir, func(found int) int { return min(found, usualFormat) })
}

// formatChange keeps the stores of one process from undoing each other's change.
var formatChange sync.Mutex

func changeFormat(dir string, change func(found int) int) error {
	formatChange.Lock()
	defer formatChange.Unlock()
	found, err := readFormat(dir)
	if err != nil || change(found) == found {
		return err
	}
	return writeFormat(dir, change(found))
}

// writeFormat writes in place, so that it works on a full disk and a crash leaves one number or the other.
func writeFormat(dir string, format int) error {
	file, err := os.OpenFile(filepath.Join(dir, formatFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	n, err := fmt.Fprintln(file, format)
	if err == nil {
		err = file.Truncate(int64(n))
	}
	return errors.Join(err, file.Close())
}
