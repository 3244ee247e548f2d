package supervisor_test

import (
	"bytes"
	"os"
	"slices"
	"strconv"

	"github.com/gearbox-project/gearbox/proto"
)

const asBatcher = "batcher"

// A batcher is a worker that emits each count messages as one, and has no period.
// With a count of 0 it keeps a window instead, and emits how many that had.
type batcher struct {
	conn               *proto.Conn
	count              int
	open               [][]byte
	delivered, emitted uint64
	// waiting has the deliveries behind each unsettled emit.
	waiting map[uint64]proto.Span
}

func serveBatches(count string) {
	b := &batcher{conn: proto.NewConn(os.Stdin, os.Stdout, proto.MaxFrame(proto.DefaultMaxMessage)), waiting: map[uint64]proto.Span{}}
	b.count, _ = strconv.Atoi(count)
	_ = b.conn.Send(&proto.Hello{Protocol: proto.Version}, &proto.Ready{Flushes: true, Windows: b.count == 0, HoldCount: b.count})
	for {
		frame, err := b.conn.Recv()
		if _, finishes := frame.(*proto.Finish); finishes || err != nil {
			os.Exit(0)
		}
		b.take(frame)
		if keeps, waits := len(b.open) > 0, len(b.waiting) > 0; keeps || waits {
			_ = b.conn.Send(&proto.Held{Idle: true, Delivered: b.delivered, Keeps: keeps, Endless: keeps, Waits: waits})
		}
	}
}

func (b *batcher) take(frame proto.Frame) {
	switch frame := frame.(type) {
	case *proto.Deliver:
		for _, item := range frame.Items {
			b.open = append(b.open, item.Body)
			b.delivered++
			if len(b.open) == b.count {
				b.flush()
			}
		}
	case *proto.Flush:
		b.flush()
	case *proto.Settle:
		for _, span := range frame.Done {
			for id := span.First; id < span.First+span.Count; id++ {
				_ = b.conn.Send(&proto.Result{ID: b.waiting[id].First, Answers: make([]proto.Answer, b.waiting[id].Count)})
				delete(b.waiting, id)
			}
		}
	}
}

func (b *batcher) flush() {
	size := uint64(len(b.open))
	if size == 0 {
		return
	}
	body := strconv.AppendUint(nil, size, 10)
	if b.count > 0 {
		body = slices.Concat([]byte("("), bytes.Join(b.open, []byte(" ")), []byte(")"))
	}
	_ = b.conn.Send(&proto.Emit{ID: b.emitted, Items: []proto.Item{{Port: proto.PortOut, Message: proto.Message{Body: body}}}})
	b.waiting[b.emitted], b.open = proto.Span{First: b.delivered - size, Count: size}, nil
	b.emitted++
}
