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
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/gearbox-project/gearbox/internal/hint"
)

const (
	lockFile = "gearbox.lock"

	// lockPatience outlasts Running, which holds a free lock for an instant.
	lockPatience = 250 * time.Millisecond
	lockRetry    = 10 * time.Millisecond

	otherDir = "choose another directory with --state"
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
		return nil, hint.New("the state directory's name is empty", otherDir)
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
	return hint.Wrap(err, otherDir)
}

func (d *Dir) makePrivate() error {
	info, err := d.handle.Stat()
	if err != nil {
		return err
	}
	if !ownedByUs(info) {
		return hint.New("belongs to another user", "run as its owner, or "+otherDir)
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
		return hint.Wrap(ErrLocked, "stop that one first, or "+otherDir)
	}
	return nil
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
	return hint.Wrap(fmt.Errorf("not writable: %w", err), otherDir)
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
