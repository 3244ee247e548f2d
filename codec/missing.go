package codec

// Missing returns how many more bytes the frame that is partly read has at
// least, or 0 between two frames. It is for a source that must not give more
// than one frame, and holds only while Ready is false.
func (r *Reader) Missing() int {
	if len(r.buf) == 0 && !r.skipping {
		return 0
	}
	return max(r.want-len(r.buf), 1)
}
