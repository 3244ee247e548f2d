package paths

import (
	"errors"
	"os"
	"path/filepath"
)

// Appender appends to whichever file is at Path at the time of each write.
type Appender struct {
	Path string
	// Opened, if set, readies a file before the first write to it.
	Opened func(*os.File, os.FileInfo) error

	file *os.File
	info os.FileInfo
}

// File returns the file to write to. It looks at the path every time: what is
// written to a file that has been removed is lost, with no error.
func (a *Appender) File() (*os.File, error) {
	if a.file != nil && !a.moved() {
		return a.file, nil
	}
	if err := a.Close(); err != nil {
		return nil, err
	}
	file, err := Create(a.Path, os.O_APPEND)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && a.Opened != nil {
		err = a.Opened(file, info)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	a.file, a.info = file, info
	return file, nil
}

func (a *Appender) moved() bool {
	now, err := os.Stat(a.Path)
	return err != nil || !os.SameFile(now, a.info)
}

// Close closes the file, if one is open. The Appender may be used again.
func (a *Appender) Close() error {
	file := a.file
	if file == nil {
		return nil
	}
	a.file = nil
	return file.Close()
}

// Create opens path for writing, and makes it and its directories if need be. mode is os.O_APPEND or os.O_TRUNC.
func Create(path string, mode int) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_CREATE|os.O_RDWR|mode, 0o666)
}
