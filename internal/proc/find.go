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

	"github.com/gearbox-project/gearbox/internal/hint"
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
		return "", hint.New("the command's name is empty", "give a program in PATH, or a path such as ./script.sh")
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
	cure := "install it, or give its path"
	if isFile(filepath.Join(dir, name)) {
		cure = fmt.Sprintf("write %q to run the file of that name", "./"+name)
	} else if strings.ContainsAny(name, " \t") {
		cure = "give only the program as the name, and its arguments in args"
	}
	return "", hint.Wrap(fmt.Errorf("command %q is not in PATH", name), cure)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func checkExecutable(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return hint.Wrap(fmt.Errorf("command %q does not exist", path), "check the path; a relative one starts at the command's working directory")
	case err != nil:
		return hint.Wrap(fmt.Errorf("cannot reach command %q: %w", path, cause(err)), "check the folders that lead to it")
	case info.IsDir():
		return hint.Wrap(fmt.Errorf("command %q is a directory", path), "name the program inside it")
	case !info.Mode().IsRegular() || unix.Access(path, unix.X_OK) != nil:
		return hint.Wrap(fmt.Errorf("command %q is not executable (mode %s)", path, info.Mode()), "run chmod +x on it, or start it through its interpreter")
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
