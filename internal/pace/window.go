// Package pace holds the supervisor's decisions about time: how much a worker
// may hold, and how long a restart or a retry waits. It does no I/O and reads no clock.
package pace

import "time"

const (
	// windowTime is how much work a worker should hold: enough to keep it busy
	// while the supervisor is off the CPU, little enough that a replay is cheap.
	windowTime = 20 * time.Millisecond
	// Up to smallWindow messages, it may hold smallWindowTime. The time of a round trip looks like
	// work, so where that nears windowTime, as on a crowded machine, a small window would never grow.
	smallWindow     = 64
	smallWindowTime = 200 * time.Millisecond
	// MaxWindow bounds a window that is sized by time.
	MaxWindow = 8192
	// maxGrowth keeps a few quick messages from opening the window all the way.
	maxGrowth = 4
)

// Window is the number of messages that one worker may hold.
type Window struct {
	size, least, most int

	answered int
	busy     time.Duration
}

// NewWindow returns a window that starts at least and is sized by time up to most.
func NewWindow(least, most int) Window {
	least = max(1, min(least, most))
	return Window{size: least, least: least, most: most}
}

// Size returns the current size.
func (w *Window) Size() int { return w.size }

// Reset goes back to the least size.
func (w *Window) Reset() { *w = NewWindow(w.least, w.most) }

// Observe records that the worker took busy to answer n more messages. Without mayGrow the window can only shrink.
func (w *Window) Observe(n int, busy time.Duration, mayGrow bool) {
	w.answered += n
	w.busy += busy
	// Concurrent workers answer in clumps, so judge only a whole window's worth.
	if w.answered < w.size && w.busy < 2*windowTime {
		return
	}
	fitIn := func(d time.Duration) int { return int(time.Duration(w.answered) * d / max(w.busy, 1)) }
	fits := max(fitIn(windowTime), min(fitIn(smallWindowTime), smallWindow))
	if !mayGrow {
		fits = min(fits, w.size)
	}
	w.size = max(w.least, min(fits, w.size*maxGrowth, w.most))
	w.answered, w.busy = 0, 0
}
