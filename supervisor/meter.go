package supervisor

import (
	"slices"
	"time"
)

// What status says of rates and ages comes from the patrol's notes, so it costs nothing per message.

const (
	// A rate is the mean over rateWindow, or where that saw nothing, over slowRateWindow.
	rateWindow     = 2 * time.Second
	slowRateWindow = 30 * time.Second
	rateStep       = 250 * time.Millisecond
)

// A mark is the value that a counter had at some time.
type mark struct {
	at    time.Time
	count uint64
}

// rateMeter tells how fast a counter has grown of late.
type rateMeter []mark

func (m *rateMeter) note(count uint64, now time.Time) {
	if n := len(*m); n == 0 || now.Sub((*m)[n-1].at) >= rateStep {
		*m = append((*m)[m.lastBefore(now.Add(-slowRateWindow)):], mark{now, count})
	}
}

// lastBefore returns the index of the last mark before t, or else 0.
func (m rateMeter) lastBefore(t time.Time) int {
	i, _ := slices.BinarySearchFunc(m, t, func(m mark, t time.Time) int { return m.at.Compare(t) })
	return max(0, i-1)
}

func (m rateMeter) perSecond(count uint64, now time.Time) float64 {
	if len(m) == 0 {
		return 0
	}
	// One message in ten seconds is not a rate of zero. A busy gear that has stalled does have one.
	const slow = 1
	over := func(window time.Duration) float64 {
		from := m[m.lastBefore(now.Add(-window))]
		return float64(count-from.count) / max(now.Sub(from.at), patrolPeriod).Seconds()
	}
	if long := over(slowRateWindow); long < slow && over(rateWindow) <= slow {
		return long
	}
	return over(rateWindow)
}

// ageMeter tells how long the oldest of a run of numbered things has been open.
type ageMeter []mark

// note says that begun things have been opened so far, and that ended of them are over.
func (m *ageMeter) note(begun, ended uint64, now time.Time) {
	*m = (*m)[m.firstOpen(ended):]
	if n := len(*m); begun > ended && (n == 0 || (*m)[n-1].count < begun) {
		*m = append(*m, mark{now, begun})
	}
}

func (m ageMeter) firstOpen(ended uint64) (i int) {
	for i < len(m) && m[i].count <= ended {
		i++
	}
	return i
}

// oldest is never too high. It is too low by up to a patrol's period, and by more if things end out of turn.
func (m ageMeter) oldest(ended uint64, now time.Time) time.Duration {
	if i := m.firstOpen(ended); i < len(m) {
		return now.Sub(m[i].at)
	}
	return 0
}

// workerMeters are a worker's share of the notes.
type workerMeters struct {
	deliveries, emits ageMeter
	cpu               cpuMeter
}

// takeNotes is called on each round of the patrol.
func (g *gear) takeNotes(now time.Time) {
	g.inRate.note(g.dealtWith(), now)
	g.outRate.note(g.counts.Out, now)
	for _, w := range g.workers {
		w.meters.deliveries.note(w.firstID+uint64(w.tasks.Len()), w.firstID, now)
		w.meters.emits.note(w.nextEmit, w.settledEmits(), now)
	}
}

func (g *gear) rate(now time.Time) float64 {
	if g.counts.In == 0 {
		return g.outRate.perSecond(g.counts.Out, now) // A command that is a source takes nothing in.
	}
	return g.inRate.perSecond(g.dealtWith(), now)
}

// dealtWith leaves out what the gear has only begun on, so that one which is stuck has no rate.
func (g *gear) dealtWith() uint64 { return g.counts.In - uint64(g.held) }

func (w *worker) settledEmits() uint64 { return w.nextEmit - uint64(w.emitting) }

// oldest is the age of the oldest message that counts as in flight.
func (w *worker) oldest(now time.Time) time.Duration {
	age := w.meters.deliveries.oldest(w.firstID, now)
	if w.relaying > 0 {
		age = max(age, w.meters.emits.oldest(w.settledEmits(), now))
	}
	return age
}
