package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/state"
)

// finishedName is an empty file that a finished job leaves beside its dead letters.
const finishedName = "gearbox.finished"

// JobHasFinished reports whether the last run finished a job, so that the next reads its files again.
// It knows only of a job that left dead letters.
func JobHasFinished(stateDir string) bool {
	_, err := os.Lstat(filepath.Join(stateDir, finishedName))
	return err == nil
}

func (s *store) markFinished() error {
	return state.ExplainDisk(s.stateDir, os.WriteFile(filepath.Join(s.stateDir, finishedName), nil, 0o600))
}

func (s *store) unmarkFinished() error {
	if err := os.Remove(filepath.Join(s.stateDir, finishedName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// leaveFilesAlone makes the layout that of a run which only replays dead letters. Such a run would discard any checkpoint.
func (l *layout) leaveFilesAlone(left *record) error {
	switch {
	case !l.job:
		return hint.New("--replay-only is for a job, whose sources are all files", "leave it out: this scenario replays queued letters as it starts")
	case left.hasRead():
		return hint.New("--replay-only is for a finished job, and this one is not", "leave it out: the job goes on where it stopped, and replays queued letters too")
	}
	l.job, l.resuming, l.startingOver = false, nil, nil
	return nil
}
