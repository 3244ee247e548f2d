package command

import (
	"bytes"

	"github.com/gearbox-project/gearbox/codec"
)

var newline = []byte("\n")

// requests is what one write gives a command.
type requests struct {
	wire  []byte
	count int
	// last is where the last request starts in wire.
	last int
}

// layout is how a message was made into requests, and so how their replies make a message.
type layout struct {
	requests int
	// endsLine is set if the message's last LF served to end its last request.
	endsLine bool
}

func (r *requests) reset() { *r = requests{wire: r.wire[:0]} }

// add appends a message. On lines, one of several lines is a request for each, as in Bento.
func (r *requests) add(framing codec.Codec, body []byte) layout {
	l := layout{requests: 1}
	r.last = len(r.wire)
	if framing == codec.Lines && bytes.IndexByte(body, '\n') >= 0 {
		body, l.endsLine = bytes.CutSuffix(body, newline)
		l.requests += bytes.Count(body, newline)
		r.last += bytes.LastIndexByte(body, '\n') + 1
	}
	r.wire = framing.Append(r.wire, body)
	r.count += l.requests
	return l
}
