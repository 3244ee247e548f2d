package follow

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/cursor"
)

// errNoMore is the one error after which a codec.Reader keeps half a line, and waits for the rest.
var errNoMore = os.ErrDeadlineExceeded

var errNotRegular = errors.New("it is not a regular file")

type state int

const (
	// sought: it is known from a stored place, and has yet to be found.
	sought state = iota
	open
	// truncated: it no longer has what was marked, and a copy has yet to be found.
	truncated
	// lost: there is only what has been read of it.
	lost
)

// file is one that is, or was, at the path. It is read only as far as its mark, which a look moves.
type file struct {
	cursor.Followed
	state state
	// handle and info are nil unless it is open.
	handle *os.File
	info   fs.FileInfo

	// lines is nil until the first read. It began at base, and its next read is at position.
	lines          *codec.Reader
	base, position int64
	inHole         bool

	// activeAt is when it was last seen to be the file that is written. over is set once it is to be left at its end.
	activeAt time.Time
	over     bool
}

// openFile returns a file that is marked as far as it goes now.
func openFile(path string) (*file, error) {
	handle, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // A named pipe would wait for a writer.
	if err != nil {
		return nil, err
	}
	f := &file{state: open, handle: handle}
	f.info, err = handle.Stat()
	if err == nil && !f.info.Mode().IsRegular() {
		err = errNotRegular
	}
	if err == nil {
		f.Inode = inodeOf(f.info)
		f.Mark, err = cursor.MarkOf(handle, f.info.Size())
	}
	if err == nil {
		return f, nil
	}
	f.close(lost)
	if errors.Is(err, io.EOF) {
		return nil, errMoving
	}
	return nil, err
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func isDeleted(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink == 0 }

func (f *file) close(as state) {
	if f.handle != nil {
		_ = f.handle.Close() // It was only read.
	}
	f.state, f.handle, f.info = as, nil, nil
}

func (f *file) is(info fs.FileInfo) bool { return f.state == open && os.SameFile(f.info, info) }

// isIn reports whether other has all that was marked of f.
func (f *file) isIn(other *file) bool {
	holds, _ := f.Mark.HoldsFor(other.handle) // With an error it does not.
	return holds
}

// moveTo goes on in other, which it takes over, at the same offset.
func (f *file) moveTo(other *file) {
	f.state, f.handle, f.info, f.Inode, f.Mark = open, other.handle, other.info, other.Inode, other.Mark
}

// refresh marks what has been added. It reports whether there may be a copy to look for: the file
// has been truncated, or it was empty, and so may have been filled and truncated without a trace.
func (f *file) refresh(now time.Time) (mayHaveCopy bool, err error) {
	if f.state != open {
		return f.state == truncated, nil
	}
	info, err := f.handle.Stat()
	if err != nil {
		return false, err
	}
	mark := f.Mark
	if info.Size() > mark.Size && !f.Copy {
		mark, err = cursor.MarkOf(f.handle, info.Size())
		f.activeAt = now
	}
	if err == nil {
		err = f.verify()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, errNoMore) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	mayHaveCopy = f.Mark.Size == 0 && (mark.Size > 0 || !info.ModTime().Equal(f.info.ModTime()))
	f.Mark, f.info = mark, info
	return mayHaveCopy, nil
}

// verify comes after a read, and shows that what was read was of the marked content. If not, the error is errNoMore.
func (f *file) verify() error {
	holds, err := f.Mark.HoldsFor(f.handle)
	if err != nil || holds {
		return err
	}
	f.close(truncated)
	return errNoMore
}

// endsInHalfALine reports whether the marked content does.
func (f *file) endsInHalfALine() bool {
	if f.state != open || f.Mark.Size == 0 {
		return false
	}
	var last [1]byte
	n, _ := f.handle.ReadAt(last[:], f.Mark.Size-1)
	return n == 1 && last[0] != '\n'
}

// source is a file as its codec.Reader sees it. A read that fails can be tried again, so the error is put aside.
type source struct {
	*file
	failure *error
}

func (s source) Read(p []byte) (int, error) {
	for s.state == open && s.position < s.Mark.Size {
		n, err := s.handle.ReadAt(p[:min(int64(len(p)), s.Mark.Size-s.position)], s.position)
		if err == nil || errors.Is(err, io.EOF) {
			err = s.verify()
		}
		if err != nil && !errors.Is(err, errNoMore) {
			*s.failure = err
		}
		if err != nil || n == 0 {
			break
		}
		s.position += int64(n)
		if !s.inHole {
			return n, nil
		}
		// A writer that does not append goes on at its old offset after a truncation, which leaves zeros before it.
		text := bytes.TrimLeft(p[:n], "\x00")
		s.base += int64(n - len(text))
		if len(text) > 0 {
			s.inHole = false
			return copy(p, text), nil
		}
	}
	return 0, errNoMore
}

func (f *file) beginLines(limit int, failure *error) {
	f.base, f.position, f.inHole = f.Offset, f.Offset, f.Offset == 0
	f.lines = codec.NewReader(source{f, failure}, codec.Lines, limit)
	if f.Offset == 0 {
		f.lines.SkipBOM()
	}
}

// unread counts the marked bytes that are not in memory either.
func (f *file) unread() int64 { return max(0, f.Mark.Size-max(f.position, f.Offset)) }
