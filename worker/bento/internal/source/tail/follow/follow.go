// Package follow reads the lines that are written to a path, through its rotations. It has no clock and never waits.
package follow

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/torn"
)

// Linger is how long a renamed file is still read after the next has been begun, for writers that are slow to move on.
const Linger = 5 * time.Second

// Config is what a Follower reads, and whom it tells of trouble.
type Config struct {
	Path string
	// MaxLine is the length past which a line is passed over.
	MaxLine int
	// PassedOver is told of input that is known to be missed, and Warn of input that may be.
	PassedOver, Warn func(error)
}

// A Follower is one worker's reading of a path. It is not safe for concurrent use.
type Follower struct {
	Config
	files []*file
	home  string
	past  cursor.Past

	// atPath is what the last survey found there, or nil. surveyed is unset while another is due.
	atPath   fs.FileInfo
	surveyed bool
	// failure is that of a read since the last look.
	failure error
}

// A Line is without its end, and is not empty.
type Line struct {
	Text []byte
	// Half is set if a rotation has cut it off from its start or its end.
	Half bool
}

// Start returns the place of an input that has none yet. Files that have been rotated by now are not to be read.
// With atEnd, nor are the whole lines of the file that is there now.
func Start(path string, atEnd bool, now time.Time) (at cursor.Tail, err error) {
	home := resolve(path, path)
	at.Home = []byte(home)
	near, _ := listOnce(home) // The directory may be yet to come.
	for _, n := range near {
		if n.isNumbered() && !n.info.ModTime().After(now) {
			at.Past.Add(inodeOf(n.info), n.info.ModTime().UnixNano())
		}
	}
	first, err := openFile(path)
	if err != nil && atEnd && !errors.Is(err, fs.ErrNotExist) {
		return at, err
	} else if err != nil {
		return at, nil // A look will say what is wrong.
	}
	defer first.close(lost)
	if atEnd {
		first.Offset, err = torn.LineStart(first.handle, 0, first.Mark.Size)
	}
	at.Files = []cursor.Followed{first.Followed}
	return at, err
}

// New returns a Follower that goes on from a place. It opens nothing before the first Look.
func New(config Config, from cursor.Tail) *Follower {
	f := &Follower{Config: config, home: string(from.Home), past: from.Past}
	for _, at := range from.Files {
		f.files = append(f.files, &file{Followed: at})
	}
	return f
}

// Place returns where another Follower would go on after the lines that Next has returned.
func (f *Follower) Place() cursor.Tail {
	at := cursor.Tail{Home: []byte(f.home), Past: f.past}
	for _, file := range f.files {
		at.Files = append(at.Files, file.Followed)
	}
	return at
}

// Close closes the files.
func (f *Follower) Close() {
	for _, file := range f.files {
		file.close(lost)
	}
}

// Look finds what has been written and rotated, for Next to return. Whatever the error, the next look tries again.
// It wraps fs.ErrNotExist if no file is at the path.
func (f *Follower) Look(now time.Time) error {
	info, pathErr := os.Stat(f.Path)
	err := f.refresh(now)
	if (info == nil) != (f.atPath == nil) || (info != nil && !os.SameFile(info, f.atPath)) {
		f.surveyed = false
	}
	for try := 0; try < mostTries && !f.surveyed && (err == nil || errors.Is(err, errMoving)); try++ {
		err = f.survey(now)
		if err == nil {
			err = f.refresh(now)
		}
	}
	if f.surveyed && err == nil {
		f.findOver(now)
	}
	if errors.Is(err, errMoving) {
		err = nil
	}
	for _, err := range []error{err, f.takeFailure(), pathErr} {
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *Follower) takeFailure() error {
	failure := f.failure
	f.failure = nil
	return failure
}

// refresh goes from the newest file to the oldest, so that a line is marked only if all that were written before it are.
func (f *Follower) refresh(now time.Time) error {
	for _, file := range slices.Backward(f.files) {
		mayHaveCopy, err := file.refresh(now)
		if err != nil {
			return err
		}
		f.surveyed = f.surveyed && !mayHaveCopy
	}
	return nil
}

// findOver picks the files to which no more will be written.
func (f *Follower) findOver(now time.Time) {
	isSuperseded := false
	for i, file := range slices.Backward(f.files) {
		if !isSuperseded || file.is(f.atPath) {
			file.activeAt = now
		}
		file.over = file.state == lost || (file.state == open && (file.Copy || now.Sub(file.activeAt) >= Linger))
		// A writer with nothing to write gives no sign of having moved on, so a second rotation is taken for one.
		isSuperseded = isSuperseded || file.Mark.Size > 0 || i < len(f.files)-1
	}
}

// Next appends up to limit lines of one file, of about maxBytes at most, and returns how far that file has been read.
// With no lines there is no more until the next Look.
func (f *Follower) Next(lines []Line, limit, maxBytes int) (_ []Line, position int64) {
	for i := 0; i < len(f.files) && len(lines) == 0; i++ {
		file := f.files[i]
		if file.state == sought && f.surveyed {
			continue // It is waited for while there is no file at the path.
		} else if file.state == sought {
			break
		}
		lines, position = f.read(file, lines, limit, maxBytes), file.position
		if len(lines) > 0 || file.state == truncated || (file.state == open && file.unread() > 0) {
			break
		}
		if file.over {
			lines = f.leave(file, lines)
			f.files = slices.Delete(f.files, i, i+1)
			i--
		}
	}
	return lines, position
}

func (f *Follower) read(file *file, lines []Line, limit, maxBytes int) []Line {
	if file.lines == nil && file.unread() == 0 {
		return lines
	} else if file.lines == nil {
		file.beginLines(f.MaxLine, &f.failure)
	}
	for size := 0; len(lines) < limit && size < maxBytes; {
		text, err := file.lines.Next()
		if tooLarge, ok := errors.AsType[*codec.TooLargeError](err); ok {
			f.PassedOver(hint.Wrap(fmt.Errorf("a line after byte %d was skipped: it is longer than the limit of %d bytes", file.Offset, tooLarge.Limit),
				"raise --max-message"))
			file.Torn = false
			continue
		} else if err != nil {
			break
		}
		if len(text) > 0 {
			lines, size = append(lines, Line{Text: text, Half: file.Torn}), size+len(text)
		}
		file.Offset, file.Torn = file.base+file.lines.Offset(), false
	}
	return lines
}

// leave closes a file that has been read to its end, and appends its last line if that has no end.
func (f *Follower) leave(file *file, lines []Line) []Line {
	if file.state == open && !isDeleted(file.info) {
		f.past.Add(file.Inode, file.info.ModTime().UnixNano())
	}
	file.close(lost)
	if file.lines == nil || codec.IsBlank(file.lines.Buffered()) {
		return lines
	}
	return append(lines, Line{Text: file.lines.Buffered(), Half: true})
}
