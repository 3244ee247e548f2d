package codec

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/gearbox-project/gearbox/internal/hint"
)

const (
	prefixSize = 4
	// maxDigits bounds a netstring length that is padded with zeros.
	maxDigits = 20
)

func (r *Reader) parseLengthPrefixed() {
	// Bytes that have not arrived count as zero, so that text shorter than a
	// prefix is refused at once as well.
	var prefix [prefixSize]byte
	have := copy(prefix[:], r.buf)
	length := int64(binary.BigEndian.Uint32(prefix[:]))
	switch {
	case length > int64(r.limit):
		leading := r.buf
		if !looksLikeText(leading) {
			leading = leading[:have]
		}
		r.fail(r.tooLarge(length, leading))
	case have == prefixSize:
		r.want = prefixSize + int(length)
		if len(r.buf) >= r.want {
			r.found(prefixSize, r.want, r.want)
		}
	}
}

func (r *Reader) parseNetstring() {
	length, digits := leadingNumber(r.buf)
	ended := digits < len(r.buf)
	switch {
	case length > int64(r.limit) && (!ended || digits > maxDigits || r.buf[digits] == ':'):
		r.fail(r.tooLarge(length, r.buf[:digits]))
	case digits > maxDigits || ended && (digits == 0 || r.buf[digits] != ':'):
		r.fail(hint.Wrap(fmt.Errorf("found %q where a netstring's length belongs", excerpt(r.buf)),
			`a netstring looks like "5:hello,", with nothing between one and the next`))
	case ended:
		start := digits + 1
		end := start + int(length)
		r.want = end + 1
		if len(r.buf) < r.want {
			return
		}
		if r.buf[end] != ',' {
			r.fail(hint.Wrap(fmt.Errorf("found %q where the comma after a netstring of %d bytes belongs", excerpt(r.buf[end:]), length),
				"the length counts bytes, not characters"))
			return
		}
		r.found(start, end, r.want)
	}
}

// leadingNumber reads the decimal number that starts b, saturating, and stops
// one digit past maxDigits.
func leadingNumber(b []byte) (value int64, digits int) {
	for ; digits < len(b) && digits <= maxDigits && '0' <= b[digits] && b[digits] <= '9'; digits++ {
		digit := int64(b[digits] - '0')
		if value > (math.MaxInt64-digit)/10 {
			value = math.MaxInt64
		} else {
			value = value*10 + digit
		}
	}
	return value, digits
}

func (r *Reader) truncated() error {
	if r.want == 0 {
		return fmt.Errorf("%w inside the frame length %q", io.ErrUnexpectedEOF, excerpt(r.buf))
	}
	return fmt.Errorf("%w after %d of the %d bytes of a frame that starts %q", io.ErrUnexpectedEOF, len(r.buf), r.want, excerpt(r.buf))
}
