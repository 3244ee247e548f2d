// Package torn deals with a file whose last line has no end, as a kill or a full disk can leave it.
package torn

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// LineStart returns where the line that is open at end begins: after the last LF before end, and at floor at the earliest.
func LineStart(file io.ReaderAt, floor, end int64) (int64, error) {
	block := make([]byte, min(max(0, end-floor), 64<<10))
	for end > floor {
		from := max(floor, end-int64(len(block)))
		n, err := file.ReadAt(block[:end-from], from)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if i := bytes.LastIndexByte(block[:n], '\n'); i >= 0 {
			return from + int64(i) + 1, nil
		}
		end = from
	}
	return end, nil
}

// EndsRecord reports whether the first size bytes of a file are none, or end in delimiter.
// Any delimiter that ends a line is met by any line's end.
func EndsRecord(file io.ReaderAt, size int64, delimiter []byte) (bool, error) {
	if size == 0 {
		return true, nil
	}
	if bytes.HasSuffix(delimiter, []byte("\n")) {
		delimiter = []byte("\n")
	}
	tail := make([]byte, min(size, int64(len(delimiter))))
	_, err := file.ReadAt(tail, size-int64(len(tail)))
	if errors.Is(err, io.EOF) {
		return true, nil // It has just been truncated.
	}
	return bytes.Equal(tail, delimiter), err
}

// Cut removes the half line at the end of a file, as far as it lies after floor, and returns the new size.
// The caller must know that it wrote the line, and that the line was never acknowledged.
func Cut(file *os.File, floor, size int64) (int64, error) {
	start, err := LineStart(file, floor, size)
	if err != nil || start == size {
		return size, err
	}
	return start, file.Truncate(start)
}
