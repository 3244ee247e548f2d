package stdio

import "github.com/gearbox-project/gearbox/codec"

const (
	// maxTypical and maxStep bound how many short records a read can take by mistake after long ones.
	maxTypical = 4 << 10
	maxStep    = 16 << 10
	// maxRoom keeps a size from overflowing.
	maxRoom = 1 << 18
)

// Sizer guesses how many bytes hold a number of records. It errs on the low side.
type Sizer struct {
	typical int // the length of a record with its framing; 0 before the first
}

// Saw notes that so many records took so many bytes. The guess falls at once, and rises by steps.
func (s *Sizer) Saw(records int, bytes int64) {
	if records > 0 {
		s.typical = int(min(bytes/int64(records), int64(max(4*s.typical, 16)), maxTypical))
	}
}

// SizeFor returns how much the source of records should read next, for room of them.
func (s *Sizer) SizeFor(records *codec.Reader, room int) int {
	guess := min(max(room, 1), maxRoom) * max(s.typical, 1)
	return max(guess, min(len(records.Buffered())/4, maxStep), records.Missing())
}
