package embedded

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// reserveSize is room for a full batch of deletions.
const reserveSize = 1 << 20

// Reserve sets some disk space aside, unless that is done already. JetStream
// deletes by writing, so without it a full store could never be emptied.
func (s *Server) Reserve() error {
	if info, err := os.Stat(s.reserveFile()); err == nil && info.Size() == reserveSize {
		return nil
	}
	if err := os.WriteFile(s.reserveFile(), make([]byte, reserveSize), 0o600); err != nil {
		return s.explain(err)
	}
	return nil
}

// SpendReserve frees the reserve if err tells of a full disk, and reports
// whether a retry now has more room.
func (s *Server) SpendReserve(err error) bool {
	return isFull(err) && os.Remove(s.reserveFile()) == nil
}

func (s *Server) reserveFile() string { return filepath.Join(s.dir, "reserve") }

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
