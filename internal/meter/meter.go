// Package meter tells rates, ages and CPU shares from readings that are taken
// now and then, so that they cost nothing for each message.
package meter

import (
	"slices"
	"time"
)

const (
	// A rate is the mean over rateWindow, or where that saw nothing, over slowRateWindow.
	rateWindow     = 2 * time.Second
	slowRateWindow = 30 * time.Second
	rateStep       = 250 * time.Millisecond
	// leastSpan keeps a first reading from giving a huge figure.
	leastSpan = 50 * time.Millisecond
	// The kernel counts CPU time in ticks of 10 ms, which say little over a shorter time than this.
	cpuLeast = time.Second
)

// A mark is the value that a counter had at some time.
type mark struct {
	at    time.Time
	count uint64
}

// Rate tells how fast a counter has grown of late.
type Rate []mark

// Note takes a reading.
func (m *Rate) Note(count uint64, now time.Time) {
	if n := len(*m); n == 0 || now.Sub((*m)[n-1].at) >= rateStep {
		*m = append((*m)[m.lastBefore(now.Add(-slowRateWindow)):], mark{now, count})
	}
}

// lastBefore returns the index of the last mark before t, or else 0.
func (m Rate) lastBefore(t time.Time) int {
	i, _ := slices.BinarySearchFunc(m, t, func(m mark, t time.Time) int { return m.at.Compare(t) })
	return max(0, i-1)
}

// PerSecond returns the rate up to a present reading.
func (m Rate) PerSecond(count uint64, now time.Time) float64 {
	if len(m) == 0 {
		return 0
	}
	// One message in ten seconds is not a rate of zero. A busy gear that has stalled does have one.
	const slow = 1
	over := func(window time.Duration) float64 {
		from := m[m.lastBefore(now.Add(-window))]
		return float64(count-from.count) / max(now.Sub(from.at), leastSpan).Seconds()
	}
	if long := over(slowRateWindow); long < slow && over(rateWindow) <= slow {
		return long
	}
	return over(rateWindow)
}

// Age tells how long the oldest of a run of numbered things has been open.
type Age []mark

// Note says that begun things have been opened so far, and that ended of them are over.
func (m *Age) Note(begun, ended uint64, now time.Time) {
	*m = (*m)[m.firstOpen(ended):]
	if n := len(*m); begun > ended && (n == 0 || (*m)[n-1].count < begun) {
		*m = append(*m, mark{now, begun})
	}
}

func (m Age) firstOpen(ended uint64) (i int) {
	for i < len(m) && m[i].count <= ended {
		i++
	}
	return i
}

// Oldest is never too high. It is too low by up to the time between two notes, and by more if things end out of turn.
func (m Age) Oldest(ended uint64, now time.Time) time.Duration {
	if i := m.firstOpen(ended); i < len(m) {
		return now.Sub(m[i].at)
	}
	return 0
}

type cpuReading struct {
	at   time.Time
	used time.Duration
}

// CPU keeps a worker's last two readings, at least cpuLeast apart.
type CPU struct{ earlier, later cpuReading }

// Percent returns the share of one core that was used up to now.
func (m *CPU) Percent(used time.Duration, at, born time.Time) float64 {
	now := cpuReading{at, used}
	if m.later.at.IsZero() {
		m.earlier.at, m.later.at = born, born
	}
	if now.at.Sub(m.later.at) >= cpuLeast {
		m.earlier, m.later = m.later, now
	}
	return 100 * max(0, now.used-m.earlier.used).Seconds() / max(now.at.Sub(m.earlier.at), leastSpan).Seconds()
}
