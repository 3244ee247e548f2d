// Package paths knows what a file's path stands for, and keeps a writer with its path.
package paths

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// IsStdin reports whether path is a name for standard input, or a link to one.
func IsStdin(path string) bool { return leadsTo(path, "/dev/stdin", "0") }

// IsStdout reports whether path is a name for standard output, or a link to one.
func IsStdout(path string) bool { return leadsTo(path, "/dev/stdout", "1") }

// leadsTo follows links one at a time. To follow them all would end at whatever
// the descriptor is open on, which in a worker is not what the user means by it.
func leadsTo(path, device, descriptor string) bool {
	const mostLinks = 40
	names := []string{device}
	for _, dir := range []string{"/dev", "/proc/self", "/proc/thread-self", "/proc/" + strconv.Itoa(os.Getpid())} {
		names = append(names, dir+"/fd/"+descriptor)
	}
	for range mostLinks {
		if slices.Contains(names, filepath.Clean(path)) {
			return true
		}
		target, err := os.Readlink(path)
		if err != nil {
			return false
		}
		dir := realDir(path)
		if slices.Contains(names, filepath.Join(dir, filepath.Base(path))) {
			return true
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return false
}

// realDir returns the directory that holds path, as an absolute path with no links.
func realDir(path string) string {
	dir, _ := filepath.Abs(filepath.Dir(path))
	dir, _ = filepath.EvalSymlinks(dir) // Where either fails, no name matches.
	return dir
}
