package codec

import (
	"errors"
	"io"
	"math"
	"os"
	"slices"
)

const (
	chunkSize = 128 << 10
	// maxLimit leaves room to add framing to a limit without overflow.
	maxLimit = math.MaxInt / 4
	// maxEmptyReads is how often in a row a source may return neither bytes nor an error.
	maxEmptyReads = 100
)

// Reader splits a stream into payloads. It is not safe for concurrent use.
//
// Payloads are slices of the chunks that the stream was read into. They are
// never overwritten, so a caller may keep them, and each keeps its chunk alive.
type Reader struct {
	src    io.Reader
	srcErr error // what src returned last; due once buf holds no whole frame
	codec  Codec
	limit  int

	buf   []byte // read and not yet returned; its capacity is the rest of the chunk
	spare []byte // the rest of a chunk, put aside while a large frame is read
	want  int    // size of the incomplete binary frame that starts buf, if known

	// The outcome of the next call to Next, once ready is set.
	ready      bool
	start, end int // the payload's place in buf
	size       int // the whole frame's size
	err        error

	offset    int64
	discarded int64 // dropped from buf, and not yet counted in offset

	scanned  int  // so many bytes of buf are known to hold no LF
	skipping bool // buf starts inside a line that was refused
	checkBOM bool
}

// NewReader returns a Reader that refuses payloads of more than limit bytes.
// Framing, a CR before an LF included, does not count towards the limit.
func NewReader(r io.Reader, c Codec, limit int) *Reader {
	return &Reader{src: r, codec: c, limit: min(max(limit, 0), maxLimit)}
}

// SkipBOM keeps a leading UTF-8 byte order mark out of the first line. Call it
// before Next. It does no reading itself, and binary codecs ignore it.
func (r *Reader) SkipBOM() { r.checkBOM = true }

// Next blocks until it can return a payload. The error is io.EOF at a clean
// end and wraps io.ErrUnexpectedEOF inside a binary frame; a last line needs no LF.
//
// Two errors leave the Reader usable: a *TooLargeError on Lines, after which
// the rest of that line is skipped, and os.ErrDeadlineExceeded from the source.
// Any other is returned again by every later call.
func (r *Reader) Next() ([]byte, error) {
	for !r.Ready() {
		r.fill()
	}
	if r.err != nil {
		return nil, r.takeError()
	}
	payload := r.buf[r.start:r.end:r.end]
	r.buf = r.buf[r.size:]
	r.offset += r.discarded + int64(r.size)
	r.ready, r.discarded, r.scanned, r.want = false, 0, 0, 0
	return payload, nil
}

// Ready reports whether Next would return, with a payload or an error, without
// reading from the source.
func (r *Reader) Ready() bool {
	if !r.ready {
		r.parse()
	}
	return r.ready
}

// Buffered returns the bytes that were read from the source and neither returned
// nor skipped. Unlike a payload, they are valid only until the next call to Next.
func (r *Reader) Buffered() []byte { return slices.Clip(r.buf) }

// Offset returns how many bytes of the source were consumed by what Next has
// returned. It is always a place where a new Reader can resume: a refused line
// counts only once the payload or the io.EOF after it has been returned.
func (r *Reader) Offset() int64 { return r.offset }

func (r *Reader) parse() {
	switch r.codec {
	case Lines:
		r.parseLine()
	case LengthPrefixed:
		r.parseLengthPrefixed()
	case Netstring:
		r.parseNetstring()
	default:
		_, err := Parse(string(r.codec))
		r.fail(err)
	}
	if r.ready || r.srcErr == nil {
		return
	}
	if r.atEOF() && len(r.buf) > 0 {
		r.fail(r.truncated())
	} else {
		r.fail(r.srcErr)
	}
}

func (r *Reader) found(start, end, size int) {
	r.ready, r.start, r.end, r.size = true, start, end, size
}

func (r *Reader) fail(err error) { r.ready, r.err = true, err }

func (r *Reader) atEOF() bool { return r.srcErr == io.EOF } //nolint:errorlint // only a bare io.EOF is a clean end

// takeError returns the pending error, and clears it if reading can go on.
func (r *Reader) takeError() error {
	err := r.err
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		r.ready, r.err, r.srcErr = false, nil, nil
	case errors.Is(err, io.EOF):
		r.offset += r.discarded
		r.discarded = 0
	case r.codec == Lines && !errors.Is(err, r.srcErr):
		r.ready, r.err, r.skipping = false, nil, true
	}
	return err
}

// fill reads from the source once.
func (r *Reader) fill() {
	if need := max(r.want, len(r.buf)+1); need > cap(r.buf) {
		r.grow(need)
	}
	for range maxEmptyReads {
		n, err := r.src.Read(r.buf[len(r.buf):cap(r.buf)])
		r.buf, r.srcErr = r.buf[:len(r.buf)+n], err
		if n > 0 || err != nil {
			return
		}
	}
	r.srcErr = io.ErrNoProgress
}

// grow moves the incomplete frame in buf to a place that holds need bytes.
func (r *Reader) grow(need int) {
	var next []byte
	switch {
	case r.want > chunkSize/2:
		next, r.spare = make([]byte, 0, need), r.buf[:0]
	case need <= cap(r.spare):
		next, r.spare = r.spare, nil
	default:
		// Doubling keeps the copying of a long line linear.
		next, r.spare = make([]byte, 0, max(chunkSize, min(2*len(r.buf), r.limit+len("\r\n")))), nil
	}
	r.buf = append(next, r.buf...)
}
