package command

import (
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// Doubt is a run of messages whose replies were passed on before a surplus showed, and may be the wrong ones.
type Doubt struct {
	Count       int
	First, Last proto.UUID
}

// Kind implements proto.Frame. A Doubt never travels.
func (*Doubt) Kind() string { return "doubt" }

func (d Doubt) then(later Doubt) Doubt {
	switch {
	case d.Count == 0:
		return later
	case later.Count == 0:
		return d
	}
	return Doubt{Count: d.Count + later.Count, First: d.First, Last: later.Last}
}

const (
	// countPeriod is how long a command that is not seen to finish may go without a count.
	countPeriod = 600 * time.Millisecond
	// leastPause covers the gaps between replies that are too short to be measured.
	leastPause = 20 * time.Millisecond
)

// audit decides when a process's replies are counted, and knows which of them a surplus would put in doubt.
//
// A shifted command is one reply behind. A count is a pause in the requests, long
// enough for that reply to come. One that is slower than all before it can slip
// through a count, so the doubt reaches back past the last count to the one before.
type audit struct {
	all        Doubt
	last, this period
	// releasedAt is when the last burst ended, and countedAt when this period began.
	releasedAt, countedAt time.Time
}

// period is the time from one count to the next.
type period struct {
	released Doubt
	// lull is the longest that a reply has taken while the command looked as if it had none to give.
	lull time.Duration
}

func (a *audit) recent() Doubt { return a.last.released.then(a.this.released) }

func (a *audit) noteLull(lull time.Duration) { a.this.lull = max(a.this.lull, lull) }

// release keeps each doubt an unbroken run of messages, which starts with one that got a reply.
func (a *audit) release(burst []proto.Item, failed bool, now time.Time) {
	a.releasedAt = now
	run := Doubt{Count: len(burst), First: burst[0].ID, Last: burst[len(burst)-1].ID}
	if !failed || a.all.Count > 0 {
		a.all = a.all.then(run)
	}
	if !failed || a.recent().Count > 0 {
		a.this.released = a.this.released.then(run)
	}
}

func (a *audit) countIsDue(now time.Time) bool { return now.Sub(a.countedAt) >= countPeriod }

// pause is how long the command must have been left alone for a count.
func (a *audit) pause() time.Duration { return leastPause + max(a.last.lull, a.this.lull)*3/2 }

// counted records a count that came out right.
func (a *audit) counted(now time.Time) { a.last, a.this, a.countedAt = a.this, period{}, now }

// clear records that all replies so far are beyond doubt.
func (a *audit) clear(now time.Time) {
	a.last.released, a.this.released, a.countedAt = Doubt{}, Doubt{}, now
}
