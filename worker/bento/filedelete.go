package bento

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
)

// deletions holds the finished files whose records may still be in a memory buffer or a join, which acknowledge them early.
type deletions struct {
	mu sync.Mutex
	// files has each as it was first read: a join reads it once for each iteration.
	files map[string]finishedFile
	// inputExhausted is set once the gear's input has ended without being told to.
	inputExhausted atomic.Bool
}

// finishedFile is a file as it was when it had been read to its end.
type finishedFile struct {
	path string
	info os.FileInfo
}

// deleteFinished is delete_on_finish, for a file whose records have all been acknowledged. It reports whether the file is gone now.
func (g *gear) deleteFinished(file *openFile) (deleted bool) {
	finished := finishedFile{path: file.path, info: file.asRead}
	switch {
	case file.incomplete || file.asRead == nil:
	case g.plan.Buffer == "memory" || g.plan.Joins():
		g.deletions.add(finished)
	default:
		return g.deleteUnchanged(finished)
	}
	return false
}

func (d *deletions) add(file finishedFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files == nil {
		d.files = map[string]finishedFile{}
	}
	if _, known := d.files[file.path]; !known {
		d.files[file.path] = file
	}
}

// deleteDeferred takes the error that ended the stream. Only a clean end shows that a memory
// buffer is empty. A join that is stopped drops what it holds, so it must have ended by itself.
func (g *gear) deleteDeferred(ended error) {
	if g.plan.Joins() && !g.deletions.inputExhausted.Load() {
		return
	}
	g.deletions.mu.Lock()
	defer g.deletions.mu.Unlock()
	if ended != nil || len(g.deletions.files) == 0 || g.session.AwaitSettled(context.Background()) != nil {
		return
	}
	for _, file := range g.deletions.files {
		g.deleteUnchanged(file)
	}
}

func (g *gear) deleteUnchanged(file finishedFile) (deleted bool) {
	now, err := os.Stat(file.path)
	if err == nil && (!os.SameFile(now, file.info) || now.Size() != file.info.Size() || !now.ModTime().Equal(file.info.ModTime())) {
		g.log.out.Warn().Str("file", file.path).Msg("the file has changed since it was read to its end, so it is not deleted")
		return false
	}
	if err == nil {
		err = os.Remove(file.path)
	}
	if err != nil {
		g.log.out.Error().Err(err).Msg("cannot delete a finished file")
	}
	return err == nil
}
