package command

import (
	"math"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// threadPatience is how long a command that was seen to finish gets to end the threads that now hide it.
	threadPatience = time.Second
	// helperPatience is how long work in the background may last before it is taken for a helper's.
	helperPatience = 5 * time.Second
	forever        = time.Duration(math.MaxInt64)
	// glances is how often we yield to a command that is about to finish, before we sleep.
	glances = 20
)

// habits is what one process has been seen to do between requests.
type habits struct {
	// rest is its activity when it last owed nothing.
	rest proc.Activity
	// listens is set once it has been seen to wait for its stdin, and finishes once it has been seen finished.
	listens, finishes bool
}

func (h *habits) restsAs(activity proc.Activity) {
	h.rest = activity
	h.listens = h.listens || activity.AwaitsInput()
	h.finishes = h.finishes || activity == proc.Finished
}

// patience is how long to wait for a command to get from an activity to Finished. Some never
// do, such as one with a helper in the background; they are waited for once, and then counted.
func (p *pairing) patience(activity proc.Activity) time.Duration {
	switch {
	case activity == proc.Finished:
		return 0
	case activity == proc.Working && p.habits.listens:
		return forever // It is the message's work, and the timeout applies.
	case p.isRestless(activity):
		return 0
	case p.hidesWork(activity) && p.habits.rest == proc.Finished:
		return min(threadPatience, p.Timeout)
	case p.hidesWork(activity):
		return 0
	case activity == proc.Piping:
		return p.Timeout
	case p.habits.finishes:
		return max(min(helperPatience, p.Timeout), p.Timeout/2)
	}
	return min(helperPatience, p.Timeout)
}

func (p *pairing) isRestless(activity proc.Activity) bool {
	restless := proc.Activity(p.history.restless.Load())
	return restless != proc.Unknown && activity >= restless && activity != proc.Finished
}

// hidesWork reports whether the command may look like this both with and without a reply still to give.
func (p *pairing) hidesWork(activity proc.Activity) bool {
	return activity == proc.Listening || activity == proc.Unknown || p.isRestless(activity)
}

// awaitFinish waits until a command that has given all its replies has finished, or is as near to that as it gets.
func (p *pairing) awaitFinish(look func() proc.Activity) error {
	start, toldAlive := time.Now(), false
	for looks := 0; ; looks++ {
		activity := look()
		exit, gone := p.process.exited()
		waited := time.Since(start)
		switch {
		case p.hasOutput():
			return ErrSurplus
		case gone && exit.Clean():
			p.habits.restsAs(proc.Finished)
			return nil
		case gone:
			return errDied // What it printed may be its dying words.
		case waited >= p.patience(activity):
			if activity == proc.Finished {
				p.history.restless.Store(int64(proc.Unknown))
			} else if !p.hidesWork(activity) {
				p.history.restless.Store(int64(activity))
			}
			p.habits.restsAs(activity)
			return nil
		case looks < glances:
			p.process.probe().Yield()
			continue
		case waited > longestTick && (!toldAlive || p.patience(activity) != forever):
			toldAlive = true
			// Its replies were progress, and a wait that will end is no hang.
			p.post(&proto.Alive{OnPurpose: p.patience(activity) != forever})
		}
		if activity == proc.Listening {
			look = p.process.probe().Look // A glance would not see its threads end.
		}
		time.Sleep(min(max(waited/4, 50*time.Microsecond), longestTick))
	}
}

// count leaves the command alone for a while, and finds whether it had another reply to give.
func (p *pairing) count(pause time.Duration) error {
	for end := time.Now().Add(min(pause, p.Timeout)); time.Now().Before(end) && !p.hasOutput(); {
		p.post(&proto.Alive{OnPurpose: true})
		time.Sleep(min(time.Until(end), silence, p.Timeout/4))
	}
	if err := p.awaitFinish(p.process.probe().Look); err != nil {
		return err
	}
	p.audit.counted(time.Now())
	return nil
}
