// Package codec frames payloads on a byte stream in the three ways that
// Bento's subprocess processor knows, and reads them back within a size limit.
package codec

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// Codec is a framing. Its value is the name that a scenario uses.
type Codec string

const (
	// Lines ends each payload with LF. One CR before the LF is dropped on reading.
	Lines Codec = "lines"
	// LengthPrefixed puts a 4-byte big-endian length before each payload.
	LengthPrefixed Codec = "length_prefixed_uint32_be"
	// Netstring writes a decimal length, a colon, the payload and a comma.
	Netstring Codec = "netstring"
)

// Parse returns the codec with the given name.
func Parse(name string) (Codec, error) {
	switch c := Codec(name); c {
	case Lines, LengthPrefixed, Netstring:
		return c, nil
	default:
		return "", hint.Wrap(fmt.Errorf("unknown codec %q", name), fmt.Sprintf("use %s, %s or %s", Lines, LengthPrefixed, Netstring))
	}
}

// Append appends one framed payload to dst. Lines always adds an LF and escapes
// nothing, so a payload that holds an LF reads back as several. It panics on a
// codec that Parse would refuse.
func (c Codec) Append(dst, payload []byte) []byte {
	switch c {
	case Lines:
		return append(append(dst, payload...), '\n')
	case LengthPrefixed:
		return append(binary.BigEndian.AppendUint32(dst, uint32(len(payload))), payload...)
	case Netstring:
		dst = append(strconv.AppendInt(dst, int64(len(payload)), 10), ':')
		return append(append(dst, payload...), ',')
	default:
		panic("unknown codec " + strconv.Quote(string(c)))
	}
}
