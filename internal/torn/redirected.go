package torn

import (
	"io"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// NotOurs says that none of a file is known to be our own writing.
const NotOurs = math.MaxInt64

// MendRedirected readies out for lines, if it is a regular file in append mode whose last line has no end.
// That line is cut if it begins at ownFrom or later, and is ended otherwise. It does nothing where it cannot read the file.
func MendRedirected(out io.Writer, ownFrom int64) error {
	file, ok := out.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	if flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0); err != nil || flags&unix.O_APPEND == 0 {
		return nil
	}
	// A shell opens the file for writing only.
	readable, err := os.Open("/dev/fd/" + strconv.Itoa(int(file.Fd())))
	if err != nil {
		return nil
	}
	defer readable.Close()
	size := info.Size()
	if ended, err := EndsRecord(readable, size, []byte("\n")); ended || err != nil {
		return nil
	}
	if ownFrom < size {
		if start, err := LineStart(readable, max(0, ownFrom-1), size); err == nil && start >= ownFrom && file.Truncate(start) == nil {
			return nil
		}
	}
	_, err = file.WriteString("\n")
	return err
}
