package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Self returns a path that starts this same program again. On Linux it keeps
// working after the binary on disk is replaced or removed. Use it as Spec.Path
// only: as an argument to another program it would name that program.
func Self() (string, error) {
	const link = "/proc/self/exe"
	if _, err := os.Stat(link); err == nil {
		return link, nil
	}
	return os.Executable()
}

// Find returns the absolute path of a command. A name with a slash is relative
// to dir, or to the working directory if dir is empty; any other is looked up in PATH.
// A script whose first line shows that it cannot start is refused.
func Find(name, dir string) (string, error) {
	path, err := locate(name, dir)
	if err != nil {
		return "", err
	}
	return path, checkScript(Spec{Path: path, Dir: dir})
}

func locate(name, dir string) (string, error) {
	if name == "" {
		return "", errors.New("the command's name is empty\nhint: give a program in PATH, or a path such as ./script.sh")
	}
	if !strings.Contains(name, "/") {
		return findInPath(name, dir)
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	path, err := filepath.Abs(name)
	if err != nil {
		return "", fmt.Errorf("cannot find command %q: %w", name, err)
	}
	if err := checkExecutable(path); err != nil {
		return "", err
	}
	return path, nil
}

func findInPath(name, dir string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return filepath.Abs(path)
	}
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if path := filepath.Join(folder, name); filepath.IsAbs(path) && isFile(path) {
			if err := checkExecutable(path); err != nil {
				return "", err
			}
		}
	}
	hint := "install it, or give its path"
	if isFile(filepath.Join(dir, name)) {
		hint = fmt.Sprintf("write %q to run the file of that name", "./"+name)
	} else if strings.ContainsAny(name, " \t") {
		hint = "give only the program as the name, and its arguments in args"
	}
	return "", fmt.Errorf("command %q is not in PATH\nhint: %s", name, hint)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func checkExecutable(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("command %q does not exist\nhint: check the path; a relative one starts at the command's working directory", path)
	case err != nil:
		return fmt.Errorf("cannot reach command %q: %w\nhint: check the folders that lead to it", path, cause(err))
	case info.IsDir():
		return fmt.Errorf("command %q is a directory\nhint: name the program inside it", path)
	case !info.Mode().IsRegular() || unix.Access(path, unix.X_OK) != nil:
		return fmt.Errorf("command %q is not executable (mode %s)\nhint: run chmod +x on it, or start it through its interpreter", path, info.Mode())
	}
	return nil
}

// cause drops the operation and the unquoted path from a file error.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
