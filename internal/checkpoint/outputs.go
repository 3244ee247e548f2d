package checkpoint

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// mostOutputs bounds the files that are watched, where an output's path differs from message to message.
const mostOutputs = 1024

// outputs is the files that a run's outputs have appended to. The lengths are taken only for a job.
type outputs struct {
	// Files has each one's length by its absolute path.
	Files map[string]int64 `cbor:"1,keyasint,omitempty"`
	// Stdout is nil unless that is a regular file.
	Stdout *redirection `cbor:"2,keyasint,omitempty"`
}

type redirection struct {
	Inode  uint64 `cbor:"1,keyasint"`
	Length int64  `cbor:"2,keyasint"`
}

// with returns the same files and those at paths, with no lengths.
func (o outputs) with(paths []string) outputs {
	all := outputs{Files: map[string]int64{}}
	for path := range o.Files {
		all.Files[path] = 0
	}
	for _, path := range paths {
		if len(all.Files) < mostOutputs {
			all.Files[path] = 0
		}
	}
	return all
}

// measure returns the same files as they are now. It leaves out one that cannot be looked at.
func (o outputs) measure(stdout io.Writer) outputs {
	now := outputs{Files: map[string]int64{}}
	for path := range o.Files {
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() {
			now.Files[path] = info.Size()
		} else if errors.Is(err, fs.ErrNotExist) {
			now.Files[path] = 0
		}
	}
	if file, ok := stdout.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			now.Stdout = &redirection{Inode: info.Sys().(*syscall.Stat_t).Ino, Length: info.Size()}
		}
	}
	return now
}
