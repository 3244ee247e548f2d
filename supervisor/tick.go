package supervisor

import (
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/meter"
	"github.com/gearbox-project/gearbox/internal/proc"
)

const (
	tickPeriod = 50 * time.Millisecond
	// suspensionPeriod is how often silent sources are looked at in /proc.
	suspensionPeriod = 500 * time.Millisecond
)

// tick tells those who decide that time has passed, and takes the readings for status.
func (s *Supervisor) tick() {
	ticker := time.NewTicker(tickPeriod)
	defer ticker.Stop()
	for age := tickPeriod; ; age += tickPeriod {
		select {
		case <-s.host.Life().Done():
			return
		case <-ticker.C:
		}
		s.host.Locked(s.passTime)
		if age%suspensionPeriod == 0 {
			s.findSuspendedSources()
		}
		if age%cpuPeriod == 0 && (s.stores != nil || !s.options.NoMetrics) {
			s.measure()
		}
	}
}

func (s *Supervisor) passTime() {
	if s.host.Halted() {
		return // What is unsettled stays so, to be stored or counted. A tick could fail it.
	}
	now := time.Now()
	s.host.Net.Tick(now)
	for _, g := range s.gears {
		g.meters.in.Note(g.flow.DealtWith(), now)
		g.meters.out.Note(g.flow.Counts().Out, now)
		for _, w := range g.workers {
			w.life.CheckDeadlines(now)
			w.meters.note(w.life.Load(), now)
		}
	}
}

func (s *Supervisor) findSuspendedSources() {
	var silent []*worker
	now := time.Now()
	s.host.Locked(func() {
		for _, g := range s.gears {
			for _, w := range g.workers {
				if w.life.IsSilentSource(now) {
					silent = append(silent, w)
				}
			}
		}
	})
	for _, w := range silent {
		suspended := proc.IsSuspended(w.link.PID())
		s.host.Locked(func() { w.life.SeenSuspended(suspended, now) })
	}
}

func (g *gear) rate(now time.Time) float64 {
	if counts := g.flow.Counts(); counts.In == 0 {
		return g.meters.out.PerSecond(counts.Out, now) // A command that is a source takes nothing in.
	}
	return g.meters.in.PerSecond(g.flow.DealtWith(), now)
}

// workerMeters are the readings of one worker.
type workerMeters struct {
	// cpuTime is the most that has been seen, all of which its gear's meters have.
	cpuTime           time.Duration
	deliveries, emits meter.Age
	cpu               meter.CPU
}

func (m *workerMeters) note(load flow.Load, now time.Time) {
	m.deliveries.Note(load.Delivered, load.Answered, now)
	m.emits.Note(load.Emitted, load.SettledEmits, now)
}

// oldest is the age of the oldest message that counts as in flight.
func (m *workerMeters) oldest(load flow.Load, now time.Time) time.Duration {
	age := m.deliveries.Oldest(load.Answered, now)
	if load.Downstream > 0 {
		age = max(age, m.emits.Oldest(load.SettledEmits, now))
	}
	return age
}
