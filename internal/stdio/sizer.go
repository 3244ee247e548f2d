package stdio

const (
	// maxTypical and maxStep bound how many short records a read can take by mistake after long ones.
	maxTypical = 4 << 10
	maxStep    = 16 << 10
	// maxRoom keeps a size from overflowing.
	maxRoom = 1 << 18
)

// sizer guesses how many bytes hold a number of records. It errs on the low side.
type sizer struct {
	typical int // the length of a record with its framing; 0 before the first
}

// saw notes that so many records took so many bytes. The guess falls at once, and rises by steps.
func (s *sizer) saw(records int, bytes int64) {
	if records > 0 {
		s.typical = int(min(bytes/int64(records), int64(max(4*s.typical, 16)), maxTypical))
	}
}

// size returns how much to read for room records, the first of which has begun with so many bytes.
func (s *sizer) size(room, begun int) int {
	return max(min(max(room, 1), maxRoom)*max(s.typical, 1), min(begun/4, maxStep))
}
