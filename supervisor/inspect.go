package supervisor

import (
	"context"
	"time"

	"github.com/gearbox-project/gearbox/internal/proc"
)

const (
	// cpuPeriod is how often the workers' CPU times are read, so that Inspect has something to compare with,
	// and the time of a child that nobody waits for is not lost.
	cpuPeriod = 5 * time.Second
	// countPatience is how long Inspect waits for a dead-letter store that is busy or broken.
	countPatience = time.Second
)

// Inspect is Status with the figures that take a moment to find: memory, CPU
// and stored dead letters. It reads the process table, so do not poll it fast.
func (s *Supervisor) Inspect(ctx context.Context) Status {
	measured := s.measure()
	status := s.Status()
	stored, err := s.countLetters(ctx)
	if err != nil {
		status.StoreError = err.Error()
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

// countLetters returns the stored dead letters by gear, or nil if there is no store.
func (s *Supervisor) countLetters(ctx context.Context) (map[string]int, error) {
	if s.stores == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, countPatience)
	defer cancel()
	return s.stores.letters.Counts(ctx)
}

type consumption struct {
	usage      proc.Usage
	cpuPercent float64
}

// measure returns what each worker consumes, by PID.
func (s *Supervisor) measure() map[int]consumption {
	var workers []*worker
	s.host.Lock()
	for _, g := range s.gears {
		workers = append(workers, g.workers...)
	}
	s.host.Unlock()
	groups := make([]int, len(workers))
	for i, w := range workers {
		groups[i] = w.link.PID()
	}
	usage, now := proc.GroupUsage(groups), time.Now()
	s.host.Lock()
	defer s.host.Unlock()
	measured := make(map[int]consumption, len(workers))
	for _, w := range workers {
		if u, alive := usage[w.link.PID()]; alive {
			w.noteCPU(u.CPU)
			measured[w.link.PID()] = consumption{u, w.meters.cpu.Percent(u.CPU, now, now.Add(-w.life.Age(now)))}
		}
	}
	return measured
}
