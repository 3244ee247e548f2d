package csvrows

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// decoder drops a byte order mark, and turns the UTF-16 that one declares into UTF-8. Where
// x/text would put U+FFFD for half of a character, it puts a byte that is no UTF-8, so that the row fails.
type decoder struct {
	begun bool
	// order is nil unless the text is UTF-16.
	order binary.ByteOrder
}

const (
	utf8Mark    = "\xef\xbb\xbf"
	invalidUTF8 = "\xff"
)

func (d *decoder) Reset() { *d = decoder{} }

func (d *decoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	if !d.begun {
		if len(src) < len(utf8Mark) && !atEOF {
			return 0, 0, transform.ErrShortSrc
		}
		d.begun = true
		d.order, read = byteOrderMark(src)
	}
	if d.order == nil {
		written, _, err = transform.Nop.Transform(dst, src[read:], atEOF)
		return written, read + written, err
	}
	for read < len(src) {
		if len(dst)-written < utf8.UTFMax {
			return written, read, transform.ErrShortDst
		}
		char, size := d.character(src[read:])
		switch {
		case size == 0 && !atEOF:
			return written, read, transform.ErrShortSrc
		case size == 0 || utf16.IsSurrogate(char):
			written, read = written+copy(dst[written:], invalidUTF8), min(read+2, len(src))
		default:
			written, read = written+utf8.EncodeRune(dst[written:], char), read+size
		}
	}
	return written, read, nil
}

func byteOrderMark(text []byte) (order binary.ByteOrder, size int) {
	switch {
	case bytes.HasPrefix(text, []byte("\xff\xfe")):
		return binary.LittleEndian, 2
	case bytes.HasPrefix(text, []byte("\xfe\xff")):
		return binary.BigEndian, 2
	case bytes.HasPrefix(text, []byte(utf8Mark)):
		return nil, len(utf8Mark)
	}
	return nil, 0
}

// character returns the first character of text, or a surrogate that lacks its pair. The size is 0 if text is too short to tell.
func (d *decoder) character(text []byte) (char rune, size int) {
	if len(text) < 2 {
		return 0, 0
	}
	char = rune(d.order.Uint16(text))
	if !utf16.IsSurrogate(char) {
		return char, 2
	}
	if len(text) < 4 {
		return 0, 0
	}
	if pair := utf16.DecodeRune(char, rune(d.order.Uint16(text[2:]))); pair != utf8.RuneError {
		return pair, 4
	}
	return char, 2
}

// invalid is the error for a line that did not come out as UTF-8.
func (d *decoder) invalid(line int) *Error {
	if d.order != nil {
		return notUTF16(line)
	}
	return notUTF8(line)
}
