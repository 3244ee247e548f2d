package pace

import (
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 50 * time.Millisecond
	// MaxDelay is the longest wait before a restart or a retry.
	MaxDelay = 5 * time.Second
	// Settled is how long a worker must live for its death to count as a first one.
	Settled = 10 * time.Second
	// loopDeaths is how many short lives in a row make a crash loop.
	loopDeaths = 3
	// ConvictionStreak is how many convictions in a row suggest that the gear is at fault, not its messages.
	ConvictionStreak = 5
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
	// Progress: it answered or read something.
	Progress bool
	// Clean: it exited with status 0.
	Clean bool
	// Probing: it died holding one suspect message, alone.
	Probing bool
	// Convicted: that message has now used up its attempts.
	Convicted bool
}

// Restarts decides when a dead worker is replaced. The zero value is ready to use.
type Restarts struct {
	fruitless   int // deaths in a row with no progress between them
	shortLives  int
	convictions int
}

// After records a death, and returns how long to wait before the next start.
func (r *Restarts) After(life Life) time.Duration {
	if life.Length >= Settled {
		*r = Restarts{}
	}
	if life.Progress {
		r.fruitless, r.convictions = 0, 0
	}
	if life.Convicted {
		r.convictions++
	}
	if life.Probing && r.convictions < ConvictionStreak {
		return 0
	}
	if life.Clean && life.Progress {
		r.shortLives = 0
	} else {
		r.shortLives++
	}
	if r.fruitless++; r.fruitless == 1 {
		return 0
	}
	return Delay(r.fruitless - 1)
}

// Looping reports whether the gear is in a crash loop, given the age of its present worker.
func (r *Restarts) Looping(age time.Duration) bool {
	return r.shortLives >= loopDeaths && age < Settled
}
