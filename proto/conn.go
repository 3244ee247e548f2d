package proto

import (
	"io"
	"sync"

	"github.com/gearbox-project/gearbox/codec"
)

// Conn sends and receives frames on a pair of byte streams.
type Conn struct {
	frames *codec.Reader
	lent   slabs

	sending sync.Mutex
	out     io.Writer
	buf     []byte
}

// NewConn returns a Conn that refuses incoming frames of more than maxFrame bytes.
func NewConn(in io.Reader, out io.Writer, maxFrame int) *Conn {
	return &Conn{frames: codec.NewReader(in, codec.LengthPrefixed, maxFrame), out: out}
}

// Recv returns the next frame, or io.EOF. Only one goroutine may call it.
func (c *Conn) Recv() (Frame, error) { return c.recv(new(slabs)) }

// Borrow is Recv for a caller that is done with each frame before the next. The frame's lists of items,
// answers and outputs are valid only until then, which saves allocating them. Bodies and metadata stay valid.
func (c *Conn) Borrow() (Frame, error) {
	c.lent.reset()
	return c.recv(&c.lent)
}

func (c *Conn) recv(memory *slabs) (Frame, error) {
	data, err := c.frames.Next()
	if err != nil {
		return nil, err
	}
	return parseFrame(data, memory)
}

// Send writes the frames in one write. Any goroutine may call it.
func (c *Conn) Send(frames ...Frame) (err error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	buf := c.buf[:0]
	for _, f := range frames {
		if buf, err = AppendFrame(buf, f); err != nil {
			return err
		}
	}
	if cap(buf) <= 4<<20 { // One huge message must not pin its size for ever.
		c.buf = buf
	}
	_, err = c.out.Write(buf)
	return err
}
