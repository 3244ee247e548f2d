package link

import (
	"bufio"
	"errors"
	"strings"

	"github.com/gearbox-project/gearbox/proto"
)

// Frames is the transport for a program that speaks frames on stdin and stdout.
func Frames(maxMessage int) Transport {
	return func(start func(...string) (Child, error)) (Conn, error) {
		child, err := start(proto.WorkerEnv + "=1")
		if err != nil {
			return nil, err
		}
		output := &afterPreamble{text: bufio.NewReader(child.Output()), log: child.Stderr.Log}
		return proto.NewConn(output, child.Input, proto.MaxFrame(maxMessage)), nil
	}
}

// maxPreamble is how much text may come before a worker's first frame.
const maxPreamble = 64 << 10

// afterPreamble is a worker's stdout without the text that its libraries printed
// before its SDK could move stdout aside. A hello's length starts with a zero byte, and text has none.
type afterPreamble struct {
	text    *bufio.Reader
	log     func(line string)
	skipped bool
}

func (r *afterPreamble) Read(p []byte) (int, error) {
	if !r.skipped {
		if err := r.skip(); err != nil {
			return 0, err
		}
	}
	return r.text.Read(p)
}

func (r *afterPreamble) skip() error {
	var line strings.Builder
	for range maxPreamble {
		c, err := r.text.ReadByte()
		ends := err != nil || c == 0 || c == '\n'
		if !ends {
			line.WriteByte(c)
		} else if line.Len() > 0 {
			r.log(line.String())
			line.Reset()
		}
		if err != nil {
			return err
		}
		if r.skipped = c == 0; r.skipped {
			return r.text.UnreadByte()
		}
	}
	return errors.New("it printed over 64 KiB of text before its first frame")
}
