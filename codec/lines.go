package codec

import "bytes"

var bom = []byte("\ufeff")

func (r *Reader) parseLine() {
	if r.checkBOM && !r.dropBOM() || r.skipping && !r.dropRestOfLine() {
		return
	}
	end, size := len(r.buf), len(r.buf)
	lf := bytes.IndexByte(r.buf[r.scanned:], '\n')
	if lf >= 0 {
		end = r.scanned + lf
		size = end + 1
	}
	r.scanned = end
	last := lf < 0 && end > 0 && r.atEOF()
	// While the LF may still come, a CR at the end does not count either.
	if !last && end > 0 && r.buf[end-1] == '\r' {
		end--
	}
	switch {
	case end > r.limit:
		r.fail(r.tooLarge(int64(end), r.buf[:end]))
	case lf >= 0 || last:
		r.found(0, end, size)
	}
}

// dropBOM reports whether enough has arrived to tell if there is a BOM. It only
// waits on part of a BOM, which holds no LF and so delays no line.
func (r *Reader) dropBOM() bool {
	switch {
	case bytes.HasPrefix(r.buf, bom):
		r.discard(len(bom))
	case bytes.HasPrefix(bom, r.buf) && !r.atEOF():
		return false
	}
	r.checkBOM = false
	return true
}

// dropRestOfLine reports whether the refused line has ended.
func (r *Reader) dropRestOfLine() bool {
	r.scanned = 0
	lf := bytes.IndexByte(r.buf, '\n')
	if lf < 0 {
		// No payload points at these bytes, so the next read may overwrite them.
		r.discarded += int64(len(r.buf))
		r.buf = r.buf[:0]
		if cap(r.buf) < chunkSize/2 {
			r.buf = nil
		}
		return false
	}
	r.discard(lf + 1)
	r.skipping = false
	return true
}

func (r *Reader) discard(n int) {
	r.buf = r.buf[n:]
	r.discarded += int64(n)
}

// IsBlank reports whether a line holds nothing but white space.
func IsBlank(line []byte) bool {
	return len(line) == 0 || (line[0] <= ' ' && len(bytes.TrimSpace(line)) == 0)
}
