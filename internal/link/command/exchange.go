package command

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// The time between two looks at a command that owes a reply starts at firstTick and doubles.
	firstTick   = 2 * time.Millisecond
	longestTick = 12 * time.Millisecond
	// silence is how long stdout must stay quiet, where the command is not seen to
	// finish, to show that no banner came first, or that a line on stderr was the reply.
	silence = 50 * time.Millisecond
	// flood is more than any banner, and no more than a pipe holds.
	flood = 60 << 10
)

// burst is the shape of the messages that go out together.
type burst struct {
	// alone: it is one message. blank: a blank one. split: some message goes as several lines.
	alone, blank, split bool
}

// exchange is the time from a write to the release of its replies.
type exchange struct {
	*pairing
	burst
	wire []byte
	// The places in the command's stdin where the write and its last request start.
	start, lastRequest int64
	sentAt             time.Time
	// spokeFirst is set if output came while all requests were still unread.
	spokeFirst bool
	// heardAt is when the count of replies was last seen to change, and heard is that count.
	heardAt time.Time
	heard   int
	// wasLoading is set while the supervisor has last been told that the command is loading.
	wasLoading bool
	// lulled is set if the command has since looked as if it had no reply to give.
	lulled bool
	// wasStuck is set if it had finished at the last look. overtime: its timeout is now ours to enforce.
	wasStuck, overtime bool
}

// exchange writes requests and adds exactly as many replies to p.got.
func (p *pairing) exchange(r requests, shape burst) error {
	if p.Lockstep {
		p.process.catchUp()
	}
	p.process.complaint().take()
	now := time.Now()
	x := exchange{
		pairing: p, burst: shape, wire: r.wire, start: p.sent, lastRequest: p.sent + int64(r.last),
		sentAt: now, heardAt: now, heard: p.got.count,
	}
	p.sent += int64(len(r.wire))
	p.process.send(r.wire)

	err := x.awaitReplies(p.got.count + r.count)
	if err == nil {
		err = x.awaitRead()
	}
	if err == nil {
		err = x.vet()
	}
	if isOver(err) && p.Lockstep {
		return x.lastWords(err)
	}
	return err
}

func (x *exchange) awaitReplies(want int) error {
	tick := firstTick
	if x.blank && x.blanks == ignoresBlanks {
		tick = 50 * time.Microsecond
	}
	x.process.setDeadline(x.sentAt.Add(tick))
	for x.got.count < want {
		reply, err := x.replies.Next()
		switch {
		case err == nil:
			x.take(reply)
			if err := x.checkSize(); err != nil {
				return err
			}
		case errors.Is(err, os.ErrDeadlineExceeded):
			if err := x.judgeSilence(); err != nil {
				return err
			}
			tick = min(2*tick, max(longestTick, min(time.Since(x.heardAt)/8, 2*silence)))
			x.process.setDeadline(time.Now().Add(tick))
		case errors.Is(err, errOutputClosed) && !x.history.replied.Load():
			return errMute
		case isOver(err):
			return err
		default:
			return x.unreadable(err)
		}
	}
	return nil
}

func (x *exchange) take(reply []byte) {
	x.got.add(reply)
	if !x.hasRead && x.got.count == 1 {
		x.spokeFirst = x.process.untouched()
	}
	if x.lulled {
		x.audit.noteLull(time.Since(x.heardAt))
		x.lulled = false
	}
}

// checkSize ends an exchange whose replies take too much memory.
func (x *exchange) checkSize() error {
	switch {
	case !x.alone && x.got.size > maxBurstReplies:
		x.history.bursts.overflowed(x.got.largest)
		return ErrReplace // The next process gets the messages in shorter bursts.
	case x.alone && x.split && x.got.size > x.maxMessage():
		return x.overLimit()
	}
	return nil
}

func (x *exchange) hasReadAll() bool { return x.process.consumed() >= x.sent }

// loading reports whether the command has yet to read anything, and keeps the hang timer off while it may.
func (x *exchange) loading() (bool, error) {
	x.hasRead = x.hasRead || x.process.consumed() > 0
	if x.hasRead {
		if x.wasLoading {
			x.wasLoading = false
			x.post(&proto.Alive{}) // From here on, silence has no excuse.
		}
		return false, nil
	}
	if time.Since(x.sentAt) > x.StartTimeout {
		return true, fmt.Errorf("it did not read its stdin within start_timeout (%s)", x.StartTimeout)
	}
	x.heardAt, x.wasLoading = time.Now(), true
	x.post(&proto.Alive{OnPurpose: true})
	return true, nil
}

// awaitRead waits until the command has read the burst: what came before that was no reply.
// Even a surplus waits for its first read, without which no message could ever be failed for it.
func (x *exchange) awaitRead() error {
	for pause := 20 * time.Microsecond; !x.hasReadAll(); pause = min(2*pause, longestTick) {
		loading, err := x.loading()
		_, gone := x.process.exited()
		switch {
		case err != nil:
			return err
		case gone && x.process.consumed() > x.lastRequest:
			return nil
		case gone, !loading && x.hasOutput():
			return ErrSurplus
		case loading && x.process.pending() >= flood:
			return errDeaf
		}
		time.Sleep(pause)
	}
	x.hasRead = true
	return nil
}

// vet decides, once the count is right, whether the replies may be released.
func (x *exchange) vet() error {
	if x.spokeFirst {
		return ErrSurplus
	}
	if err := x.awaitFinish(x.process.probe().Glance); err != nil {
		return err
	}
	if pause := x.pauseBeforeRelease(); pause > 0 && x.habits.rest != proc.Finished {
		if err := x.count(pause); err != nil {
			return err
		}
	}
	if x.start == 0 {
		x.audit.countedAt = time.Now()
		x.history.doubted.Store(false)
	}
	x.wary = false
	x.history.replied.Store(true)
	return nil
}

// pauseBeforeRelease is for the replies that are likeliest to be wrong, and is otherwise zero.
func (x *exchange) pauseBeforeRelease() time.Duration {
	switch {
	case x.start == 0 && x.history.doubted.Load():
		return time.Second // It may print too much for every message.
	case x.wary || !x.history.replied.Load():
		return silence
	}
	return 0
}
