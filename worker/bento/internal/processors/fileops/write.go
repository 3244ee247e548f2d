package fileops

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/redpanda-data/benthos/v4/public/service"
)

func write(msg *service.Message, path string) error {
	body, err := msg.AsBytes()
	if err != nil {
		return err
	}
	old, err := prepare(path)
	if err != nil {
		return err
	}
	return replace(path, old, func(file *os.File) error {
		_, err := file.Write(body)
		return err
	})
}

// move copies only where it cannot rename, and then removes the source once the copy is on disk.
func move(path, destination string) error {
	info, err := regular(path)
	if err != nil {
		return err
	}
	if _, err := prepare(destination); err != nil {
		return err
	}
	if err := os.Rename(path, destination); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	err = replace(destination, info, func(file *os.File) error {
		_, err := io.Copy(file, source)
		return errors.Join(err, file.Sync())
	})
	if err != nil {
		return err
	}
	return os.Remove(path)
}

func regular(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, err
}

// prepare makes the folders for a file, and returns the one that is there, if any. A device or a pipe must not be replaced.
func prepare(path string) (fs.FileInfo, error) {
	old, err := regular(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, os.MkdirAll(filepath.Dir(path), 0o755)
	}
	return old, err
}

// replace puts a file at path in one step, so that nobody sees half of it. It has the permissions of like, if that is set.
func replace(path string, like fs.FileInfo, fill func(*os.File) error) error {
	file, err := os.OpenFile(filepath.Join(filepath.Dir(path), ".gearbox-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if like != nil {
		_ = file.Chmod(like.Mode().Perm()) // Some file systems have no permissions.
	}
	err = errors.Join(fill(file), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
