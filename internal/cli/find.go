package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/embedded"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/state"
)

var errNoState = errors.New("no state directory")

func addStateFlag(flags *pflag.FlagSet, dir *string, otherwise string) {
	flags.StringVar(dir, "state", "", "the state `DIR` (default $GEARBOX_STATE, $STATE_DIRECTORY, else "+otherwise+")")
}

func addFindFlag(flags *pflag.FlagSet, dir *string) {
	addStateFlag(flags, dir, "that of the one running supervisor")
}

func givenState(flag string) string { return cmp.Or(flag, os.Getenv("GEARBOX_STATE")) }

// findRunning returns the state directory of the supervisor that a command means.
func findRunning(flag string) (string, error) {
	if dir := givenState(flag); dir != "" {
		return dir, nil
	}
	dirs, err := state.Running()
	if err != nil {
		return "", err
	}
	if len(dirs) == 0 {
		return "", control.ErrNotRunning
	}
	// A supervisor under the roots that this environment names is nearer than one found by its process.
	if known, _ := state.Known(); len(dirs) > 1 {
		if near := slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return !slices.Contains(known, dir) }); len(near) == 1 {
			dirs = near
		}
	}
	return theOnly(dirs, "several supervisors are running")
}

func connect(flag string) (*control.Client, error) {
	dir, err := findRunning(flag)
	return control.NewClient(dir), err
}

// findLetters returns the state directory whose dead letters a command means, whether or not it is in use.
func findLetters(flag string) (string, error) {
	dir, err := findRunning(flag)
	if !errors.Is(err, control.ErrNotRunning) {
		return dir, err
	}
	dirs, err := state.Known()
	if err != nil {
		return "", err
	}
	if len(dirs) == 0 {
		return "", hint.Wrap(fmt.Errorf("%w was found", errNoState), "name it with --state")
	}
	withStore := slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
		return !deadletter.NewStore(embedded.New(dir, embedded.Options{}), "").Exists()
	})
	if len(withStore) == 0 {
		return dirs[0], nil // They are all as empty as each other.
	}
	return theOnly(withStore, "several scenarios have stored messages")
}

func theOnly(dirs []string, ambiguity string) (string, error) {
	if len(dirs) == 1 {
		return dirs[0], nil
	}
	var choices strings.Builder
	for _, dir := range dirs {
		choices.WriteString("\n  --state " + shellWord(dir))
	}
	return "", hint.New(ambiguity, "choose one with"+choices.String())
}

var plainWord = regexp.MustCompile(`^[\w./@:+-]+$`)

// shellWord quotes text for a command that the user may paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
