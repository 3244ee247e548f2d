package supervisor

import (
	"context"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
)

const (
	// cpuPeriod is how often the patrol reads the workers' CPU times, so that Inspect has something to compare with.
	cpuPeriod = 5 * time.Second
	// The kernel counts CPU time in ticks of 10 ms, which say little over a shorter time than this.
	cpuLeast = time.Second
	// countPatience is how long Inspect waits for a dead-letter store that is busy or broken.
	countPatience = time.Second
)

// Inspect is Status with the figures that take a moment to find: memory, CPU
// and stored dead letters. It reads the process table, so do not poll it fast.
func (s *Supervisor) Inspect(ctx context.Context) Status {
	measured := s.measure()
	status := s.Status()
	var stored map[string]int
	if s.letters != nil {
		ctx, cancel := context.WithTimeout(ctx, countPatience)
		defer cancel()
		var err error
		if stored, err = s.letters.store.Counts(ctx); err != nil {
			status.StoreError = err.Error()
		}
	}
	for _, count := range stored {
		status.StoredLetters += count
	}
	for i := range status.Gears {
		g := &status.Gears[i]
		g.StoredLetters = stored[g.Name]
		for _, pid := range g.PIDs {
			g.MemoryBytes += measured[pid].usage.Memory()
			g.CPUPercent += measured[pid].cpuPercent
		}
	}
	return status
}

type consumption struct {
	usage      proc.Usage
	cpuPercent float64
}

// measure returns what each worker consumes, by PID.
func (s *Supervisor) measure() map[int]consumption {
	var workers []*worker
	s.Lock()
	for _, g := range s.gears {
		workers = append(workers, g.workers...)
	}
	s.Unlock()
	usage, now := usageOf(workers), time.Now()
	s.Lock()
	defer s.Unlock()
	measured := make(map[int]consumption, len(workers))
	for _, w := range workers {
		if u, alive := usage[w.link.PID()]; alive {
			measured[w.link.PID()] = consumption{u, w.meters.cpu.percent(cpuReading{now, u.CPU}, w.startedAt)}
		}
	}
	return measured
}

type cpuReading struct {
	at   time.Time
	used time.Duration
}

// cpuMeter keeps a worker's last two readings, at least cpuLeast apart.
type cpuMeter struct{ earlier, later cpuReading }

// percent returns the share of one core that was used up to now.
func (m *cpuMeter) percent(now cpuReading, born time.Time) float64 {
	if m.later.at.IsZero() {
		m.earlier.at, m.later.at = born, born
	}
	if now.at.Sub(m.later.at) >= cpuLeast {
		m.earlier, m.later = m.later, now
	}
	return 100 * max(0, now.used-m.earlier.used).Seconds() / max(now.at.Sub(m.earlier.at), patrolPeriod).Seconds()
}
