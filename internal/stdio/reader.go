// Package stdio reads records from standard input, and takes from it only what it hands over.
package stdio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gearbox-project/gearbox/codec"
)

// restTimeout is how long after Stop the rest of a begun record may take.
const restTimeout = 2 * time.Second

// TornError reports a record whose rest did not come in time after Stop.
type TornError struct {
	// Start is all that was read of the record, framing included.
	Start []byte
}

func (e *TornError) Error() string {
	return fmt.Sprintf("only its first %d bytes had come when reading stopped", len(e.Start))
}

// Reader splits a stream into records. Only Stop may be called while Next runs.
type Reader struct {
	input   *input
	framing codec.Codec
	frames  *codec.Reader
	sizer   Sizer
	room    int
	records [][]byte
	final   error // what every further Next returns
}

// NewReader returns a Reader of records of at most maxMessage bytes. It skips a byte order mark before lines.
func NewReader(r io.Reader, framing codec.Codec, maxMessage int) *Reader {
	reader := &Reader{input: newInput(r), framing: framing}
	reader.frames = codec.NewReader(readFunc(reader.read), framing, maxMessage)
	reader.frames.SkipBOM()
	return reader
}

// Next blocks until it has a record or an error, and may return both. It aims
// at room records, but returns all that it has read, up to an error. The
// records stay valid; the slice is reused.
//
// After a *codec.TooLargeError on lines, the next call goes on with the next
// line. Any other error ends the input.
func (r *Reader) Next(room int) (records [][]byte, err error) {
	if r.final != nil {
		return nil, r.final
	}
	clear(r.records)
	r.records, r.room = r.records[:0], room
	from := r.frames.Offset()
	for more := true; more; more = err == nil && r.frames.Ready() {
		var record []byte
		record, err = r.frames.Next()
		if err == nil {
			r.records = append(r.records, record)
		}
	}
	r.sizer.Saw(len(r.records), r.frames.Offset()-from)
	if err != nil {
		r.endOn(err)
	}
	return r.records, err
}

// Stop ends the input at the next border between records, and returns at once.
// Call Next until it returns io.EOF or a *TornError: it finishes the record
// that it has begun, and leaves the rest to the stream's next reader.
//
// A blocked read is interrupted on a file, pipe, socket or terminal. On any
// other io.Reader it is left behind, and what it gets later is lost.
func (r *Reader) Stop() { r.input.stop(restTimeout) }

// endOn ends the input, unless err is about one line only.
func (r *Reader) endOn(err error) {
	_, tooLarge := errors.AsType[*codec.TooLargeError](err)
	if tooLarge && r.framing == codec.Lines {
		return
	}
	r.final = err
	if _, torn := errors.AsType[*TornError](err); torn {
		r.final = io.EOF
	}
	r.input.release()
}

// read is the source of r.frames, which calls it only when it holds no whole record.
func (r *Reader) read(p []byte) (int, error) {
	n, err := r.input.read(p[:min(len(p), r.sizer.SizeFor(r.frames, r.room))])
	if !errors.Is(err, errStopped) {
		return n, err
	}
	begun, missing := r.frames.Buffered(), r.frames.Missing()
	if missing == 0 {
		return 0, io.EOF
	}
	if r.framing == codec.Lines {
		missing = r.input.restOfLine(p)
	}
	n, err = r.input.readRest(p[:min(len(p), missing)])
	switch {
	case !errors.Is(err, errStopped):
		return n, err
	case len(begun) == 0: // the line is too long, and has been reported
		return 0, io.EOF
	default:
		return 0, &TornError{Start: bytes.Clone(begun)}
	}
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }
