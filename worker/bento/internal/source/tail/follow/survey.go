package follow

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
)

const keepThem = "have rotated files kept in the same directory, and the newest not compressed, as by logrotate's delaycompress"

// survey works out what has become of the files that are known, and which have been at the path since.
func (f *Follower) survey(now time.Time) error {
	s := surveyor{Follower: f}
	defer s.closeUnused()
	if err := s.gather(); err != nil {
		return err
	}
	return s.conclude(now)
}

// gather opens the path first: whatever was there before this file is then among its neighbours.
func (s *surveyor) gather() (err error) {
	s.current, err = openFile(s.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if last := len(s.files) - 1; last >= 0 && s.current != nil {
		// The last is a copy if a survey was broken off after finding that, which has taken the place of the original.
		s.inPlace = s.files[last].Copy || slices.ContainsFunc(s.files, func(known *file) bool { return known.Inode == s.current.Inode })
	}
	s.near, err = list(s.home)
	return err
}

func (s *surveyor) conclude(now time.Time) error {
	for _, known := range s.files {
		// It may have been truncated since the refresh. Its copy would then be taken for another file.
		if known.state == open {
			if err := known.verify(); err != nil && !errors.Is(err, errNoMore) {
				return err
			}
		}
		if known.state != sought && known.state != truncated {
			continue
		}
		known.activeAt = now
		if err := s.find(known); err != nil {
			return err
		}
	}
	missed, err := s.openMissed()
	if err != nil {
		return err
	}
	s.line(missed, now)
	s.surveyed, s.atPath, s.home = true, nil, resolve(s.Path, s.home)
	if s.current != nil {
		s.atPath = s.current.info
	}
	return nil
}

type surveyor struct {
	*Follower
	// current is the file at the path, or nil. inPlace is set if it has the inode of a known one, and so was not rotated by renaming.
	current *file
	inPlace bool
	near    []neighbour
}

func (s *surveyor) closeUnused() {
	if s.current != nil && !slices.ContainsFunc(s.files, func(known *file) bool { return known.handle == s.current.handle }) {
		s.current.close(lost)
	}
}

func (s *surveyor) holder(info fs.FileInfo) *file {
	if i := slices.IndexFunc(s.files, func(known *file) bool { return known.is(info) }); i >= 0 {
		return s.files[i]
	}
	return nil
}

func (s *surveyor) isFree(n neighbour) bool {
	return s.holder(n.info) == nil && (s.current == nil || !os.SameFile(n.info, s.current.info))
}

func (s *surveyor) isNew(n neighbour) bool {
	return !s.past.Has(inodeOf(n.info), n.info.ModTime().UnixNano())
}

// find opens a known file wherever it now is, or else a copy of it.
func (s *surveyor) find(known *file) error {
	if known.state == sought {
		found, err := s.findItself(known)
		if found != nil {
			known.moveTo(found)
		}
		if found != nil || err != nil {
			return err
		}
	}
	// If the path has been truncated since it was opened, its mark is stale, and the listing may lack the copy.
	if s.current != nil && !s.current.isIn(s.current) {
		return errMoving
	}
	found, err := s.findCopy(known)
	switch {
	case err != nil:
		return err
	case found != nil:
		s.reportMissed(known.Mark.Size-max(found.Mark.Size, known.position, known.Offset), "were written between its copying and its truncation",
			"rotate it by renaming, which has no such gap")
		known.moveTo(found)
		known.Copy = true
	case s.current != nil || known.state == truncated: // Otherwise it may be on a disk that is not mounted yet.
		s.giveUp(known)
	}
	return nil
}

func (s *surveyor) findItself(known *file) (*file, error) {
	mayBeAtPath := s.current != nil && !known.Copy && s.holder(s.current.info) == nil && known.isIn(s.current)
	if mayBeAtPath && known.Inode == s.current.Inode {
		return s.current, nil
	}
	// An inode is used again, and an empty file has no content to be known by.
	found, err := s.first(func(n neighbour) bool {
		return inodeOf(n.info) == known.Inode && (known.Mark.Size > 0 || n.isNumbered())
	}, known.isIn)
	if found == nil && err == nil && mayBeAtPath && known.Mark.Size > 0 && known == s.files[len(s.files)-1] {
		return s.current, nil // The directory has been restored, or moved to another disk.
	}
	return found, err
}

func (s *surveyor) findCopy(known *file) (found *file, err error) {
	if known.Mark.Size == 0 {
		return nil, nil
	}
	isNumbered := func(n neighbour) bool { return n.isNumbered() && s.isNew(n) }
	isRelated := func(n neighbour) bool { return n.isRelated && s.isNew(n) }
	found, err = s.first(isNumbered, known.isIn)
	if found == nil && err == nil && s.inPlace {
		// More was written after the copy had been made.
		found, err = s.first(isNumbered, func(other *file) bool { return other.Mark.Size < known.Mark.Size && known.Mark.Begins(other.handle) })
	}
	if found == nil && err == nil {
		found, err = s.first(isRelated, known.isIn)
	}
	return found, err
}

// first returns the oldest free neighbour that passes both tests, or nil.
func (s *surveyor) first(mayBe func(neighbour) bool, is func(*file) bool) (*file, error) {
	for _, n := range s.near {
		if !mayBe(n) || !s.isFree(n) {
			continue
		}
		other, err := n.open()
		switch {
		case errors.Is(err, fs.ErrPermission):
		case err != nil:
			return nil, err
		case is(other):
			return other, nil
		default:
			other.close(lost)
		}
	}
	return nil, nil
}

func (s *surveyor) giveUp(known *file) {
	if unread := known.unread(); unread > 0 {
		s.reportMissed(unread, "were in a file that has been truncated or removed, and no copy of it is beside the path", keepThem)
	} else if known == s.files[len(s.files)-1] {
		s.Warn(hint.New("the file has been truncated or replaced, and no copy of it is beside the path; any lines that it got since it was last read are missed", keepThem))
	}
	known.close(lost)
}

func (s *surveyor) reportMissed(count int64, why, cure string) {
	if count > 0 {
		s.PassedOver(hint.Wrap(fmt.Errorf("%d unread bytes %s", count, why), cure))
	}
}

// openMissed returns the files that have come to the path and left it again between two surveys, oldest first.
func (s *surveyor) openMissed() (missed []*file, err error) {
	var shapes []string
	for _, n := range s.near {
		if n.isNumbered() && s.holder(n.info) != nil {
			shapes = append(shapes, n.shape)
		}
	}
	for _, n := range s.near {
		if !s.isFree(n) || !s.isNew(n) || (!n.isPlainlyRotated && !slices.Contains(shapes, n.shape)) {
			continue
		}
		other, err := n.open()
		switch {
		case errors.Is(err, fs.ErrPermission):
			s.PassedOver(fmt.Errorf("a rotated file was skipped: %w", err))
			s.past.Add(inodeOf(n.info), n.info.ModTime().UnixNano())
		case err != nil:
			for _, opened := range missed {
				opened.close(lost)
			}
			return nil, err
		case s.awaitsTruncation(other):
			other.close(lost)
		default:
			missed = append(missed, other)
		}
	}
	return missed, nil
}

// awaitsTruncation reports whether a file is a copy of the one that is still at the path.
func (s *surveyor) awaitsTruncation(other *file) bool {
	isFirstSight := len(s.files) == 0 && other.Mark.Size > 0 // Nothing shows yet how the file is rotated.
	if s.current == nil || (!s.inPlace && !isFirstSight) {
		return false
	}
	return other.isIn(s.current) || (s.current.Mark.Size > 0 && s.current.isIn(other))
}

// line puts the missed files, and then the one at the path, after the others.
func (s *surveyor) line(missed []*file, now time.Time) {
	isTorn := false
	if last := len(s.files) - 1; last >= 0 {
		isTorn = s.files[last].Copy && s.files[last].endsInHalfALine()
	}
	if s.current != nil {
		newest := s.holder(s.current.info)
		if newest == nil {
			newest = s.current
		} else {
			isTorn = newest.Torn
			s.files = slices.DeleteFunc(s.files, func(known *file) bool { return known == newest })
		}
		missed = append(missed, newest)
	}
	for _, next := range missed {
		next.activeAt = now
		if next.Offset == 0 {
			next.Torn = isTorn
		}
		// The writer of a file that is truncated under it knows nothing of that, and goes on in the middle of its line.
		isTorn = s.inPlace && next.endsInHalfALine()
	}
	s.files = append(s.files, missed...)
}
