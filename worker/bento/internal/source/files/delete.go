package files

import (
	"context"
	"os"
	"sync"

	"github.com/gearbox-project/gearbox/internal/cursor"
)

// finishedFile is a file as it was when it had been read to its end.
type finishedFile struct {
	path string
	info os.FileInfo
}

func (o *openFile) finished() finishedFile { return finishedFile{path: o.path, info: o.asRead} }

func (o *openFile) mayBeDeleted() bool { return !o.incomplete && o.asRead != nil }

// deleteSettled is delete_on_finish, for a file of which this worker has nothing unsettled. It is resumed if an earlier one began it.
func (p places) deleteSettled(file finishedFile, at cursor.Place, resumed, refused bool) {
	if resumed {
		_ = p.Session.AwaitInherited(context.Background()) // Only its context can make it fail.
		refused = refused || p.Session.RefusedEarlier()
	}
	if refused {
		at.Incomplete = true
		p.keep(cursor.Advance(file.path, at))
		return
	}
	deleted := p.deleteUnchanged(file)
	if deleted {
		p.keep(cursor.Forget(file.path))
	}
}

// DeleteFinishedEarlier is all that is left to do for an input with delete_on_finish which an earlier worker has read to its end.
func DeleteFinishedEarlier(host Host, scope cursor.Scope) { places{host, scope}.deleteFinishedEarlier() }

// deleteFinishedEarlier deletes the files whose last records an earlier worker did not live to see settled.
func (p places) deleteFinishedEarlier() {
	for path, at := range cursor.Finished(p.kept()) {
		if info := statIfAsRead(path, at); info != nil && !at.Incomplete {
			p.deleteSettled(finishedFile{path: path, info: info}, at, true, false)
		}
	}
}

// statIfAsRead returns nil unless path is the very file that was read up to at, and has no more.
func statIfAsRead(path string, at cursor.Place) os.FileInfo {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() != at.Read.Size {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	stamp, stampErr := cursor.StampOf(file)
	holds, _ := at.HoldsFor(file, stamp) // With an error it does not.
	if stampErr != nil || !holds || !at.IsSameFile(stamp) {
		return nil
	}
	return info
}

func (h Host) deleteUnchanged(file finishedFile) (deleted bool) {
	now, err := os.Stat(file.path)
	if err == nil && (!os.SameFile(now, file.info) || now.Size() != file.info.Size() || !now.ModTime().Equal(file.info.ModTime())) {
		h.Log.Warn().Str("file", file.path).Msg("the file has changed since it was read to its end, so it is not deleted")
		return false
	}
	if err == nil {
		err = os.Remove(file.path)
	}
	if err != nil {
		h.Log.Error().Err(err).Msg("cannot delete a finished file")
	}
	return err == nil
}

// Deletions are those of the plugins in one stream.
type Deletions struct {
	// busy counts the files that have ended, and whose fate is open.
	busy sync.WaitGroup

	mu sync.Mutex
	// held is nil unless Hold was called. It has each file as it was first read: a join reads it once for each iteration.
	held map[string]func()
}

// Hold puts deletions off until Release. A join acknowledges its files' records while it still holds them.
func (d *Deletions) Hold() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held = map[string]func(){}
}

// Release deletes the files that were put off. Call it once the plugins have closed.
func (d *Deletions) Release() {
	d.Wait()
	d.mu.Lock()
	held := d.held
	d.held = nil
	d.mu.Unlock()
	for _, remove := range held {
		remove()
	}
}

// Wait returns once the deletions that are under way are over. Call it once the plugins have closed.
func (d *Deletions) Wait() { d.busy.Wait() }

func (d *Deletions) add(host Host, file finishedFile) {
	remove := func() { host.deleteUnchanged(file) }
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held == nil {
		remove()
	} else if d.held[file.path] == nil {
		d.held[file.path] = remove
	}
}
