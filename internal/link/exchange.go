package link

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// silence is how long stdout must stay quiet to show that no banner came
	// first, or that a line on stderr was the reply.
	silence = 50 * time.Millisecond
	// stalled is how long a command must owe a reply before we ask whether it is waiting for us.
	stalled = 400 * time.Millisecond
	// blankPatience is how long a command that we cannot see into gets to answer a blank line.
	blankPatience = time.Second
	// directWrite is less than any pipe holds.
	directWrite = 4 << 10
)

// Unfit is an error that no message is to blame for, and that a fresh process will have again.
type Unfit struct{ error }

var errWithheld = Unfit{errors.New("the command waits for more input while it owes a reply, so it buffers its output or drops lines\n" +
	"hint: make it print and flush one line for each input (mawk -W interactive; in Perl, $|=1); " +
	"to filter, use a mapping with deleted() or a gear of type worker")}

// exchange writes requests and appends exactly as many replies to p.got.
func (p *pairing) exchange(requests [][]byte, blank bool) error {
	if p.hasRead && p.hasOutput() {
		return ErrSurplus
	}
	if p.vouched {
		p.doubt = Doubt{}
	}
	if p.Lockstep {
		p.child.Stderr.CatchUp()
		p.complaint.take()
	}
	p.wire = p.wire[:0]
	for _, request := range requests {
		p.wire = p.RequestCodec.Append(p.wire, request)
	}
	// A failed write means that the command has gone, which the read will find.
	written := make(chan struct{})
	if wire := p.wire; len(wire) <= directWrite {
		_, _ = p.child.Input.Write(wire)
		close(written)
	} else {
		p.running.Go(func() {
			defer close(written)
			_, _ = p.child.Input.Write(wire)
		})
	}
	w := wait{pairing: p, written: written, blank: blank, heardAt: time.Now(), seen: len(p.got)}
	if err := w.forReplies(len(p.got) + len(requests)); err != nil {
		return err
	}
	return w.forQuiet()
}

// wait is the time between a burst and its release.
type wait struct {
	*pairing
	written <-chan struct{}
	blank   bool
	// heardAt is when the count of replies last changed, as seen.
	heardAt time.Time
	seen    int
	askedAt time.Time
	// tick is the time until the next look at a command that has not finished.
	tick time.Duration
}

func (w *wait) forReplies(want int) error {
	w.tick = 10 * time.Millisecond
	if w.blank && w.blanks == ignoresBlanks {
		w.tick = 50 * time.Microsecond
	}
	_ = w.child.Stdout.SetReadDeadline(w.heardAt.Add(w.tick))
	for len(w.got) < want {
		reply, err := w.replies.Next()
		switch {
		case err == nil:
			w.got = append(w.got, reply)
		case errors.Is(err, os.ErrDeadlineExceeded):
			if err := w.look(); err != nil {
				return err
			}
			w.tick = min(2*w.tick, silence/4)
			_ = w.child.Stdout.SetReadDeadline(time.Now().Add(w.tick))
		case w.Lockstep && IsEnd(err):
			return w.lastWords(err)
		default:
			return err
		}
	}
	return nil
}

// consumed reports whether the command has read all that was written to it.
func (w *wait) consumed() bool {
	select {
	case <-w.written:
		return w.child.UnreadInput() == 0
	default:
		return false
	}
}

// loading reports whether the command has yet to read anything, and keeps the hang timer off while it may.
func (w *wait) loading() (bool, error) {
	if w.hasRead = w.hasRead || w.child.HasRead(); w.hasRead {
		return false, nil
	}
	if time.Since(w.startedAt) > w.StartTimeout {
		return true, fmt.Errorf("it did not read its stdin within start_timeout (%s)", w.StartTimeout)
	}
	w.heardAt = time.Now()
	w.post(&proto.Alive{})
	return true, nil
}

// look judges a command that still owes replies.
func (w *wait) look() error {
	if loading, err := w.loading(); loading {
		w.complaint.take() // What it says before it has read a request is no reply.
		return err
	}
	if len(w.got) > w.seen {
		w.seen, w.heardAt = len(w.got), time.Now()
		w.post(&proto.Alive{})
		return nil
	}
	if w.Lockstep {
		if due, pending := w.complaint.due(); due && !w.hasOutput() {
			// If it is still at work, its answer may yet come, and would land on the next message.
			w.spent = w.watch.SingleThreaded() && w.watch.Activity() != proc.ReadingInput
			return failedReply{reason: w.complaint.take(), at: "stderr"}
		} else if pending {
			return nil
		}
	}
	quiet := time.Since(w.heardAt)
	if w.blank {
		return w.lookAtBlank(quiet)
	}
	if quiet > stalled && time.Since(w.askedAt) > stalled {
		if w.askedAt = time.Now(); w.waitsForUs() {
			return errWithheld
		}
	}
	return nil
}

func (w *wait) waitsForUs() bool { return w.consumed() && w.child.BlockedOnInput() && !w.hasOutput() }

func (w *wait) lookAtBlank(quiet time.Duration) error {
	unanswered := failedReply{reason: "the command gave no reply to a blank line", at: "a blank line"}
	back := w.consumed() && w.watch.Activity() == proc.ReadingInput && !w.hasOutput()
	switch {
	case back && w.blanks == ignoresBlanks && w.watch.SingleThreaded(), w.waitsForUs():
		w.blanks = ignoresBlanks
		return unanswered
	case quiet > min(blankPatience, w.Timeout/2) && !w.returnsToRead && w.blanks != answersBlanks:
		w.spent = true
		return unanswered
	}
	return nil
}

// lastWords makes the stderr of a command that died the reply to its request.
func (w *wait) lastWords(end error) error {
	<-w.child.Stderr.Done()
	if words := w.complaint.take(); words != "" && w.child.HasRead() {
		w.spent = true
		return failedReply{reason: words, at: "stderr"}
	}
	return end
}

// forQuiet waits, once the count is right, for signs that the command has no more to say.
func (w *wait) forQuiet() error {
	// Replies that came before the command had read its requests were not replies.
	for pause := 20 * time.Microsecond; !w.consumed() && !w.hasOutput() && !w.exited(); pause = min(2*pause, silence/4) {
		if _, err := w.loading(); err != nil {
			return err
		}
		time.Sleep(pause)
	}
	if w.hasRead = w.hasRead || w.child.HasRead(); !w.hasRead {
		return ErrSurplus
	}
	if !w.vetted.Load() {
		time.Sleep(silence)
	}
	certain := w.awaitReturn()
	if w.hasOutput() {
		return ErrSurplus
	}
	w.vetted.Store(true)
	if w.vouched = certain && w.returnsToRead; certain {
		w.doubt = Doubt{} // All before this burst lined up.
	}
	return nil
}

func (w *wait) exited() bool {
	select {
	case <-w.child.Done():
		return true
	default:
		return false
	}
}

// awaitReturn reports whether the command has gone back to reading its stdin.
// It waits for that only as long as there is reason to expect it.
func (w *wait) awaitReturn() bool {
	for start, looks := time.Now(), 0; !w.hasOutput(); looks++ {
		activity, patience := w.watch.Activity(), time.Duration(0)
		switch {
		case activity == proc.ReadingInput:
			w.returnsToRead = w.returnsToRead || w.watch.SingleThreaded()
			return true
		case w.returnsToRead:
			patience = silence
		case activity == proc.Computing:
			patience = 200 * time.Microsecond
		}
		if time.Since(start) >= patience || w.exited() {
			w.returnsToRead = false
			return false
		}
		if looks < 20 {
			runtime.Gosched()
		} else {
			time.Sleep(50 * time.Microsecond)
		}
	}
	return false
}

// complaint gathers what a subprocess writes to stderr while it has a request.
type complaint struct {
	mu          sync.Mutex
	text        strings.Builder
	first, last time.Time
}

func (c *complaint) add(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last = time.Now(); c.first.IsZero() {
		c.first = c.last
	}
	if c.text.Len() < 64<<10 {
		c.text.WriteString(line + "\n")
	}
}

// due reports whether the complaint is whole, so that it stands as the reply, and whether there is one at all.
func (c *complaint) due() (due, pending bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pending = !c.first.IsZero()
	return pending && (time.Since(c.last) >= silence || time.Since(c.first) >= 4*silence), pending
}

// take empties the complaint, and returns what it was.
func (c *complaint) take() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	text, said := strings.TrimSpace(c.text.String()), !c.first.IsZero()
	c.text.Reset()
	c.first = time.Time{}
	if said && text == "" {
		return "an empty line on stderr"
	}
	return text
}
