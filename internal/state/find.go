package state

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/internal/hint"
)

const nameOne = "name one with --state"

const maxBaseName = 40

var awkwardInNames = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// Default returns the state directory for a scenario file when the user names
// none: $STATE_DIRECTORY, else a folder of its own under $XDG_STATE_HOME/gearbox.
func Default(scenarioFile string) (string, error) {
	if dir := serviceDir(); dir != "" {
		return dir, nil
	}
	root, err := userRoot()
	if err != nil {
		return "", err
	}
	abs, err := filepath.Abs(scenarioFile)
	if err != nil {
		return "", fmt.Errorf("%s: %w", scenarioFile, err)
	}
	// The file itself may be a link that is pointed at each new version.
	sum := sha256.Sum256([]byte(filepath.Join(resolved(filepath.Dir(abs)), filepath.Base(abs))))
	name := awkwardInNames.ReplaceAllString(strings.TrimSuffix(filepath.Base(abs), filepath.Ext(abs)), "_")
	return filepath.Join(root, fmt.Sprintf("%.*s-%x", maxBaseName, name, sum[:4])), nil
}

// Known returns this user's state directories under the default roots, sorted.
func Known() ([]string, error) {
	var dirs []string
	if dir := serviceDir(); dir != "" {
		dirs = append(dirs, dir)
	}
	if root, err := userRoot(); err == nil {
		entries, err := os.ReadDir(root)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, hint.Wrap(fmt.Errorf("looking for state directories: %w", err), nameOne)
		}
		for _, entry := range entries {
			dirs = append(dirs, filepath.Join(root, entry.Name()))
		}
	}
	return distinct(slices.DeleteFunc(dirs, func(dir string) bool { return !isStateDir(dir) })), nil
}

// Running returns the state directories that processes of this user have open,
// sorted. Only on Linux does it see beyond the default roots.
func Running() ([]string, error) {
	dirs, err := Known()
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return !isLocked(dir) })
	if dirs = append(dirs, heldByProcesses()...); len(dirs) == 0 {
		return nil, err
	}
	return distinct(dirs), nil
}

func isLocked(dir string) bool {
	lock := newLock(dir, os.O_RDONLY)
	free, err := lock.TryRLock()
	_ = lock.Close()
	return err == nil && !free
}

// serviceDir returns the first of the directories that systemd made for the unit.
func serviceDir() string {
	dir, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":")
	return dir
}

func userRoot() (string, error) {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "gearbox"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", hint.Wrap(fmt.Errorf("no place for a state directory: %w", err), nameOne)
	}
	return filepath.Join(home, ".local", "state", "gearbox"), nil
}

func distinct(dirs []string) []string {
	for i, dir := range dirs {
		dirs[i] = resolved(dir)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
