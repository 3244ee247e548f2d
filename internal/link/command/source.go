package command

import (
	"errors"
	"fmt"
	"io"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/proto"
)

// emitAll turns all that a source command prints into emits.
func (a *adapter) emitAll() error {
	a.child.closeInput()
	replies := codec.NewReader(a.child, a.ReplyCodec, a.MaxReply)
	if a.ReplyCodec == codec.Lines {
		replies.SkipBOM()
	}
	for next, skipped := uint64(0), uint64(0); ; {
		emit, credit := &proto.Emit{ID: next}, a.awaitCredit(next)
		var err error
		for size := 0; err == nil && next < credit && size < proto.BatchBytes && (len(emit.Items) == 0 || replies.Ready()); {
			var body []byte
			if body, err = replies.Next(); err == nil {
				emit.Items = append(emit.Items, proto.Item{Port: a.Port, Message: proto.Message{Body: body}})
				next, size = next+1, size+len(body)
			}
		}
		if len(emit.Items) > 0 {
			a.post(emit)
		}
		switch {
		case a.ReplyCodec == codec.Lines && errors.As(err, new(*codec.TooLargeError)):
			skipped++
			a.post(&proto.Fault{Text: proto.Text(fmt.Sprintf("line %d of its output was skipped: %s", next+skipped, a.unreadable(err).reason))})
		case err != nil && a.stopping.Load():
			a.post(&proto.End{}) // However it went, it went because we asked.
			return io.EOF
		case isOver(err):
			return err
		case err != nil:
			a.post(&proto.Fault{Text: proto.Text(fmt.Sprintf("its output cannot be read past message %d: it is not framed as %s, "+
				"or a frame is over max_buffer\nhint: check codec_recv, and print all text on stderr", next, a.ReplyCodec))})
			if link.IsEnd(err) {
				return err // It exited well, inside a frame.
			}
			return a.unreadable(err)
		}
	}
}

// awaitCredit returns the first id that may not be emitted, once that is past next.
func (a *adapter) awaitCredit(next uint64) uint64 {
	for {
		if credit := a.credit.Load(); credit > next {
			return credit
		}
		select {
		case <-a.credited:
		case <-a.child.Done():
			return next + 1024 // The dead get no credit, and its last lines are no more than a pipe holds.
		}
	}
}
