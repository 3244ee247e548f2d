package codec

import (
	"bytes"
	"fmt"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// excerptSize is the most bytes of the stream that an error holds.
const excerptSize = 32

// TooLargeError reports a payload over a Reader's limit.
type TooLargeError struct {
	// Size is the payload's size, or a lower bound when it was refused before
	// the end of its line or of its length had arrived.
	Size  int64
	Limit int
	Codec Codec
	// Leading is the start of the line, or what stood in the place of a length.
	Leading []byte
}

// Error quotes a bad length but never a line, which is the user's data and
// must stay out of logs.
func (e *TooLargeError) Error() string {
	switch {
	case e.Codec == Lines:
		return fmt.Sprintf("line is longer than the limit of %d bytes", e.Limit)
	case e.foundText():
		return fmt.Sprintf("found %q where a 4-byte length belongs (read as one, it is over the limit of %d bytes)", e.Leading, e.Limit)
	default:
		return fmt.Sprintf("frame length %q announces at least %d bytes, over the limit of %d", e.Leading, e.Size, e.Limit)
	}
}

func (e *TooLargeError) foundText() bool {
	return e.Codec == LengthPrefixed && looksLikeText(e.Leading)
}

// looksLikeText tells text from a length: one that starts with a tab or any
// later character would announce at least 144 MiB.
func looksLikeText(prefix []byte) bool {
	return len(prefix) > 0 && prefix[0] >= '\t'
}

func excerpt(b []byte) []byte {
	return bytes.Clone(b[:min(len(b), excerptSize)])
}

func (r *Reader) tooLarge(size int64, leading []byte) error {
	err := &TooLargeError{Size: size, Limit: r.limit, Codec: r.codec, Leading: excerpt(leading)}
	if err.foundText() {
		return hint.Wrap(err, fmt.Sprintf("write only frames to this stream, and text to stderr; or use the %s codec", Lines))
	}
	return err
}
