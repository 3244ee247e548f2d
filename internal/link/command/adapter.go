package command

import (
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/proto"
)

// Transport returns the transport that speaks frames on the command's behalf.
func (c *Command) Transport() link.Transport {
	return func(start func(...string) (link.Child, error)) (link.Conn, error) {
		started, err := start()
		if err != nil {
			return nil, err
		}
		a := &adapter{
			Command: c, child: newChild(started), out: make(chan proto.Frame, 2), in: make(chan proto.Frame, 1),
			closed: make(chan struct{}), credited: make(chan struct{}, 1),
		}
		a.running.Go(a.run)
		return a, nil
	}
}

// adapter is the link.Conn to one process of a plain command.
type adapter struct {
	*Command
	child *child

	in, out chan proto.Frame
	// err is why out was closed.
	err     error
	closed  chan struct{}
	running sync.WaitGroup

	credit   atomic.Uint64
	credited chan struct{}
	stopping atomic.Bool
}

func (a *adapter) run() {
	defer close(a.out)
	a.post(&proto.Hello{Protocol: proto.Version})
	a.post(&proto.Ready{Source: a.Source, Lines: a.ReplyCodec == codec.Lines})
	if a.Source {
		a.err = a.emitAll()
	} else {
		a.err = a.answerAll()
	}
}

// idleCheck is how often an idle command is checked for output that nobody asked for.
const idleCheck = 250 * time.Millisecond

func (a *adapter) answerAll() (err error) {
	p := newPairing(a.Command, a.child, a.post)
	idle := time.NewTimer(idleCheck)
	defer idle.Stop()
	for err == nil {
		select {
		case frame := <-a.in:
			if batch, ok := frame.(*proto.Deliver); ok {
				err = p.answer(batch)
			} else {
				err = p.finish()
			}
		case <-a.child.Done():
			err = p.expectEnd()
		case <-idle.C:
			err = p.checkIdle()
		}
		idle.Reset(idleCheck)
	}
	if doubt := p.doubt(); errors.Is(err, ErrSurplus) && doubt.Count > 0 {
		a.history.doubted.Store(true)
		a.report(doubt)
	}
	return err
}

func (a *adapter) report(doubt Doubt) {
	if a.OnDoubt != nil {
		a.OnDoubt(doubt)
	} else {
		a.post(&doubt)
	}
}

func (a *adapter) post(frame proto.Frame) {
	select {
	case a.out <- frame:
	case <-a.closed:
	}
}

func (a *adapter) Recv() (proto.Frame, error) {
	if frame, open := <-a.out; open {
		return frame, nil
	}
	return nil, a.err
}

func (a *adapter) Borrow() (proto.Frame, error) { return a.Recv() }

func (a *adapter) Send(frames ...proto.Frame) (err error) {
	for _, frame := range frames {
		switch f := frame.(type) {
		case *proto.Settle:
			a.credit.Store(f.Credit)
			select {
			case a.credited <- struct{}{}:
			default:
			}
		case *proto.Drain:
			a.stopping.Store(true)
			a.running.Go(func() { a.child.Terminate(link.Grace) })
		case *proto.Deliver:
			err = a.queue(&proto.Deliver{ID: f.ID, Items: slices.Clone(f.Items)})
		case *proto.Finish:
			err = a.queue(f)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *adapter) queue(frame proto.Frame) error {
	select {
	case a.in <- frame:
		return nil
	case <-a.child.Done():
		return io.ErrClosedPipe
	}
}

// Close is called once the process has gone.
func (a *adapter) Close() {
	close(a.closed)
	a.running.Wait()
	a.child.release()
}
