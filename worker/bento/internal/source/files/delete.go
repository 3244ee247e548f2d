package files

import (
	"os"
	"syscall"

	"github.com/gearbox-project/gearbox/internal/cursor"
)

// finishedFile is a file as it was when it had been read to its end.
type finishedFile struct {
	Path           []byte
	Device, Inode  uint64
	Size, Modified int64
}

func finishedAs(path string, info os.FileInfo) finishedFile {
	stat := info.Sys().(*syscall.Stat_t)
	device := uint64(stat.Dev) //nolint:unconvert // Its type depends on the system.
	return finishedFile{Path: []byte(path), Device: device, Inode: stat.Ino, Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

func (f finishedFile) isAs(now finishedFile) bool {
	return f.Device == now.Device && f.Inode == now.Inode && f.Size == now.Size && f.Modified == now.Modified
}

// toDelete returns a file that has ended as it was read, if it is to be deleted once its records are settled.
func (o *openFile) toDelete() (file finishedFile, ok bool) {
	if !o.deleteOnFinish || o.incomplete || o.asRead == nil {
		return file, false
	}
	return finishedAs(o.path, o.asRead), true
}

// deleteSettled is delete_on_finish, for a file of which this worker has nothing unsettled. It is resumed if an earlier one began it.
func (p places) deleteSettled(file finishedFile, at cursor.Place, resumed, refused bool) {
	if resumed {
		err := p.Session.AwaitInherited(p.settling)
		if err != nil {
			return
		}
		refused = refused || p.Session.RefusedEarlier()
	}
	if refused {
		at.Incomplete = true
		p.keep(cursor.Advance(string(file.Path), at))
		return
	}
	deleted := p.deleteUnchanged(file)
	if deleted {
		p.keep(cursor.Forget(string(file.Path)))
	}
}

// DeleteFinishedEarlier is all that is left to do for an input with delete_on_finish which an earlier worker has read to its end.
func DeleteFinishedEarlier(host Host, scope cursor.Scope) {
	placesOf(host, scope).deleteFinishedEarlier()
}

// deleteFinishedEarlier deletes the files whose last records an earlier worker did not live to see settled.
func (p places) deleteFinishedEarlier() {
	for path, at := range cursor.Finished(p.kept()) {
		if info := statIfAsRead(path, at); info != nil && !at.Incomplete {
			p.deleteSettled(finishedAs(path, info), at, true, false)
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
	path := string(file.Path)
	now, err := os.Stat(path)
	if err == nil && !file.isAs(finishedAs(path, now)) {
		h.Log.Warn().Str("file", path).Msg("the file has changed since it was read to its end, so it is not deleted")
		return false
	}
	if err == nil {
		err = os.Remove(path)
	}
	if err != nil {
		h.Log.Error().Err(err).Msg("cannot delete a finished file")
	}
	return err == nil
}
