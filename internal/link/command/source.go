package command

import (
	"errors"
	"fmt"
	"io"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/stdio"
	"github.com/gearbox-project/gearbox/proto"
)

// sourceOutput is a source's stdout, of which little more is read than it has credit for.
type sourceOutput struct {
	child   *child
	records *codec.Reader
	sizer   stdio.Sizer
	// room is how many more records are wanted.
	room int
}

func (a *adapter) newSourceOutput() *sourceOutput {
	o := &sourceOutput{child: a.child}
	o.records = codec.NewReader(o, a.ReplyCodec, a.MaxReply)
	o.records.SkipBOM()
	return o
}

// Read is the source of o.records.
func (o *sourceOutput) Read(p []byte) (int, error) {
	return o.child.Read(p[:min(len(p), o.sizer.SizeFor(o.records, o.room))])
}

// take blocks for one record or an error, and returns up to room records as the items of a frame.
func (o *sourceOutput) take(port string, room int) (items []proto.Item, err error) {
	o.room = room
	from := o.records.Offset()
	for err == nil && len(items) < room && o.records.Offset()-from < proto.BatchBytes && (len(items) == 0 || o.records.Ready()) {
		var body []byte
		body, err = o.records.Next()
		if err == nil {
			items = append(items, proto.Item{Port: port, Message: proto.Message{Body: body}})
		}
	}
	o.sizer.Saw(len(items), o.records.Offset()-from)
	return items, err
}

// emitAll turns all that a source command prints into emits. A drain
// ends the command, and its output is read to the end all the same.
func (a *adapter) emitAll() error {
	a.child.closeInput()
	output := a.newSourceOutput()
	for next, skipped := uint64(0), uint64(0); ; {
		items, err := output.take(a.Port, a.awaitRoom(next))
		if len(items) > 0 {
			a.post(&proto.Emit{ID: next, Items: items})
			next += uint64(len(items))
		}
		switch {
		case a.ReplyCodec == codec.Lines && errors.As(err, new(*codec.TooLargeError)):
			skipped++
			a.post(&proto.Fault{
				Text: proto.Text(fmt.Sprintf("line %d of its output was skipped: %v", next+skipped, err)),
				Hint: proto.Text(a.maxBufferHint()),
			})
		case err != nil:
			return a.endSource(err, next)
		}
	}
}

// endSource tells how a source's output ended after so many messages, and returns the Conn's last error.
func (a *adapter) endSource(err error, emitted uint64) error {
	stopping := a.stopping.Load()
	if cutShort := stopping && link.IsEnd(err); !isOver(err) && !cutShort {
		unread := fmt.Sprintf("its output cannot be read past message %d: it is not framed as %s, or a frame is over max_buffer", emitted, a.ReplyCodec)
		a.post(&proto.Fault{Text: proto.Text(unread), Hint: "check codec_recv, and print all text on stderr"})
	}
	switch {
	case stopping:
		a.post(&proto.End{}) // However it went, it went because we asked.
		return io.EOF
	case link.IsEnd(err):
		return err
	}
	return a.unreadable(err)
}

// awaitRoom returns how many emits from the id next on have credit, once any has.
func (a *adapter) awaitRoom(next uint64) int {
	for {
		if credit := a.credit.Load(); credit > next {
			return int(min(credit-next, proto.MaxItems))
		}
		select {
		case <-a.credited:
		case <-a.child.Done():
			return 1024 // The dead get no credit, and its last lines are no more than a pipe holds.
		}
	}
}
