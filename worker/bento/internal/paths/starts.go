package paths

import (
	"maps"
	"path/filepath"

	"github.com/gearbox-project/gearbox/internal/cursor"
)

// mostStarts bounds what is kept for an output whose path differs from message to message.
const mostStarts = 256

// Starts is where one output began to append to each of its files. It is not safe for concurrent use.
type Starts struct {
	kept cursor.Kept
	keep func(cursor.Kept)
	// opened holds those of the kept paths that this worker has been to.
	opened map[string]bool
}

// NewStarts takes what the gear's earlier workers have kept, and the function that keeps more.
func NewStarts(kept cursor.Kept, keep func(cursor.Kept)) *Starts {
	return &Starts{kept: cursor.Starts(kept), keep: keep, opened: map[string]bool{}}
}

// open notes that the file at path is now as given. If the worker takes it over from an earlier one, it returns where that began.
func (s *Starts) open(path string, now cursor.Start) (start cursor.Start, inherited bool) {
	path, err := filepath.Abs(path)
	start, known := cursor.StartOf(s.kept, path)
	if err != nil || (!known && len(s.kept) >= mostStarts) {
		return now, false
	}
	first := !s.opened[path]
	s.opened[path] = true
	if known && start.Inode == now.Inode && start.Size <= now.Size {
		return start, first
	}
	change := cursor.StartAt(path, now)
	maps.Copy(s.kept, change)
	s.keep(change)
	return now, false
}
