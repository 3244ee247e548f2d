package pace

import (
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 50 * time.Millisecond
	// MaxDelay is the longest wait before a restart or a retry.
	MaxDelay = 5 * time.Second
	// Settled is how long a worker must live for the wait after its death to be a first one.
	Settled = 10 * time.Second
	// loopDeaths is how many deaths without progress make a crash loop.
	loopDeaths = 3
	// ConvictionStreak is how many convictions in a row suggest that the gear is at fault, not its messages.
	ConvictionStreak = 5
	// poisonDelay is the wait after each of those. It slows an outage's damage, and lets real poison clear.
	poisonDelay = 200 * time.Millisecond
)

// Backoff returns the wait after the nth failure in a row, counted from 1. It doubles up to MaxDelay.
func Backoff(n int) time.Duration { return min(firstDelay<<min(max(n-1, 0), 10), MaxDelay) }

// Delay is Backoff less a random part, so that those who wait do not move in step.
func Delay(n int) time.Duration {
	delay := Backoff(n)
	return delay - rand.N(delay/4)
}

// Life is what one worker did before it died.
type Life struct {
	Length time.Duration
	// Progress: it answered, or read and passed something on.
	Progress bool
	// Suspected: its messages may have caused the death, and the next worker will show that.
	Suspected bool
	// Convicted: one of them has now used up its attempts.
	Convicted bool
}

// Restarts decides when a dead worker is replaced. The zero value is ready to use.
type Restarts struct {
	// These count from the last progress. quick leaves out the deaths that blame is looking into.
	fruitless, quick, convictions int
	lastLife                      time.Duration
}

// After records a death, and returns how long to wait before the next start.
func (r *Restarts) After(life Life) time.Duration {
	if life.Progress || r.isOutlivedBy(life.Length) {
		*r = Restarts{}
	}
	if life.Length >= Settled {
		r.quick = 0
	}
	r.lastLife = life.Length
	if !life.Progress {
		r.fruitless++
	}
	switch {
	case life.Convicted:
		return r.afterConviction()
	case life.Suspected:
		return 0
	}
	r.quick++
	if r.quick == 1 {
		return 0
	}
	return Delay(r.quick - 1)
}

func (r *Restarts) afterConviction() time.Duration {
	r.convictions++
	if r.convictions == 1 {
		r.fruitless = 0 // One bad message explains those deaths.
	}
	if r.convictions < ConvictionStreak {
		return 0
	}
	return poisonDelay
}

// isOutlivedBy reports whether a worker has got well past the age at which the last one died, and twice as far.
func (r *Restarts) isOutlivedBy(age time.Duration) bool { return age > 2*r.lastLife+Settled }

// Looping reports whether the gear is in a crash loop, given the age of a present worker that has made no progress.
func (r *Restarts) Looping(age time.Duration) bool {
	return r.fruitless >= loopDeaths && !r.isOutlivedBy(age)
}

// AfterRound records that a source has ended well and is to start again, and returns how long to wait.
// That is no death, but a source that ends at once must not spin.
func (r *Restarts) AfterRound(length time.Duration) time.Duration {
	r.fruitless, r.convictions = 0, 0
	return r.After(Life{Length: length})
}
