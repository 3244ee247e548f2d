// Package wslimit bounds the messages of websockets that somebody else's handler accepts and reads whole.
package wslimit

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
)

var errTooLarge = errors.New("a websocket message is over the limit")

// Writer returns w for a handler that may accept a websocket. At the header of a frame that
// takes a message past limit, the caller gets close code 1009 and the handler's read fails.
func Writer(w http.ResponseWriter, request *http.Request, limit int) http.ResponseWriter {
	if request.Header["Upgrade"] == nil {
		return w
	}
	return writer{w, limit}
}

type writer struct {
	http.ResponseWriter
	limit int
}

func (w writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w writer) Flush()                      { _ = http.NewResponseController(w.ResponseWriter).Flush() }

func (w writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	raw, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	c := &conn{Conn: raw, frames: frames{source: buffers.Reader, limit: uint64(w.limit)}}
	return c, bufio.NewReadWriter(bufio.NewReader(c), buffers.Writer), nil
}

type conn struct {
	net.Conn
	frames frames
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.frames.Read(p)
	if errors.Is(err, errTooLarge) {
		reason := websocket.FormatCloseMessage(websocket.CloseMessageTooBig,
			fmt.Sprintf("the message is longer than the limit of %d bytes; raise --max-message", c.frames.limit))
		_ = c.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = c.Write(append([]byte{finalBit | websocket.CloseMessage, byte(len(reason))}, reason...))
	}
	return n, err
}

// The first two bytes of a frame, by RFC 6455.
const (
	finalBit, controlBit, opcodeBits = 0x80, 0x08, 0x0f
	maskBit, lengthBits              = 0x80, 0x7f
	length16, length64               = 126, 127
)

// frames passes on a stream of frames as it is, and looks at each header first.
type frames struct {
	source *bufio.Reader
	// left is what is unread of this frame, and message the payload of its message so far.
	limit, left, message uint64
}

func (f *frames) Read(p []byte) (int, error) {
	if f.left == 0 {
		if err := f.admitNext(); err != nil {
			return 0, err
		}
	}
	n, err := f.source.Read(p[:min(uint64(len(p)), f.left)])
	f.left -= uint64(n)
	return n, err
}

func (f *frames) admitNext() error {
	header, err := f.source.Peek(2)
	if err != nil {
		return err
	}
	opcode, masked, length := header[0]&opcodeBits, header[1]&maskBit != 0, uint64(header[1]&lengthBits)
	if length >= length16 {
		size := 2
		if length == length64 {
			size = 8
		}
		header, err = f.source.Peek(2 + size)
		if err != nil {
			return err
		}
		var wide [8]byte
		copy(wide[8-size:], header[2:])
		length = binary.BigEndian.Uint64(wide[:])
	}
	isData := opcode&controlBit == 0
	if isData && opcode != 0 { // It continues no message.
		f.message = 0
	}
	if length > f.limit || (isData && f.message+length > f.limit) {
		return errTooLarge
	}
	if isData {
		f.message += length
	}
	f.left = uint64(len(header)) + length
	if masked {
		f.left += 4
	}
	return nil
}
