package bento

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// tidied reads text as it was meant, whichever Unicode form its byte order mark declares.
func tidied(r io.Reader, form config.TextForm) io.Reader {
	if form.Text {
		r = transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	}
	if form.CSV {
		r = transform.NewReader(r, &csvTidier{lazyQuotes: form.LazyQuotes})
	}
	return r
}

// longestBlank keeps the look-ahead for a blank line well inside the transformer's buffer.
const longestBlank = 1024

// csvTidier mends two things that the engine misreads in CSV. It takes a file
// whose lines end in CR alone for a header and no rows, and it gives up on a
// file at a line of spaces. Quoted text stays as it is.
type csvTidier struct {
	// lazyQuotes makes it uncertain what is quoted, so no spaces are removed.
	lazyQuotes bool

	quoted, midLine, afterCR bool
	// hasLF is set by the first line that ends in LF. From there on a CR alone is data.
	hasLF bool
}

func (c *csvTidier) Reset() { *c = csvTidier{lazyQuotes: c.lazyQuotes} }

func (c *csvTidier) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for read < len(src) {
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		if src[read] == ' ' && !c.midLine && !c.lazyQuotes {
			rest := bytes.TrimLeft(src[read:], " ")
			spaces := len(src) - read - len(rest)
			if len(rest) == 0 && !atEOF && spaces < longestBlank {
				return written, read, transform.ErrShortSrc
			}
			if (len(rest) == 0 && atEOF) || (len(rest) > 0 && (rest[0] == '\r' || rest[0] == '\n')) {
				read, c.afterCR = read+spaces, false
				continue
			}
		}
		if b, kept := c.next(src[read]); kept {
			dst[written] = b
			written++
		}
		read++
	}
	return written, read, nil
}

func (c *csvTidier) next(b byte) (out byte, kept bool) {
	afterCR := c.afterCR
	c.quoted, c.midLine, c.afterCR = c.quoted != (b == '"'), true, false
	switch {
	case c.quoted:
	case b == '\n':
		c.hasLF, c.midLine = true, false
		return b, !afterCR
	case b == '\r' && !c.hasLF:
		c.afterCR, c.midLine = true, false
		return '\n', true
	}
	return b, true
}
