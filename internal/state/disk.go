package state

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// IsFull reports whether err tells of a disk or a quota with no room left.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// ExplainDisk words the disk's refusal of a write to the store in dir, with the
// cure. It returns any other error as it is.
func ExplainDisk(dir string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch {
	case IsFull(errno):
		return hint.Wrap(fmt.Errorf("store %s is full: %w", dir, errno), "free some space on that disk")
	case errors.Is(errno, fs.ErrPermission), errno == syscall.EROFS, errno == syscall.EFBIG:
		return NotWritable(dir, errno)
	}
	return err
}

// NotWritable is the error for a store in dir that takes no writes, though not for want of room.
func NotWritable(dir string, cause error) error {
	return hint.Wrap(fmt.Errorf("store %s is not writable: %w", dir, cause), "check the directory's permissions, mount and limits")
}
