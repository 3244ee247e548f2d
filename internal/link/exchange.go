package link

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// silence is how long stdout must stay quiet to show that no banner came
	// first, or that a line on stderr was the reply.
	silence = 50 * time.Millisecond
	// starved is how long a busy machine may keep a command from what it was about to print.
	starved = time.Second
	// stalled is how long a command must owe a reply before we ask whether it is waiting for us.
	stalled = 400 * time.Millisecond
	// blankPatience is how long a command that we cannot see into gets to answer a blank line.
	blankPatience = time.Second
	// directWrite is less than any pipe holds.
	directWrite = 4 << 10
	// flood is more than any banner, and no more than a pipe holds.
	flood = 60 << 10
)

// Unfit is an error that no message is to blame for, and that a fresh process will have again.
type Unfit struct{ error }

var errDeaf = Unfit{errors.New("the command prints without reading its stdin\n" +
	"hint: make it print one line for each input; a command that only prints is a source, with no wire to it")}

var errMute = Unfit{errors.New("the command has closed its stdout, so it cannot reply\n" +
	"hint: print one line for each input; a sink does so too, to confirm it (tee -a FILE)")}

var errWithheld = Unfit{errors.New("the command waits for more input while it owes a reply, so it buffers its output or drops lines\n" +
	"hint: make it print and flush one line for each input (mawk -W interactive; in Perl, $|=1); " +
	"to filter, use a mapping with deleted() or a gear of type worker")}

// exchange writes requests and appends exactly as many replies to p.got.
func (p *pairing) exchange(requests [][]byte, blank bool) error {
	if p.hasRead && p.hasOutput() {
		return ErrSurplus
	}
	if p.vouched {
		p.doubt, p.vouched = Doubt{}, false
	}
	if p.Lockstep {
		p.child.Stderr.CatchUp()
	}
	p.complaint.take()
	now := time.Now()
	w := wait{pairing: p, blank: blank, sentAt: now, heardAt: now, seen: len(p.got), sentBefore: p.child.Input.written.Load()}
	w.write(requests)
	if err := w.forReplies(len(p.got) + len(requests)); err != nil {
		return err
	}
	return w.forQuiet()
}

// write ignores errors: they mean that the command has gone, which the read will find.
func (w *wait) write(requests [][]byte) {
	wire := w.wire[:0]
	for _, request := range requests {
		w.lastRequest = w.sentBefore + int64(len(wire))
		wire = w.RequestCodec.Append(wire, request)
	}
	written, input := make(chan struct{}), w.child.Input
	w.wire, w.written = wire, written
	w.burstSize.Store(int64(len(wire)))
	write := func() {
		defer close(written)
		_, _ = input.Write(wire)
	}
	if len(wire) <= directWrite {
		write()
	} else {
		w.running.Go(write)
	}
}

// wait is the time between a burst and its release.
type wait struct {
	*pairing
	written <-chan struct{}
	blank   bool
	// The places in its stdin where the burst and its last request start.
	sentBefore, lastRequest int64
	sentAt                  time.Time
	// spokeFirst is set if output came while all requests were still unread.
	spokeFirst bool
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
			if w.got = append(w.got, reply); !w.hasRead && len(w.got) == 1 {
				w.spokeFirst = w.child.UnreadInput() == len(w.wire)
			}
		case errors.Is(err, os.ErrDeadlineExceeded):
			if err := w.look(); err != nil {
				return err
			}
			w.tick = min(2*w.tick, silence/4)
			_ = w.child.Stdout.SetReadDeadline(time.Now().Add(w.tick))
		case errors.Is(err, errOutputClosed) && !w.vetted.Load():
			return errMute
		case isOver(err) && w.Lockstep:
			return w.lastWords(err)
		case isOver(err):
			return err
		default:
			return w.unreadable(err)
		}
	}
	return nil
}

// readPast reports whether a command that has exited had read beyond a place in its stdin.
func (w *wait) readPast(place int64) bool {
	_ = w.child.Stdin.SetWriteDeadline(longAgo)
	<-w.written
	return w.child.consumed() > place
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
	if time.Since(w.sentAt) > w.StartTimeout {
		return true, fmt.Errorf("it did not read its stdin within start_timeout (%s)", w.StartTimeout)
	}
	w.heardAt = time.Now()
	w.post(&proto.Alive{})
	return true, nil
}

// look judges a command that still owes replies.
func (w *wait) look() error {
	if loading, err := w.loading(); loading {
		return err
	}
	if len(w.got) > w.seen {
		w.seen, w.heardAt = len(w.got), time.Now()
		w.post(&proto.Alive{})
		return nil
	}
	if age, quiet, pending := w.complaint.ages(); pending && w.Lockstep {
		return w.lookAtComplaint(age, quiet)
	}
	quiet := time.Since(w.heardAt)
	if w.blank && len(w.replies.Buffered()) == 0 {
		return w.lookAtBlank(quiet)
	}
	if quiet > stalled && time.Since(w.askedAt) > stalled {
		if w.askedAt = time.Now(); w.waitsForUs() {
			return w.withheld()
		}
	}
	return nil
}

// excerpt is how much of half a frame an error shows.
const excerpt = 32

// withheld explains a command that waits for us while we wait for it.
func (w *wait) withheld() error {
	if half := w.replies.Buffered(); len(half) > 0 && w.ReplyCodec != codec.Lines {
		return w.unreadable(fmt.Errorf("the command waits for more input in the middle of a frame that starts %q\n"+
			"hint: write as many bytes as the length announces, then flush", half[:min(len(half), excerpt)]))
	}
	if w.split && (len(w.got) > 0 || w.vetted.Load()) {
		return badReply{at: "a message of several lines", reason: "the command did not answer each line of a message of several lines\n" +
			"hint: put the message on one line, or set codec_send and codec_recv to netstring"}
	}
	// jq and its like explain a bad input on stderr and read on. That is the message's failure, not the command's.
	if words := w.complaint.take(); words != "" && (w.vetted.Load() || w.sentBefore == 0) && len(w.replies.Buffered()) == 0 {
		return badReply{at: "stderr", reason: "the command gave no reply, and said: " + words}
	}
	return errWithheld
}

// waitsForUs holds after half a reply too, which is how a full buffer comes out.
func (w *wait) waitsForUs() bool {
	return w.consumed() && w.child.BlockedOnInput() && w.child.PendingOutput() == 0
}

var errBlankIgnored = failedReply{reason: "the command gave no reply to a blank line", at: "a blank line"}

func (w *wait) lookAtBlank(quiet time.Duration) error {
	back := w.consumed() && w.watch.Activity() == proc.ReadingInput && w.watch.SingleThreaded() && !w.hasOutput()
	switch {
	case back && w.blanks == ignoresBlanks, w.waitsForUs():
		w.blanks = ignoresBlanks
		return errBlankIgnored
	case quiet > min(blankPatience, w.Timeout/2) && !w.returnsToRead && w.blanks != answersBlanks && w.consumed():
		if w.spent = true; w.child.AwaitsInput() && !w.hasOutput() {
			w.ignored.Store(string(w.wire), true)
		}
		return errBlankIgnored
	}
	return nil
}

// forQuiet waits, once the count is right, for signs that the command has no more to say.
func (w *wait) forQuiet() error {
	if err := w.forRead(); err != nil {
		return err
	}
	if w.wary || !w.vetted.Load() {
		time.Sleep(silence)
	}
	certain := w.awaitReturn()
	if w.hasOutput() || w.spokeFirst {
		return ErrSurplus
	}
	w.vetted.Store(true)
	if w.wary, w.vouched = false, certain; certain {
		w.doubt = Doubt{} // All before this burst lined up.
	}
	return nil
}

// forRead waits until the command has read the burst: what came before that was no reply.
// Even a surplus waits for its first read, without which no message could ever be failed for it.
func (w *wait) forRead() error {
	for pause := 20 * time.Microsecond; !w.consumed(); pause = min(2*pause, silence/4) {
		loading, err := w.loading()
		switch {
		case err != nil:
			return err
		case w.exited() && w.readPast(w.lastRequest):
			return nil
		case w.exited(), !loading && w.hasOutput():
			return ErrSurplus
		case loading && w.child.PendingOutput() >= flood:
			return errDeaf
		}
		time.Sleep(pause)
	}
	w.hasRead = true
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

// awaitReturn reports whether the command's only thread has gone back to reading
// its stdin. It waits for that only as long as there is reason to expect it.
func (w *wait) awaitReturn() bool {
	for start, looks := time.Now(), 0; !w.hasOutput(); looks++ {
		activity, patience := w.watch.Activity(), time.Duration(0)
		switch {
		case activity == proc.ReadingInput:
			w.returnsToRead = w.watch.SingleThreaded()
			return w.returnsToRead
		case activity == proc.Computing && (w.returnsToRead || w.sentBefore == 0):
			patience = starved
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
			w.watch.Yield()
		} else {
			time.Sleep(50 * time.Microsecond)
		}
	}
	return false
}
