// Package state owns a supervisor's state directory: its place, its lock, its
// format version and its sockets.
package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	format     = 2
	formatFile = "gearbox.format"
	lockFile   = "gearbox.lock"

	// lockPatience outlasts Running, which holds a free lock for an instant.
	lockPatience = 250 * time.Millisecond
	lockRetry    = 10 * time.Millisecond

	otherDirHint = "\nhint: choose another directory with --state"
)

// ErrLocked means that another process has the directory open.
var ErrLocked = errors.New("in use by another gearbox")

// Dir is an open state directory, locked until Close or the end of the process.
type Dir struct {
	path   string
	handle *os.File
	lock   *flock.Flock

	mu        sync.Mutex
	listeners []*net.UnixListener
	closed    bool
}

// Open creates the directory if need be, locks it and proves it writable.
// A directory that holds other people's files keeps its mode; all that Gearbox
// puts there is private itself.
func Open(path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("the state directory's name is empty" + otherDirHint)
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("state directory %s: %w", path, err)
	}
	d := &Dir{path: abs, lock: newLock(abs, os.O_CREATE|os.O_RDWR)}
	for _, step := range []func() error{d.create, d.makePrivate, d.takeLock, d.checkFormat, d.proveWritable} {
		if err := step(); err != nil {
			_ = d.Close()
			return nil, fmt.Errorf("state directory %s: %w", abs, err)
		}
	}
	return d, nil
}

// Path returns the directory's absolute path.
func (d *Dir) Path() string { return d.path }

// Close removes the sockets and releases the lock. A second call does nothing.
func (d *Dir) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	// Before the handle: a socket with a long path is unlinked through it.
	for _, l := range d.listeners {
		_ = l.Close()
	}
	if d.handle != nil {
		_ = d.handle.Close()
	}
	return d.lock.Close()
}

func (d *Dir) create() (err error) {
	if err = os.MkdirAll(d.path, 0o700); err == nil {
		d.handle, err = os.Open(d.path)
	}
	if err != nil {
		return fmt.Errorf("%w"+otherDirHint, err)
	}
	return nil
}

func (d *Dir) makePrivate() error {
	info, err := d.handle.Stat()
	if err != nil {
		return err
	}
	if !ownedByUs(info) {
		return errors.New("belongs to another user\nhint: run as its owner, or choose another directory with --state")
	}
	if info.Mode().Perm()&0o077 == 0 {
		return nil
	}
	if _, err := d.handle.ReadDir(1); !errors.Is(err, io.EOF) && !d.holdsOnlyOurFiles() {
		return nil
	}
	return d.handle.Chmod(info.Mode() &^ 0o077)
}

// holdsOnlyOurFiles tells a state directory from a home or project directory
// that once served as one: beside our mark, everything in it is private.
func (d *Dir) holdsOnlyOurFiles() bool {
	entries, err := os.ReadDir(d.path)
	if err != nil || !isStateDir(d.path) {
		return false
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || info.Mode().Perm()&0o077 != 0 {
			return false
		}
	}
	return true
}

func (d *Dir) takeLock() error {
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	locked, err := d.lock.TryLockContext(ctx, lockRetry)
	if errors.Is(err, context.DeadlineExceeded) {
		// On a stalled machine the time can pass without a single try.
		locked, err = d.lock.TryLock()
	}
	if err != nil {
		return notWritable(err)
	}
	if !locked {
		return fmt.Errorf("%w\nhint: stop that one first, or choose another directory with --state", ErrLocked)
	}
	return nil
}

func (d *Dir) checkFormat() error {
	path := filepath.Join(d.path, formatFile)
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A crash or a full disk between creating and writing leaves the file empty.
	if len(data) == 0 {
		return notWritable(os.WriteFile(path, fmt.Appendln(nil, format), 0o600))
	}
	found, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")))
	if err != nil || found < 1 {
		return errors.New(formatFile + " does not hold a format number" + otherDirHint)
	}
	if found > format {
		return fmt.Errorf("has format %d, and this gearbox reads up to %d\nhint: upgrade gearbox, or choose another directory with --state", found, format)
	}
	return nil
}

// RaiseFormat keeps an older gearbox out of the open directory dir. Call it before storing what that would not see.
// It writes in place, so that it works on a full disk and a crash leaves one number or the other.
func RaiseFormat(dir string) error {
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

// proveWritable writes no data, so that dead letters can still be read and
// purged on a full disk.
func (d *Dir) proveWritable() error {
	path := filepath.Join(d.path, "gearbox.probe")
	probe, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return notWritable(err)
	}
	return notWritable(errors.Join(probe.Close(), os.Remove(path)))
}

func notWritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("not writable: %w"+otherDirHint, err)
}

func newLock(dir string, flag int) *flock.Flock {
	return flock.New(filepath.Join(dir, lockFile), flock.SetFlag(flag|syscall.O_NOFOLLOW), flock.SetPermissions(0o600))
}

func ownedByUs(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

func isStateDir(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, formatFile))
	return err == nil && ownedByUs(info)
}

// Exists reports whether path is a state directory, or an empty directory that could become one.
func Exists(path string) bool {
	if _, err := os.Stat(filepath.Join(path, formatFile)); err == nil {
		return true
	}
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}
