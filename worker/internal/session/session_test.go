package session_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

const maxMessage = 1 << 20

type tester interface {
	Fatal(...any)
	Cleanup(func())
}

// peer is a session, with the supervisor's end of its pipes.
type peer struct {
	*session.Session
	t         tester
	conn      *proto.Conn
	frames    chan proto.Frame
	delivered chan struct{}
}

func connect(t tester) *peer {
	in, toWorker, inErr := os.Pipe()
	fromWorker, out, outErr := os.Pipe()
	p := &peer{t: t, frames: make(chan proto.Frame, 1024), delivered: make(chan struct{})}
	p.must(errors.Join(inErr, outErr))
	t.Cleanup(func() {
		for _, end := range []io.Closer{in, toWorker, fromWorker, out} {
			_ = end.Close()
		}
	})
	p.conn = proto.NewConn(fromWorker, toWorker, proto.MaxFrame(maxMessage))
	p.must(p.conn.Send(&proto.Configure{Protocol: proto.Version, MaxMessage: maxMessage}))
	var err error
	p.Session, err = session.Open(in, out)
	p.must(err)
	go func() { _ = p.Listen(func(*proto.Deliver) { p.delivered <- struct{}{} }) }()
	go func() {
		defer close(p.frames)
		for frame, err := p.conn.Recv(); err == nil; frame, err = p.conn.Recv() {
			p.frames <- frame
		}
	}()
	<-p.frames // Its hello.
	return p
}

func (p *peer) must(err error) {
	if err != nil {
		p.t.Fatal(err)
	}
}

// tell returns once the session has acted on frame.
func (p *peer) tell(frame proto.Frame) {
	p.must(p.conn.Send(frame, &proto.Deliver{}))
	<-p.delivered
}

// expired makes a call that would wait return at once.
var expired = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (p *peer) credit() int {
	p.Flush()
	n, _ := p.Credit(expired, proto.PortOut)
	return n
}

func (p *peer) settled() bool { return p.AwaitSettled(expired) == nil }

func items(n, size int) []proto.Item {
	return slices.Repeat([]proto.Item{{Port: proto.PortOut, Message: proto.Message{Body: make([]byte, size)}}}, n)
}

func TestCreditBoundsEmitsByCount(t *testing.T) {
	p := connect(t)
	if p.credit() != 0 || p.Emit(expired, items(1, 1), nil, nil) == nil {
		t.Fatal("it may emit before any credit")
	}
	waited := make(chan error)
	go func() { waited <- p.Emit(t.Context(), items(2, 1), nil, nil) }()
	p.tell(&proto.Settle{Credit: 5})
	p.must(<-waited)
	if p.tell(&proto.Settle{Credit: 1}); p.credit() != 3 {
		t.Fatalf("credit is %d after 2 of 5 and a lower grant", p.credit())
	}
	// A batch is never cut to fit, and what it overdraws comes off the next grant.
	p.must(p.Emit(expired, items(4, 1), nil, nil))
	if p.credit() != 0 {
		t.Fatal("it has credit when overdrawn")
	}
	if p.tell(&proto.Settle{Credit: 8}); p.credit() != 2 {
		t.Fatalf("credit is %d after 6 of 8", p.credit())
	}
}

func TestCreditBoundsEmitsByBytesAndFramesKeepTheirLimit(t *testing.T) {
	const n = 40 // Together they are more than a frame may hold.
	p := connect(t)
	p.tell(&proto.Settle{Credit: 1000})
	p.must(p.Emit(expired, items(n, maxMessage), nil, nil))
	for next := uint64(0); next < n; {
		emit, ok := (<-p.frames).(*proto.Emit)
		if !ok || emit.ID != next {
			t.Fatalf("no emit %d came", next)
		}
		next += uint64(len(emit.Items))
	}
	if p.credit() != 0 {
		t.Fatal("it has credit with too many bytes unsettled")
	}
	if p.tell(&proto.Settle{Done: []proto.Span{{Count: n}}}); p.credit() != 1000-n {
		t.Fatalf("credit is %d with all settled", p.credit())
	}
}

func TestEachEmitIsSettledOnceInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := connect(t)
		p.tell(&proto.Settle{Credit: 1000})
		open := rapid.SliceOfN(rapid.IntRange(1, 5), 1, 8).Draw(t, "sizes")
		var ids []uint64
		var groupOf []int
		fates, refused := make([][]bool, len(open)), make([]bool, len(open))
		for group, size := range open {
			p.must(p.Emit(expired, items(size, 1), nil, func(refused bool) { fates[group] = append(fates[group], refused) }))
			for range size {
				ids, groupOf = append(ids, uint64(len(ids))), append(groupOf, group)
			}
		}
		for left := rapid.Permutation(ids).Draw(t, "order"); len(left) > 0; {
			if p.settled() {
				t.Fatal("it is settled early")
			}
			n, settle := rapid.IntRange(1, len(left)).Draw(t, "together"), &proto.Settle{}
			for _, id := range slices.Sorted(slices.Values(left[:n])) {
				if open[groupOf[id]]--; rapid.IntRange(0, 5).Draw(t, "fate") == 5 {
					settle.Refused, refused[groupOf[id]] = proto.AddID(settle.Refused, id), true
				} else {
					settle.Done = proto.AddID(settle.Done, id)
				}
			}
			left = left[n:]
			p.tell(settle)
			for group, got := range fates {
				if (open[group] > 0 && got != nil) || (open[group] == 0 && !slices.Equal(got, refused[group:group+1])) {
					t.Fatalf("emit %d, with %d open and refused %t, was told %v", group, open[group], refused[group], got)
				}
			}
		}
		if !p.settled() {
			t.Fatal("it is not settled at the end")
		}
	})
}

func TestAwaitSettledWaitsForEarlierWorkers(t *testing.T) {
	p := connect(t)
	if p.settled() {
		t.Fatal("it is settled before it has heard from the supervisor")
	}
	if p.tell(&proto.Settle{Credit: 1, Inherited: 2}); p.settled() {
		t.Fatal("it is settled while an earlier worker's emits are not")
	}
	if p.tell(&proto.Settle{Credit: 1}); !p.settled() {
		t.Fatal("it is not settled")
	}
}

func TestKeepNeedsNoCredit(t *testing.T) {
	p := connect(t)
	p.Keep("cursor", []byte("7"))
	if emit := (<-p.frames).(*proto.Emit); string(emit.Keep["cursor"]) != "7" || len(emit.Items) != 0 {
		t.Fatalf("got %+v", emit)
	}
}

func TestAnswersThatNoFrameCouldCarryAreCut(t *testing.T) {
	p := connect(t)
	p.Answer(4, &proto.Message{}, proto.Answer{Outputs: []proto.Output{{Port: proto.PortOut, Body: make([]byte, maxMessage+1)}}})
	p.Answer(2, &proto.Message{}, proto.Answer{Failure: &proto.Failure{Reason: proto.Text(strings.Repeat("x", maxMessage))}})
	for _, id := range []uint64{4, 2} {
		result := (<-p.frames).(*proto.Result)
		if answer := result.Answers[0]; result.ID != id || len(answer.Outputs) > 0 || answer.Failure == nil || len(answer.Failure.Reason) > 64<<10 {
			t.Errorf("the answer to %d is not a short failure", id)
		}
	}
}
