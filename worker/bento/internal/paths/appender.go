package paths

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/torn"
)

// Appender appends to whichever file is at Path at the time of each write. It never glues a record to a torn one.
type Appender struct {
	Path string
	// Delimiter ends each record. Without one, nothing can be torn.
	Delimiter []byte
	Starts    *Starts

	file *os.File
	info os.FileInfo
	// size is how long the last write left the file, or -1 before the first.
	size int64
}

// Append writes whole records in one write.
func (a *Appender) Append(records []byte) error {
	err := a.follow()
	if err != nil {
		return err
	}
	if a.info.Mode().IsRegular() {
		err = a.appendToRegular(records)
	} else {
		_, err = a.file.Write(records)
	}
	if err != nil {
		return errors.Join(err, a.Close())
	}
	return nil
}

// follow looks at the path every time: what is written to a file that has been removed is lost, with no error.
func (a *Appender) follow() error {
	if a.file != nil && !a.moved() {
		return nil
	}
	if err := a.Close(); err != nil {
		return err
	}
	file, err := Create(a.Path, os.O_APPEND)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	a.file, a.info, a.size = file, info, -1
	return nil
}

func (a *Appender) moved() bool {
	now, err := os.Stat(a.Path)
	return err != nil || !os.SameFile(now, a.info)
}

func (a *Appender) appendToRegular(records []byte) error {
	// The lock keeps a line that a replica is in the middle of from being taken for a torn one. Not every file system has locks.
	if fd := int(a.file.Fd()); syscall.Flock(fd, syscall.LOCK_EX) == nil {
		defer func() { _ = syscall.Flock(fd, syscall.LOCK_UN) }()
	}
	size, err := a.file.Seek(0, io.SeekEnd)
	if err == nil && a.size < 0 {
		size, err = a.begin(size)
	}
	if err == nil && size != a.size && len(a.Delimiter) > 0 {
		size, err = a.endLastRecord(size)
	}
	if err != nil {
		return err
	}
	n, err := a.file.Write(records)
	a.size = size + int64(n)
	if err != nil && n > 0 {
		a.takeBack(size)
	}
	return err
}

// takeBack undoes a write that a full disk has cut short, as all of it will come again.
func (a *Appender) takeBack(to int64) {
	if size, _ := a.file.Seek(0, io.SeekEnd); size == a.size {
		_ = a.file.Truncate(to) // Failing that, the next write ends the torn record.
	}
}

// begin cuts the half line that the kill of an earlier worker has left. That message was never answered, and will come again.
func (a *Appender) begin(size int64) (newSize int64, err error) {
	start, inherited := a.Starts.open(a.Path, cursor.Start{Inode: a.info.Sys().(*syscall.Stat_t).Ino, Size: size})
	if !inherited || string(a.Delimiter) != "\n" {
		return size, nil
	}
	return torn.Cut(a.file, start.Size, size)
}

// endLastRecord ends what another writer has left open.
func (a *Appender) endLastRecord(size int64) (newSize int64, err error) {
	ended, err := torn.EndsRecord(a.file, size, a.Delimiter)
	if ended || err != nil {
		return size, err
	}
	n, err := a.file.Write(a.Delimiter)
	return size + int64(n), err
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
