package stdio

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"
)

// underWayTimeout is how long after a stop a read that cannot be interrupted may still bring its bytes.
const underWayTimeout = 100 * time.Millisecond

// errStopped says that a read gave up because of a stop.
var errStopped = errors.New("reading has stopped")

// input is a stream whose reads can be given up.
type input struct {
	src        io.Reader
	descriptor *descriptor // nil if src has none that can be waited on

	once     sync.Once
	stopped  chan struct{}
	deadline time.Time // for readRest; set before stopped is closed

	underWay chan outcome // of the read that runs aside, if one does
}

type outcome struct {
	n   int
	err error
}

func newInput(src io.Reader) *input {
	return &input{src: src, descriptor: descriptorOf(src), stopped: make(chan struct{})}
}

// stop makes read give up, and readRest too once timeout has passed.
func (in *input) stop(timeout time.Duration) {
	in.once.Do(func() {
		in.deadline = time.Now().Add(timeout)
		close(in.stopped)
		if in.descriptor != nil {
			in.descriptor.interrupt()
		}
	})
}

func (in *input) isStopped() bool {
	select {
	case <-in.stopped:
		return true
	default:
		return false
	}
}

// release frees what the input has opened. It leaves src open.
func (in *input) release() {
	if in.descriptor != nil {
		in.descriptor.release()
	}
}

// read reads once, or returns errStopped. In that case a read may still be
// under way into p, so the next call must be readRest with the same memory.
func (in *input) read(p []byte) (int, error) {
	if in.descriptor != nil && !in.isStopped() {
		in.descriptor.awaitBytesOrInterrupt()
	}
	if in.isStopped() {
		return 0, errStopped
	}
	if in.descriptor != nil {
		return in.src.Read(p)
	}
	in.readAside(p)
	select {
	case got := <-in.underWay:
		in.underWay = nil
		return got.n, got.err
	case <-in.stopped:
		return in.collect(underWayTimeout)
	}
}

// readRest reads once after a stop, or returns errStopped at the deadline.
func (in *input) readRest(p []byte) (int, error) {
	left := time.Until(in.deadline)
	switch {
	case left <= 0:
		return 0, errStopped
	case in.descriptor == nil:
		if in.underWay == nil {
			in.readAside(p)
		}
		return in.collect(left)
	case in.descriptor.awaitBytes(in.deadline):
		return in.src.Read(p)
	default:
		return 0, errStopped
	}
}

// restOfLine returns how many bytes can be read after a stop without passing an LF. It may overwrite scratch.
func (in *input) restOfLine(scratch []byte) int {
	if in.descriptor == nil || !in.descriptor.awaitBytes(in.deadline) {
		return 1
	}
	ahead := in.descriptor.peek(scratch)
	if lf := bytes.IndexByte(ahead, '\n'); lf >= 0 {
		return lf + 1
	}
	return max(len(ahead), 1)
}

func (in *input) readAside(p []byte) {
	done := make(chan outcome, 1)
	in.underWay = done
	go func() {
		n, err := in.src.Read(p)
		done <- outcome{n, err}
	}()
}

// collect waits for the read that is under way.
func (in *input) collect(timeout time.Duration) (int, error) {
	select {
	case got := <-in.underWay:
		in.underWay = nil
		return got.n, got.err
	case <-time.After(timeout):
		return 0, errStopped
	}
}
