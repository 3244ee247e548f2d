package command

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/proc"
)

// process is all that pairing knows of the world, besides the time.
type process interface {
	// Read reads its stdout, which ends in io.EOF only if it exited well.
	io.Reader
	setDeadline(time.Time)
	// send writes to its stdin, and does not wait. The bytes are in use until they have been read.
	send(wire []byte)
	closeInput()
	// consumed is how many bytes it has certainly read, and pending how many wait in its stdout.
	consumed() int64
	pending() int
	// untouched reports whether it has read nothing of the last send.
	untouched() bool
	exited() (proc.Exit, bool)
	// complaint holds what it has said on stderr since it began to read the last send.
	complaint() *complaint
	// catchUp returns once the complaint has all that it has said so far.
	catchUp()
	probe() probe
}

// probe shows what a process is doing. A proc.Watch is one.
type probe interface {
	Glance() proc.Activity
	Look() proc.Activity
	Stuck() bool
	Running() bool
	Yield()
}

// directWrite is less than any pipe holds.
const directWrite = 4 << 10

// child is a real process.
type child struct {
	link.Child
	watch    *proc.Watch
	words    complaint
	writing  sync.WaitGroup
	lastSend atomic.Int64
	// inputClosed is set once it is sent no more, and may take its time to exit.
	inputClosed bool
}

func newChild(started link.Child) *child {
	c := &child{Child: started, watch: started.Watch()}
	c.Stderr.Observe(func(line string) {
		if !c.untouched() {
			c.words.add(line)
		}
	})
	return c
}

func (c *child) setDeadline(t time.Time) { _ = c.Stdout.SetReadDeadline(t) }
func (c *child) pending() int            { return c.PendingOutput() }
func (c *child) untouched() bool         { return int64(c.UnreadInput()) == c.lastSend.Load() }
func (c *child) complaint() *complaint   { return &c.words }
func (c *child) probe() probe            { return c.watch }

// send ignores errors: they mean that the command has gone, which a read will find.
func (c *child) send(wire []byte) {
	c.lastSend.Store(int64(len(wire)))
	if len(wire) <= directWrite {
		_, _ = c.Input.Write(wire)
	} else {
		c.writing.Go(func() { _, _ = c.Input.Write(wire) })
	}
}

func (c *child) closeInput() {
	_ = c.Stdin.Close()
	c.inputClosed = true
}

func (c *child) consumed() int64 {
	if _, gone := c.exited(); gone {
		c.AbortSend()
		c.writing.Wait()
	}
	return c.Consumed()
}

func (c *child) exited() (proc.Exit, bool) {
	select {
	case <-c.Done():
		return c.Exit(), true
	default:
		return proc.Exit{}, false
	}
}

func (c *child) catchUp() {
	if _, gone := c.exited(); gone {
		<-c.Stderr.Done()
	} else {
		c.Stderr.CatchUp()
	}
}

func (c *child) release() {
	c.writing.Wait()
	c.watch.Close()
}

// The ends of a command's output, other than io.EOF, at which half a reply does not count.
var (
	errDied         = fmt.Errorf("the command died: %w", io.ErrUnexpectedEOF)
	errOutputClosed = fmt.Errorf("the command closed its stdout: %w", io.ErrClosedPipe)
)

// isOver reports whether a read of replies met the end, and not a fault in their framing.
func isOver(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, errDied) || errors.Is(err, errOutputClosed)
}

func (c *child) Read(p []byte) (int, error) {
	n, err := c.Output().Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if c.inputClosed {
		<-c.Done()
	} else if c.KillAfter(link.Grace / 2) {
		return n, errOutputClosed
	}
	if !c.Exit().Clean() {
		return n, errDied
	}
	return n, err
}
